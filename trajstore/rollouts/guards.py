"""Access control: requests from web pages are always refused, and if a token is set, every request must carry it."""

from __future__ import annotations

import ipaddress
from hmac import compare_digest

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trajstore.rollouts.settings import Settings, is_loopback
from trajstore.values import storable


def refusal(status: int, message: str) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    message = storable(message)
    return JSONResponse({"success": False, "message": message, "detail": message}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token.encode() if settings.token else None
        self._local_only = self._token is None and is_loopback(settings.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if b"origin" in headers or headers.get(b"sec-fetch-site", b"none") != b"none":
            return refusal(403, "requests from web pages are refused")
        if self._local_only and not _is_direct(headers.get(b"host", b"localhost").decode("latin-1")):
            return refusal(403, "without a token, call this server by its address or as localhost")
        parts = [part for part in scope["path"].split("/") if part]  # A base URL may end in a slash.
        if self._token is not None:
            scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
            if parts and compare_digest(parts[0].encode(errors="replace"), self._token):
                del parts[0]
            elif scheme.lower() != b"bearer" or not compare_digest(bearer.strip(), self._token):
                return refusal(401, "give the token as a bearer header, or as the first part of the path")
        scope["path"] = "/" + "/".join(parts)
        return None


def _is_direct(host: str) -> bool:
    """Whether the Host header is an IP address or localhost.

    This blocks DNS rebinding, in which a web page points its own host name at this machine so that its requests are not
    cross-origin.
    """
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name in ("127.0.0.1", "localhost"):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
