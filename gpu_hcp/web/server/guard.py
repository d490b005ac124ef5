"""Admits only requests from the served page: no other origin, no other host name, and nobody without the token."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is allowed, as a tunnel may use another. The host name is what a DNS rebinding attack cannot forge.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.ASCII)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware that refuses other requests with status 403, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope))
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        """Return the reason for refusing a request, or None if it is allowed."""
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "This server answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only its own page."
        # The token is not a cookie, because a browser would send that to every other port of this machine too.
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return "The token is missing or old. Open the address that gpu-hcp serve printed."
        return None
