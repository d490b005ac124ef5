"""Tells URLs from paths, and keeps secrets out of indexes and messages. It imports no networking library."""

import os
import re
from urllib.parse import unquote

from gpu_hcp.core.errors import UsageError

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_CHAINED = re.compile(r"^[^?]*::[\w+.-]+://|^(?:zip|tar)://")
_LAST_NAME = re.compile(r"([^/]*//.*[^/])/(.+)", re.DOTALL)
_SECRET_SETTING = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY")
# A password may hold a slash, but a port or an IPv6 address is no password. On the web, a user's name alone is a token.
_PASSWORD = re.compile(
    r"://(?:[^/@\s:\[]*:(?!\d+[/?])[^@\s]*|[^/?@:]*:[^/?@]*|(?:(?<=http://)|(?<=https://))[^/?\s]+)@", re.IGNORECASE
)
_SECRET_PARAMETERS = (
    # S3, CloudFront, Google Cloud, Azure, Swift, Alibaba, Tencent, Backblaze, Firebase, Fastly, Akamai and most APIs
    r"[\w.-]*(?:sig|signature|token|credential|key|secret|password|passwd|authorization|hmac|jwt)_*=",
    r"(?:[\w.-]*[_.-])?(?:sign|auth|pwd)=",
    r"(?:hdnts|hdnea|hdntl|__gda__|tempauth|ik-s|key-pair-id|awsaccesskeyid)=",  # Akamai, SharePoint, ImageKit, AWS
    r"(?:verify|secure)=[^&]{16}",  # Cloudflare, CDN77
    r"(?:s|hm|oh)=(?:[0-9a-f]{32}|00_)",  # imgix, Discord, Meta
    r"(?:md5|st|hash)=[^&]{16,}&(?:.*&)?(?:e|expires)=|(?:e|expires)=\d+&(?:.*&)?(?:md5|st|hash)=",  # nginx
)
_SIGNED_QUERY = re.compile(rf"[?#](?:.*[&;?])?(?:{'|'.join(_SECRET_PARAMETERS)})", re.IGNORECASE)
_SIGNED_PATH = re.compile(
    r"/s--[\w-]{8,32}--/"  # Cloudinary
    r"|/(?:bcdn_token|edge-cache-token|hdnts|hdntl|__token__)="  # Bunny, Google's Media CDN, Akamai
    r"|/p/[\w+=-]{40,}/n/[^/]+/b/"  # Oracle's pre-authenticated requests
    r"|\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\."  # A JSON Web Token
)


def is_url(name: object) -> bool:
    return isinstance(name, str) and "://" in name and _URL.match(name) is not None


def is_http(name: str) -> bool:
    return name[:8].lower().startswith(("http://", "https://"))


def is_in_memory(name: str) -> bool:
    """Return whether a URL is in fsspec's in-memory store, which exists only in the current process."""
    return name.startswith("memory://")


def absolute(path: str) -> str:
    """Make a path absolute. Links are not resolved, except before a ``..``, which is relative to a link's target."""
    if is_url(path):
        return checked_url(path)
    before, up, after = f"/{path}/".rpartition("/../")
    if up and "\0" not in path:
        path = os.path.realpath(f"{before}/.."[1:]) + "/" + after
    return os.path.abspath(path)


def origin_of(url: str) -> str:
    """Return the scheme, in lower case, with the host or bucket."""
    scheme, _, rest = url.partition("://")
    host = re.split("[/?#]" if is_http(url) else "/", rest, maxsplit=1)[0]
    return f"{scheme.lower()}://{host}"


def without_query(name: str) -> str:
    """Remove a web URL's query string. In a path, or another store's URL, ``?`` is a character like any other."""
    return name.partition("?")[0] if is_http(name) else name


def split_url(url: str) -> tuple[str, str]:
    """Split an object's URL into a folder and a name. A web URL is their join by one slash, exactly as it was given."""
    if not is_http(url):
        url = _without_last_slash(url)
    if match := _LAST_NAME.fullmatch(url):
        return match[1], match[2]
    return (url, "") if is_http(url) else os.path.split(url)


def holds_secret(text: str) -> bool:
    """Return whether a URL has a password, a signature or a token, or passes on another URL that has."""
    forms = (text, unquote(text)) if "%" in text else (text,)
    return _PASSWORD.search(text) is not None or any(
        _SIGNED_QUERY.search(form) or _SIGNED_PATH.search(form) for form in forms
    )


def checked_url(url: str) -> str:
    """Return a URL with no slash at its end, as folders are named. Raises UsageError for one that cannot be used.

    A URL goes into indexes, pages and messages, so one that holds a secret is refused.
    """
    scheme = url.partition("://")[0]
    if holds_secret(url):
        raise UsageError(
            f"the {scheme}:// URL holds a password or a signature, which would be stored and shown. "
            "Give credentials in the environment, or in the settings of the store's library"
        )
    if _CHAINED.search(url):
        raise UsageError(
            f"the {scheme}:// URL is a chain of several, which cannot name the photos in it. Give a plain one"
        )
    return _without_last_slash(url)


def checked_file_url(url: str) -> str:
    """Check a file's URL as ``checked_url`` does. A web URL keeps its last slash, which may matter to the server."""
    checked = checked_url(url)
    return url if is_http(url) else checked


def without_secrets(message: str) -> str:
    """Mask the secrets in a message from a library or a server."""
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_SETTING.search(name):
            message = message.replace(value, "***")
    message = re.sub(r"://[^\s'\"]+", lambda url: "://***" if holds_secret(url[0]) else url[0], message)
    return _PASSWORD.sub("://***@", message)


def _without_last_slash(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rstrip('/')}"
