"""The process that runs the SQL box's queries, one after another. It ends at once when its input is closed."""

from __future__ import annotations

import contextlib
import os
import queue
import resource
import signal
import sys
import threading
import time

import duckdb
import msgspec

from trajstore.errors import QueryError
from trajstore.ui.sql_box.locked import LockedSession
from trajstore.ui.sql_box.protocol import Job, Reply

_OWN_MEGABYTES = 1000  # For Python, the result, and what DuckDB does not count towards its own limit.
_GRACE_S = 5


def reply_to(job: Job) -> Reply:
    began = time.monotonic()
    try:
        answer = LockedSession(job).answer() | {"seconds": time.monotonic() - began}
        return Reply(answer=msgspec.json.encode(answer).decode())
    except (duckdb.OutOfMemoryException, MemoryError):
        return Reply(is_out_of_memory=True)
    except (duckdb.Error, QueryError) as error:
        return Reply(error=str(error)[: job.limits.cell], is_out_of_memory="Out of Memory" in str(error)[:200])
    except (ValueError, OverflowError, RecursionError) as error:
        return Reply(error=f"A value cannot be shown; cast it to VARCHAR. {error!r}")


def _limit(kind: int, value: int | None) -> None:
    """None is as much as the system allows. A system that has no such limit, or a lower one, keeps its own."""
    with contextlib.suppress(ValueError, OSError):
        most = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if value is None else value, most))


def main() -> None:
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in os.fdopen(0, "rb"):  # Python cannot exit while a thread holds the lock of `sys.stdin`.
            jobs.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_NOFILE, None)  # Each slot takes a file descriptor.
    while True:
        job = msgspec.json.decode(jobs.get(), type=Job)
        _limit(resource.RLIMIT_DATA, (job.limits.megabytes + _OWN_MEGABYTES) * 10**6)
        signal.alarm(int(job.limits.seconds) + _GRACE_S)  # This ends the process even if no thread of Python can run.
        reply = reply_to(job)
        signal.alarm(0)
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
