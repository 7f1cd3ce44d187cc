"""Past a limit, a record is refused alone, by a real process under caps on its memory and its time."""

import gzip
import os
import resource

import pytest
from helpers import HEADER, cli, row, write

from trajstore import values

MIB = 2**20


def capped():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Each core's threads take address space.
    resource.setrlimit(resource.RLIMIT_DATA, (1200 * MIB, 1200 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.slow
def test_each_limit_is_a_clear_refusal_under_caps(store, tmp_path):
    start, end = (HEADER + row(1)).encode(), b"\n" + row(2).encode()
    with open("huge", "wb") as file:
        file.write(start)
        file.seek(2**30)  # A hole, so the line takes no space.
        file.write(end)
    for name, cell in {"deep": "[" * 100_000 + "]" * 100_000, "digits": "9" * 4301}.items():
        write(name, start + f"7,{{'a': {cell}}},0.5,[]".encode() + end)
    fillers = {"long": b"x" * MIB, "blank": b"\n" * MIB, "short": b"x\n" * MIB, "wide": b"x" * 2 * MIB + b"\n"}
    for name, filler in fillers.items():
        write(name, gzip.compress(start) + gzip.compress(filler) * 80 + gzip.compress(end))

    done = cli("ingest", "huge", "deep", "digits", *fillers, status=1, preexec_fn=capped)

    bombs = [line.split(":")[0] for line in done.stderr.splitlines() if "gzip bomb" in line]
    assert bombs == [f"cannot read {tmp_path / name}" for name in ("blank", "short", "wide")]
    steps = dict(store.sql("SELECT run, list(step ORDER BY position) FROM trials GROUP BY run").fetchall())
    reasons = dict(store.sql("SELECT parse_filename(path), reason FROM bad_lines WHERE line = 3").fetchall())
    causes = {"huge": values.TOO_LARGE, "long": values.TOO_LARGE, "deep": values.TOO_DEEP}
    for name, cause in (causes | {"digits": values.TOO_MANY_DIGITS}).items():
        assert steps[name] == [1, 2] and cause in reasons[name]
    assert steps["wide"] == [1]
