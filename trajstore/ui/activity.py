"""Who is at work now. That changes with time and with files outside the log, so no version of the tables tells it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote

from trajstore.engine import Engine
from trajstore.log.claim_files import ClaimFolder
from trajstore.log.presence import is_known_dead
from trajstore.record.claims import SILENCE_S
from trajstore.report.question import Record

_RUNNING = "SELECT run_id, host, pid, process, opened_at, last_seen FROM internal.run_writers WHERE state = 'running'"


def writers(engine: Engine) -> list[Record]:
    """A row for each run and each process that has it open. Unlike SQL, this sees at once that a local one is dead."""
    found = engine.records(_RUNNING)
    is_dead, here = cache(is_known_dead), os.uname().nodename
    return [row for row in found if not is_dead(row["pid"], row["process"], same_host_name=row["host"] == here)]


def claims(engine: Engine) -> list[Record]:
    """The claims on jobs. One that is not `held` is left from a dead or silent worker, and the next one takes it."""
    return sorted(_claims(engine), key=lambda claim: (claim["state"] != "held", claim["host"], claim["claim"]))


def _claims(engine: Engine) -> Iterator[Record]:
    try:
        names = os.listdir(engine.layout.claims)
    except OSError:  # Nobody has claimed a job yet, or this user may not look.
        return
    for name in names:
        folder = ClaimFolder(engine.layout.claims / name, engine.disk)
        with contextlib.suppress(OSError):  # It was released meanwhile, or it is no claim.
            if "." in name or (holder := folder.holder()) is None:  # A name with a dot is that of a draft.
                continue
            is_silent = time.time() - folder.path.stat().st_mtime > SILENCE_S
            state = "holder died" if holder.is_known_dead() else "no heartbeat" if is_silent else "held"
            yield {"claim": name, "host": unquote(holder.host), "pid": int(holder.pid), "state": state}
