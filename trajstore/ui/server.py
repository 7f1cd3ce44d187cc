"""The server of the live page. It only reads, and answers nobody who lacks its token.

The token travels in the address and not in a cookie, which a browser would also send to other users' ports.
"""

from __future__ import annotations

import contextlib
import gzip
import secrets
import socket
from functools import cached_property
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from trajstore.engine import Engine
from trajstore.errors import NotFoundError, TrajstoreError, reason
from trajstore.export.text_formats import strict_json
from trajstore.ui import answers, bundle

_LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingHTTPServer):
    def __init__(self, engine: Engine, host: str, port: int) -> None:
        self.engine = engine
        self.host = host
        self.token = secrets.token_urlsafe(24)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError, TypeError) as error:
            raise TrajstoreError(f"cannot listen on {host}:{port}: {reason(error)}") from error

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.socket.getsockname()[1]}/?token={self.token}"

    @cached_property
    def library(self) -> bytes:
        return gzip.compress(bundle.chart_library(), 1)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The user has left the page.
            super().handle()

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        asked = answers.Asked(parse_qsl(address.query))
        # Any port is accepted, since a tunnel may change it. A web page that points its name here is not.
        if urlsplit(f"//{self.headers['Host']}").hostname not in (*_LOCAL_NAMES, self.server.host.lower()):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", "Call this server as localhost or by its --host.")
        elif not secrets.compare_digest(asked.pop("token", "").encode(), self.server.token.encode()):
            self._send(
                HTTPStatus.FORBIDDEN, "text/plain", "Open the address that `trajstore ui` printed, with its token."
            )
        elif address.path == "/":
            self._send(
                HTTPStatus.OK, "text/html", bundle.page(title="trajstore", connect="'self'", data="", library="")
            )
        elif address.path == "/plotly.js":
            kept = {"Content-Encoding": "gzip", "Cache-Control": "private, max-age=31536000, immutable"}
            self._send(HTTPStatus.OK, "text/javascript", self.server.library, kept)
        else:
            status, data = self._answer(address.path.removeprefix("/api/"), asked)
            self._send(status, "application/json", strict_json(data))

    def _answer(self, name: str, asked: answers.Asked) -> tuple[HTTPStatus, Any]:
        try:
            if (function := answers.registered()[0].get(name)) is None:
                raise NotFoundError("there is nothing at this address")
            return HTTPStatus.OK, function(self.server.engine, asked)
        except TrajstoreError as error:
            status = HTTPStatus.NOT_FOUND if isinstance(error, NotFoundError) else HTTPStatus.BAD_REQUEST
            return status, {"error": str(error)}
        except Exception as error:
            self.server.handle_error(self.request, self.client_address)  # It prints the traceback.
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"trajstore ui failed: {error!r}"}

    def _send(self, status: HTTPStatus, kind: str, body: str | bytes, more: dict[str, str] | None = None) -> None:
        content = body if isinstance(body, bytes) else body.encode(errors="replace")
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        for name, value in (_HEADERS | own | (more or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged, because they hold the token."""
