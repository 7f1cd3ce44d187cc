"""The server of the live page. It only reads, and answers nobody who lacks its token.

The token travels in the address and not in a cookie, which a browser would also send to other users' ports.
"""

from __future__ import annotations

import contextlib
import errno
import gzip
import ipaddress
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from trajstore.engine import Engine
from trajstore.errors import NotFoundError, StorageError, TrajstoreError, reason
from trajstore.export.text_formats import strict_json
from trajstore.ui import answers, bundle
from trajstore.ui.sql_box.workers import Workers

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_LONGEST_ADDRESS = 2**21  # As in Chromium. An address may hold a long query.
_SMALLEST_PACKED = 2**15
_CLOSING_WAIT_S = 10
# With this first line, Chromium compiles a whole script on another thread while it arrives. Otherwise the page's own
# thread parses the chart library's functions again, one by one, as they are first called.
_COMPILE_AHEAD = b"//# allFunctionsCalledOnLoad\n"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def public_name(host: str, bound: str) -> str:
    """What to call a server that was asked for `host`, and listens on the address `bound`."""
    return socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else host


def is_own_host(header: str, name: str, reached: str) -> bool:
    """Whether a Host header has the server's name, a loopback name, or the address that the request reached.

    A web page that points its own name here is refused. Any port is accepted, since a tunnel may change it.
    """
    own = ("127.0.0.1", "localhost", "::1", name.lower(), reached.removeprefix("::ffff:"))
    return bool((match := _HOST.fullmatch(header.lower())) and (match[1] or match[2]) in own)


@cache
def _packed_library() -> bytes:
    return gzip.compress(_COMPILE_AHEAD + bundle.chart_library(), 1)


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, engine: Engine, host: str, port: int) -> None:
        self.engine = engine
        self.token = secrets.token_urlsafe(24)
        self.workers = Workers(engine)
        self.is_closed = False
        self._readers = 0
        self._readers_changed = threading.Condition()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError, TypeError) as error:
            is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
            hint = "; give another --port, or none to get a free one" if is_taken else ""
            raise TrajstoreError(f"cannot listen on {host}:{port}: {reason(error)}{hint}") from error
        bound, self.port = self.socket.getsockname()[:2]
        self.name = public_name(host, bound)
        self.is_local = ipaddress.ip_address(bound).is_loopback
        self.answers = answers.registered()[0]
        threading.Thread(target=self._warm_up, daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://{f'[{self.name}]' if ':' in self.name else self.name}:{self.port}/?token={self.token}"

    def _warm_up(self) -> None:
        """Use the time in which the user opens the address. The first request meets any error again, and shows it."""
        with contextlib.suppress(TrajstoreError):
            with self.reading():
                self.answers["overview_list"](self.engine, answers.Asked())
            _packed_library()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A use of the engine, which closing waits for: DuckDB aborts a process that exits during a query."""
        with self._readers_changed:
            if self.is_closed:
                raise StorageError("the server is stopping")
            self._readers += 1
        try:
            if not self.engine.layout.exists():  # Catching up would make a part of its folder again.
                raise StorageError(f"the store at {self.engine.layout.root} is gone; the page goes on when it is back")
            yield
        finally:
            with self._readers_changed:
                self._readers -= 1
                self._readers_changed.notify_all()

    def server_close(self) -> None:
        super().server_close()
        self.workers.close()
        with self._readers_changed:
            self.is_closed = True
            self._readers_changed.wait_for(lambda: not self._readers, _CLOSING_WAIT_S)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = default_request_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def handle_one_request(self) -> None:
        """Unlike the inherited method, this takes long addresses."""
        self.close_connection, self.command, self.requestline = True, "", ""
        self.request_version = self.protocol_version
        try:
            self.raw_requestline = self.rfile.readline(_LONGEST_ADDRESS + 1)
            if len(self.raw_requestline) > _LONGEST_ADDRESS:
                self.send_error(HTTPStatus.REQUEST_URI_TOO_LONG)
            elif not self.server.is_closed and self.parse_request():
                self._serve()
        except (ConnectionError, TimeoutError):  # The user has left the page.
            self.close_connection = True

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        asked = answers.Asked(parse_qsl(query))
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not is_own_host(hosts[0], self.server.name, self.connection.getsockname()[0]):
            self.send_error(HTTPStatus.FORBIDDEN, "Call this server as localhost, or as in the address it printed.")
        elif not secrets.compare_digest(asked.pop("token", "").encode(), self.server.token.encode()):
            self.send_error(
                HTTPStatus.FORBIDDEN, "Open the address that `trajstore ui` printed. Each start makes a new token."
            )
        elif self.command not in ("GET", "HEAD"):
            self.send_error(HTTPStatus.METHOD_NOT_ALLOWED, "This server only reads.")
        elif self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.send_error(HTTPStatus.BAD_REQUEST, "A request must have no body.")
        else:
            try:
                kind, content = self._content(path, asked)
            except ConnectionError:
                raise
            except Exception as error:
                self._send_failure(error)
            else:
                is_kept = path == "/plotly.js"
                self._send(HTTPStatus.OK, kind, content, "private, max-age=31536000, immutable" if is_kept else None)

    def _content(self, path: str, asked: answers.Asked) -> tuple[str, str | bytes]:
        """The media type, and a text or its gzipped bytes."""
        if path == "/":
            return "text/html", bundle.page(title="trajstore", connect="'self'", data="", library="")
        if path == "/plotly.js":
            return "text/javascript", _packed_library()
        with self.server.reading():
            if path == "/api/sql":
                as_csv = asked.get("format") == "csv"
                return "application/json", self.server.workers.run(asked["query"], as_csv, self._has_left)
            if function := self.server.answers.get(path.removeprefix("/api/")):
                return "application/json", strict_json(function(self.server.engine, asked))
        raise NotFoundError("there is nothing at this address")

    def _has_left(self) -> bool:
        self.connection.setblocking(False)
        try:
            return not self.connection.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        finally:
            self.connection.settimeout(self.timeout)

    def _send_failure(self, error: Exception) -> None:
        status, message = HTTPStatus.BAD_REQUEST, str(error)
        if isinstance(error, NotFoundError):
            status = HTTPStatus.NOT_FOUND
        elif isinstance(error, StorageError):
            status = HTTPStatus.SERVICE_UNAVAILABLE
        elif not isinstance(error, TrajstoreError):
            self.server.handle_error(self.request, self.client_address)  # It prints the traceback.
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, f"trajstore ui failed: {error!r}"
        self._send(status, "application/json", strict_json({"error": message}))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse a request, and end the connection, since a part of the request may be unread."""
        self.close_connection, self.request_version = True, self.protocol_version
        self._send(HTTPStatus(code), "text/plain", message or HTTPStatus(code).phrase)

    def _send(self, status: HTTPStatus, kind: str, body: str | bytes, caching: str | None = None) -> None:
        """A long answer is gzipped, for the sake of slow tunnels."""
        headers = _HEADERS | {"Allow": "GET, HEAD", "Content-Type": f"{kind}; charset=utf-8"}
        content = body if isinstance(body, bytes) else body.encode(errors="replace")
        is_long = status == HTTPStatus.OK and len(content) > _SMALLEST_PACKED
        if is_long and "gzip" in self.headers.get("Accept-Encoding", ""):
            content = content if isinstance(body, bytes) else gzip.compress(content, 1)
            headers["Content-Encoding"] = "gzip"
        elif isinstance(body, bytes):
            content = gzip.decompress(content)
        if caching:
            headers["Cache-Control"] = caching
        if self.close_connection:
            headers["Connection"] = "close"
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged, because they hold the token."""
