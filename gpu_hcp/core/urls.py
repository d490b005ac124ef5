"""Tells a URL from a path, and keeps secrets out of both. Nothing here loads a library for the network."""

import os
import re

from gpu_hcp.core.errors import UsageError

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_PASSWORD = re.compile(r"://[^/@\s:]*:(?!\d+/)[^@\s]*@")
_SIGNED = re.compile(r"^https?://[^?]*\?(?:.*&)?[\w-]*(?:sig|signature|token|credential|key|secret|password)=", re.I)
_CHAINED = re.compile(r"::[\w+.-]+://|^(?:zip|tar)://")
_SECRET_SETTING = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY")


def is_url(name: object) -> bool:
    return isinstance(name, str) and "://" in name and _URL.match(name) is not None


def checked_url(url: str) -> str:
    """With no slash at its end. A URL goes into indexes, pages and messages, so one that holds a secret is refused."""
    scheme, _, rest = url.partition("://")
    if _PASSWORD.match(url, len(scheme)) or _SIGNED.match(url):
        raise UsageError(
            f"a {scheme}:// URL holds a password or a signature, which would be stored and shown. "
            "Give credentials in the environment, or in the settings of the store's library"
        )
    if _CHAINED.search(url):
        raise UsageError(
            f"a {scheme}:// URL is a chain of several, which cannot name the photos in it. Give a plain one"
        )
    return f"{scheme}://{rest.rstrip('/')}"


def without_secrets(message: str) -> str:
    """For what a library or a server says."""
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_SETTING.search(name):
            message = message.replace(value, "***")
    return _PASSWORD.sub("://***@", message)
