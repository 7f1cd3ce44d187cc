"""Durable rollout writes from 32 producers, against an in-memory buffer server.

With SLIME_DIR naming a checkout of slime (and FastAPI installed), that server is slime's own. Otherwise it is the
stand-in below, which keeps items in a dict and echoes them from bare Starlette: less work than slime's does.
"""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import TRAJSTORE, duration, report

PRODUCERS = 32
SLIME = """
import sys, uvicorn
sys.path.insert(0, sys.argv[2] + "/slime_plugins/rollout_buffer")
from buffer import app
"""
STAND_IN = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
groups = {}
async def write(request):
    item = await request.json()
    groups.setdefault(item["instance_id"], []).append(item)
    return JSONResponse({"success": True, "data": {"data": [item]}})
app = Starlette(routes=[Route("/buffer/write", write, methods=["POST"])])
"""
RUN = "uvicorn.run(app, host='127.0.0.1', port=int(sys.argv[1]), access_log=False)"


def request(number: int) -> bytes:
    messages = [{"role": "user", "content": "question " * 50}, {"role": "assistant", "content": "answer " * 500}]
    item = {"uid": f"u{number}", "instance_id": number // 8, "messages": messages, "reward": number % 2}
    body = json.dumps(item | {"extra_info": {"timestamp": "1767225600.0", "finish_reason": "stop"}}).encode()
    head = "POST /buffer/write HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def produce(port: int, requests: list[bytes]) -> None:
    async def producer(share: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for data in share:
            writer.write(data)
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"a write failed: {head!r}")
            await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
        writer.close()

    await asyncio.gather(*(producer(requests[index::PRODUCERS]) for index in range(PRODUCERS)))


@contextlib.contextmanager
def server(command: list[str], port: int) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                if process.poll() is not None:
                    raise SystemExit(f"failed: {command}")
                with contextlib.suppress(ConnectionError):
                    asyncio.run(produce(port, [request(-1)]))
                    break
                time.sleep(0.1)
            yield process.pid
        finally:
            process.kill()


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(command: list[str], requests: list[bytes]) -> tuple[float, float]:
    """Wall and server processor seconds per write. PORT in the command stands for a free one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with server([str(port) if part == "PORT" else part for part in command], port) as pid:
        started, used = time.perf_counter(), processor_seconds(pid)
        asyncio.run(produce(port, requests))
        return (time.perf_counter() - started) / len(requests), (processor_seconds(pid) - used) / len(requests)


def run(folder: Path, scale: float) -> None:
    requests = [request(number) for number in range(max(int(20_000 * scale), PRODUCERS))]
    slime = os.environ.get("SLIME_DIR", "")
    theirs = measure([sys.executable, "-c", (SLIME if slime else STAND_IN) + RUN, "PORT", slime], requests)
    options = ["--host", "127.0.0.1", "--port", "PORT", "--group-size", "8", "--store", str(folder / "store")]
    ours = measure([*TRAJSTORE, "serve", *options], requests)

    def shown(seconds: tuple[float, float]) -> str:
        return f"{1 / seconds[0]:,.0f}/s ({duration(seconds[1])} of CPU each)"

    ratio = theirs[0] / ours[0]
    baseline = "slime's in-memory server" if slime else "bare in-memory Starlette"
    work = f"Rollout writes of 4 kB, {PRODUCERS} producers"
    report(work, shown(ours), f"{baseline}: {shown(theirs)}", f"{ratio:.1f}x", "≥ 1x", ratio >= 1)
