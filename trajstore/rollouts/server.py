"""Running the buffer under uvicorn until a signal stops it."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
import uvloop

from trajstore.engine import Engine
from trajstore.errors import StorageError, TrajstoreError, reason
from trajstore.rollouts import service
from trajstore.rollouts.app import application
from trajstore.rollouts.settings import Settings

_UPKEEP_EVERY_S = 1.0


def serve(engine: Engine, settings: Settings, log: Callable[[str], None]) -> None:
    # Bind the port first, so that a server that cannot listen changes nothing, and clients queue while it resumes.
    with _listen(settings) as listener, service.opened(engine, settings, log) as running:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}{'/<token>' if settings.token else ''}"
        log(f"serving the run {running.run!r} at {url} with {running.buffer.pending:,} items pending")
        try:
            uvloop.run(_run(running, listener))
        finally:
            with contextlib.suppress(StorageError):  # The log has everything, and any later command publishes it.
                engine.presence.end()
                engine.projection.publish(2)
        if running.fatal is not None:
            raise running.fatal


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, UnicodeError, TypeError) as error:
        cause = reason(error).partition(" (while")[0]
        raise TrajstoreError(f"cannot listen on {settings.host}:{settings.port}: {cause}") from error


async def _run(running: service.Service, listener: socket.socket) -> None:
    config = uvicorn.Config(
        application(running),
        interface="asgi3",
        lifespan="off",
        ws="none",
        access_log=False,  # Paths may hold the token.
        log_level="error",
        proxy_headers=False,
        server_header=False,
        # Clients poll every 5 s. With uvicorn's default of 5 s, a poll would race with the closing of its connection.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    server = uvicorn.Server(config)

    def handle(number: int, frame: FrameType | None) -> None:
        server.handle_exit(number, frame)
        if number == signal.SIGINT:
            running.interrupt()

    for number in (signal.SIGINT, signal.SIGTERM):
        # uvicorn raises the signal again after it has shut down, so the handler must not end the process.
        signal.signal(number, handle)
    serving = asyncio.create_task(server.serve([listener]))
    while not (await asyncio.wait([serving], timeout=_UPKEEP_EVERY_S))[0]:
        await running.upkeep()
        server.should_exit |= running.fatal is not None
    await serving
