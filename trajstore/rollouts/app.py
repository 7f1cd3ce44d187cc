"""The HTTP routes of slime's and SAfactory's buffer servers."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from trajstore import values
from trajstore.errors import InvalidValueError, NotFoundError, TrajstoreError
from trajstore.record.rollouts import rollout_items
from trajstore.rollouts.guards import Guard, refusal
from trajstore.rollouts.service import Service

_START_REFUSAL_DELAY_S = 1.0  # Trainers retry a refused start for ever, without a pause of their own.


class _TooLargeError(InvalidValueError):
    pass


def application(service: Service) -> ASGIApp:
    async def start(request: Request, body: bytes) -> bytes:
        try:
            return await service.start(_fields(body), body)
        except TrajstoreError as error:
            service.failed(error)
            await asyncio.sleep(_START_REFUSAL_DELAY_S)
            raise

    async def stop(request: Request, body: bytes) -> bytes:
        try:
            return await service.stop()
        except NotFoundError as error:
            service.failed(error)  # The trainer ignores the status, so say it in the log.
            raise

    async def health(request: Request) -> Response:
        state = service.health()
        return JSONResponse(state, 200 if state["status"] == "healthy" else 503)

    def post(path: str, handle: Callable[[Request, bytes], Awaitable[bytes]]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return Response(await handle(request, await _body(request)), media_type="application/json")
            except ClientDisconnect:
                return refusal(400, "the body ends early")
            except InvalidValueError as error:
                return refusal(413 if isinstance(error, _TooLargeError) else 400, str(error))
            except NotFoundError as error:
                return refusal(409, str(error))
            except TrajstoreError as error:
                service.failed(error)
                return refusal(503, str(error))

        return Route(path, endpoint, methods=["POST"])

    routes = [
        post("/buffer/write", lambda _, body: service.write(_text(body))),
        post("/get_rollout_data", lambda request, body: service.take(_fields(body), request.is_disconnected)),
        post("/ack_rollout_data", lambda _, body: service.acknowledge(_fields(body))),
        post("/start_rollout", start),
        post("/stop_rollout", stop),
        Route("/health", health),
    ]
    return Guard(Router(routes, redirect_slashes=False), service.settings)


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > values.MAX_RECORD_BYTES:
        raise _TooLargeError(values.TOO_LARGE)
    pieces, size = [], 0
    async for piece in request.stream():
        size += len(piece)
        if size > values.MAX_RECORD_BYTES:
            raise _TooLargeError(values.TOO_LARGE)
        pieces.append(piece)
    return b"".join(pieces)


def _text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        raise InvalidValueError(f"the body is not UTF-8 at byte {error.start}") from None


def _fields(body: bytes) -> dict[str, Any]:
    fields = rollout_items.parse(_text(body))[0] if body.strip() else None
    if fields is not None and not isinstance(fields, dict):
        raise InvalidValueError("the body must be a JSON object, or empty")
    return fields or {}
