"""Durable rollout writes from 32 producers, against an in-memory buffer server; and the memory of a restarted server.

With SLIME_DIR naming a checkout of slime (and FastAPI installed), the other server is slime's own. Otherwise it is
the stand-in below, which keeps items in a dict and echoes them from bare Starlette: less work than slime's does.
"""

import asyncio
import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import TRAJSTORE, duration, own_peak_kb, report, resident_kb

PRODUCERS = 32
PENDING_BYTES = 500_000_000
PUBLISHED_WITHIN_S = 15  # The process that makes the first publication after a restart counts too.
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


def request(number: int, answer: str = "answer " * 500) -> bytes:
    messages = [{"role": "user", "content": "question " * 50}, {"role": "assistant", "content": answer}]
    item = {"uid": f"u{number}", "instance_id": number // 8, "messages": messages, "reward": number % 2}
    body = json.dumps(item | {"extra_info": {"timestamp": "1767225600.0", "finish_reason": "stop"}}).encode()
    head = "POST /buffer/write HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def produce(port: int, requests: Iterable[bytes]) -> None:
    async def producer(share: Iterator[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for data in share:
            writer.write(data)
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"a write failed: {head!r}")
            await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
        writer.close()

    remaining = iter(requests)
    await asyncio.gather(*(producer(remaining) for _ in range(PRODUCERS)))


@contextlib.contextmanager
def server(command: list[str], totals: list[int] | None = None) -> Iterator[tuple[int, int]]:
    """The process id and port of a server that has answered. It is killed at the end.

    PORT in the command stands for a free one. `totals` gets samples of the kB that it and its children hold together.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(port) if part == "PORT" else part for part in command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:

        def sample() -> None:
            while totals is not None and process.returncode is None:
                totals.append(resident_kb(process.pid))
                time.sleep(0.05)

        threading.Thread(target=sample).start()
        try:
            while True:
                if process.poll() is not None:
                    raise SystemExit(f"failed: {command}")
                with contextlib.suppress(ConnectionError):
                    asyncio.run(produce(port, [request(-1)]))
                    break
                time.sleep(0.1)
            yield process.pid, port
        finally:
            process.kill()


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(command: list[str], requests: list[bytes]) -> tuple[float, float]:
    """Wall and server processor seconds per write."""
    with server(command) as (pid, port):
        started, used = time.perf_counter(), processor_seconds(pid)
        asyncio.run(produce(port, requests))
        return (time.perf_counter() - started) / len(requests), (processor_seconds(pid) - used) / len(requests)


def ours_in(store: Path) -> list[str]:
    return [*TRAJSTORE, "serve", "--host", "127.0.0.1", "--port", "PORT", "--group-size", "8", "--store", str(store)]


def resume(store: Path, size: int, count: int) -> None:
    """Kill a server right after `count` writes of about `size` bytes, start it again, and take a batch."""
    chance = random.Random(0)
    before: list[int] = []
    after: list[int] = []
    with server(ours_in(store), before) as (pid, port):
        answers = (chance.randbytes((size - 600) // 2).hex() for _ in range(count))  # Text that compresses by half.
        asyncio.run(produce(port, (request(number, answer) for number, answer in enumerate(answers))))
        own_before = own_peak_kb(pid)
    started = time.perf_counter()
    with server(ours_in(store), after) as (pid, port):
        seconds = time.perf_counter() - started
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/health") as reply:
            if (pending := json.load(reply)["pending"]) != count + 1:
                raise SystemExit(f"{pending} items are pending, not {count + 1}")
        direct.open(f"http://127.0.0.1:{port}/get_rollout_data", b'{"max_groups": 1}').close()
        time.sleep(PUBLISHED_WITHIN_S)
        own_after = own_peak_kb(pid)
    work = f"Resuming `serve` with {size * count / 1e9:.2g} GB pending in items of {size // 1000:,} kB"
    for what, new, old in ("the server", own_after, own_before), ("with its children", max(after), max(before)):
        ours, theirs = f"{new * 1024 / 1e9:.2f} GB, {duration(seconds)}", f"before the kill: {old * 1024 / 1e9:.2f} GB"
        report(f"{work}: peak memory, {what}", ours, theirs, f"{new / old:.2f}x", "≤ 1.3x", new / old <= 1.3)


def run(folder: Path, scale: float) -> None:
    requests = [request(number) for number in range(max(int(20_000 * scale), PRODUCERS))]
    slime = os.environ.get("SLIME_DIR", "")
    theirs = measure([sys.executable, "-c", (SLIME if slime else STAND_IN) + RUN, "PORT", slime], requests)
    ours = measure(ours_in(folder / "store"), requests)

    def shown(seconds: tuple[float, float]) -> str:
        return f"{1 / seconds[0]:,.0f}/s ({duration(seconds[1])} of CPU each)"

    ratio = theirs[0] / ours[0]
    baseline = "slime's in-memory server" if slime else "bare in-memory Starlette"
    work = f"Rollout writes of 4 kB, {PRODUCERS} producers"
    report(work, shown(ours), f"{baseline}: {shown(theirs)}", f"{ratio:.1f}x", "≥ 1x", ratio >= 1)
    for size in (4_000, 500_000):
        resume(folder / f"pending-{size}", size, max(int(PENDING_BYTES * scale / size), PRODUCERS))
