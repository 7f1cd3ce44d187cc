"""Killed processes, full disks, races and damage to the log: no row is lost or doubled."""

import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, HEADER, PROJECT, cli, column, row, snapshot, write

from trajstore import Store
from trajstore.log.position import Position
from trajstore.log.segment import end_of, read_segment
from trajstore.log.verify import verify_log

EXAMPLE = PROJECT / "examples"

# An ingest with small frames and slots that sends itself SIGKILL at the n-th call of one disk operation.
DYING_INGEST = """
import os, signal, sys
from trajstore.ingest import batches, job
from trajstore.ingest.options import Request
from trajstore.log.disk import Disk
from trajstore.projection import draft, feed
from trajstore.engine import Engine
from pathlib import Path

operation, left = sys.argv[1], int(sys.argv[2])
batches._FRAME_BYTES, feed._BATCH_BYTES, draft.MAX_ROWS = 1, 1, 5

def dying(self, *arguments):
    global left
    left -= 1
    if not left:
        if operation == "write":
            os.write(arguments[0], arguments[1][: len(arguments[1]) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    return getattr(Disk, operation)(self, *arguments)

disk = type("DyingDisk", (Disk,), {operation: dying})()
job.ingest(Engine(Path(".trajstore"), disk), Request([Path(sys.argv[3])]))
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("undisturbed")) as store:
        store.ingest(EXAMPLE / "results")
        return snapshot(store)


def add_rows(first, last, path="sweep/trajectory.csv"):
    write(path, (HEADER if first == 1 else "") + "".join(map(row, range(first, last + 1))), "a")


def steps(store):
    return column(store, "SELECT step FROM trials ORDER BY step")


def segments(store):
    return sorted((store.path / "log").iterdir())


@pytest.mark.parametrize(
    ("operation", "call"),
    [("rename", 1), ("rename", 2), ("rename", 3), ("rename", 4), ("write", 4), ("write", 9), ("sync", 4), ("sync", 13)],
)
@pytest.mark.many_cases
def test_an_ingest_killed_at_any_point_is_finished_by_the_next(undisturbed, operation, call):
    killed = subprocess.run([sys.executable, "-c", DYING_INGEST, operation, str(call), EXAMPLE / "results"])
    assert killed.returncode == -signal.SIGKILL
    with Store() as store:
        store.ingest(EXAMPLE / "results")
        assert snapshot(store) == undisturbed
        assert verify_log(store.path / "log", Position()).problems == []
        assert not list(store.path.glob("tables/**/*.draft*"))


def test_racing_ingests_double_nothing(store):
    add_rows(1, 20_000)
    racers = [subprocess.Popen([*COMMAND, "ingest", "sweep"], stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [racer.wait(120) for racer in racers] == [0, 0]
    assert steps(store) == list(range(1, 20_001))


def test_ingests_that_never_saw_each_other_double_nothing(store, undisturbed):
    store.ingest(EXAMPLE / "results")
    with Store("other") as other:
        other.ingest(EXAMPLE / "results")
    shutil.copytree("other/log", store.path / "log", dirs_exist_ok=True)
    assert snapshot(store) == undisturbed


@pytest.mark.slow
def test_the_log_alone_gives_equal_views(store):
    shutil.copytree(EXAMPLE / "results", "results")
    write("results/odd/trajectory.csv", HEADER + row(1) + "garbled\n" + row(2).strip())
    store.ingest("results", config=EXAMPLE / "config")
    write("results/odd/trajectory.csv", HEADER + row(7))
    store.ingest("results")
    before = snapshot(store)
    shutil.rmtree("results")
    assert cli("rebuild").stdout == "rebuilt 3 runs with 11 trials\n"
    assert snapshot(store) == before
    shutil.copytree(store.path / "log", "copy/log")
    with Store("copy") as copy:
        assert snapshot(copy) == before


@pytest.mark.parametrize(("limit", "failing"), [(20_000, "the log"), (600_000, "the tables")])
@pytest.mark.many_cases
def test_a_full_disk_gives_one_clear_error_and_a_store_that_reopens(store, limit, failing):
    add_rows(1, 3)
    store.ingest("sweep")
    add_rows(4, 5000)
    done = cli(
        "ingest", "sweep", status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    (message,) = done.stderr.splitlines()
    assert failing in message
    assert "File too large" in message
    assert steps(store)[:3] == [1, 2, 3]
    store.ingest("sweep")
    assert steps(store) == list(range(1, 5001))
    assert verify_log(store.path / "log", Position()).problems == []


def flip_a_byte(segment: Path):
    data = bytearray(segment.read_bytes())
    data[60] ^= 1
    segment.write_bytes(data)


def flip_a_byte_in_the_last_frame(segment: Path):
    segment.write_bytes(segment.read_bytes()[: end_of(next(read_segment(segment)))])
    flip_a_byte(segment)


@pytest.mark.parametrize("harm", [flip_a_byte, flip_a_byte_in_the_last_frame, Path.unlink])
@pytest.mark.many_cases
def test_ingesting_again_restores_rows_that_the_log_lost(store, harm):
    add_rows(1, 3)
    store.ingest("sweep")
    add_rows(4, 6)
    store.ingest("sweep")
    harm(segments(store)[0])
    assert "kept in" in cli("rebuild", status=1).stderr
    assert steps(store) == [4, 5, 6]
    assert store.ingest("sweep").new_rows == 3
    assert store.sql("SELECT attempt, position, step FROM trials ORDER BY step").fetchall() == [
        (1, step - 1, step) for step in range(1, 7)
    ]


def test_ingesting_again_fills_a_hole_that_no_table_remembers(store):
    for first in (1, 4):
        add_rows(first, first + 2)
        store.ingest("sweep")
    store.close()
    segments(store)[0].unlink()
    shutil.rmtree(store.path / "tables")
    assert steps(store) == [4, 5, 6]
    assert store.ingest("sweep").new_rows == 3
    assert store.sql("SELECT attempt, step FROM trials ORDER BY position").fetchall() == [(1, n) for n in range(1, 7)]


@pytest.mark.slow
def test_verify_brings_back_the_rows_of_a_restored_segment(store):
    add_rows(1, 3)
    store.ingest("sweep")
    (segment,) = segments(store)
    backup = segment.read_bytes()
    flip_a_byte(segment)
    shutil.rmtree(store.path / "tables")
    assert "the log is damaged" in cli("sql", "from trials").stderr
    segment.write_bytes(backup)
    cli("verify")
    assert steps(store) == [1, 2, 3]
