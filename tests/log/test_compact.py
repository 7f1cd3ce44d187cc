"""Compaction changes which files hold the log, and nothing that a writer or reader can see."""

import errno
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from helpers import cli, column, snapshot

from trajstore import Store
from trajstore.events import RunConfigured
from trajstore.log import packs
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.verify import verify_log
from trajstore.log.writer import LogWriter

DYING_COMPACTION = """
import os, signal, sys
from pathlib import Path
from trajstore.log import packs
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout

def dying(self, *arguments):
    getattr(Disk, sys.argv[1])(self, *arguments)
    os.kill(os.getpid(), signal.SIGKILL)

packs.compact(Layout(Path(".trajstore")), type("DyingDisk", (Disk,), {sys.argv[1]: dying})())
"""
BRIEF_WRITERS = """
import sys
from trajstore import Store
store = Store()
run = store.trajectory(sys.argv[1], scope="s")
for number in range(60):
    run.append(action={sys.argv[1]: number}, reward=1.0, observation=[])
    print(number, flush=True)
    store.close()
"""
COMPACTIONS = """
from pathlib import Path
from trajstore.log import disk, layout, packs
while not Path("stop").exists():
    print(packs.compact(layout.Layout(Path(".trajstore")), disk.Disk()).packed, flush=True)
"""


@pytest.fixture
def layout(store):
    return Layout(store.path)


def finished_writers(layout, count):
    writer = LogWriter(layout.log, Disk())
    for number in range(count):
        writer.append([RunConfigured(time_ns=number, run_id="r")])
        writer.close()


def logged(reader):
    return sorted(event.time_ns for frame in reader.frames() for event in frame.events())


def test_finished_segments_become_one_file_and_an_open_one_goes_on(store, layout):
    for number in range(5):
        with Store() as other:
            other.trajectory("done", scope="s").append(action={"x": number}, reward=1.0, observation=[])
    run = store.trajectory("open", scope="s")
    before = snapshot(store)
    assert cli("compact").stdout == "packed 5 segments into 1 file; left 1 unfinished segment\n"
    assert len(os.listdir(layout.log)) == 2
    assert snapshot(store) == before
    run.append(action={"x": 5}, reward=1.0, observation=[])
    assert cli("rebuild").stdout == "rebuilt 2 runs with 6 trials\n"


def test_live_writers_and_readers_lose_nothing_to_two_compactions(store, layout, tmp_path):
    def start(script, *arguments, stdout=subprocess.PIPE):
        return subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=stdout)

    run = store.trajectory("reader", scope="s")
    with open("packed", "a") as packed:
        compactions = [start(COMPACTIONS, stdout=packed) for _ in range(2)]
    try:
        with start(BRIEF_WRITERS, "a") as a, start(BRIEF_WRITERS, "b") as b:
            for number, _ in enumerate(zip(a.stdout, b.stdout, strict=True)):
                assert run.find({"a": number})
                assert run.find({"b": number})
                if number % 20 == 0:
                    assert column(store, "SELECT count(*) FROM internal.recordings")[0] >= 2 * number + 2
    finally:
        (tmp_path / "stop").touch()
        statuses = [compaction.wait(60) for compaction in compactions]
    assert statuses == [0, 0]
    assert sum(map(int, (tmp_path / "packed").read_text().split())) > 0
    assert Counter(column(store, "SELECT run FROM trials")) == {"a": 60, "b": 60}
    assert verify_log(layout.log, store._engine.projection.position()).problems == []


@pytest.mark.parametrize("operation", ["write", "rename", "remove"])
def test_a_killed_compaction_loses_nothing_and_the_next_finishes_it(layout, operation):
    finished_writers(layout, 5)
    assert subprocess.run([sys.executable, "-c", DYING_COMPACTION, operation]).returncode == -signal.SIGKILL
    assert logged(LogReader(layout.log, Position())) == list(range(5))
    for draft in layout.log.glob("*.draft"):
        os.utime(draft, (0, 0))
    packs.compact(layout, Disk())
    assert len(os.listdir(layout.log)) == 1
    assert logged(LogReader(layout.log, Position())) == list(range(5))


def test_a_damaged_segment_is_named_and_kept(layout):
    finished_writers(layout, 3)
    segment = min(layout.log.iterdir())
    damaged = segment.read_bytes().replace(b"run_id", b"run_ID")
    segment.write_bytes(damaged)
    done = cli("compact", status=1)
    assert done.stdout == "packed 2 segments into 1 file\n"
    assert segment.name in done.stderr
    assert segment.read_bytes() == damaged


def test_a_listing_that_a_compaction_overtakes_misses_nothing(layout, monkeypatch):
    def overtaken(folder):
        """Only the entries that are there from a listing's start to its end are sure to be in it."""
        monkeypatch.setattr(os, "listdir", real)
        before = real(folder)
        packs.compact(layout, Disk())
        return [name for name in real(folder) if name in before]

    finished_writers(layout, 3)
    os.utime(layout.log, (1, 1))
    real = os.listdir
    monkeypatch.setattr(os, "listdir", overtaken)
    assert logged(LogReader(layout.log, Position())) == [0, 1, 2]


def test_looking_for_news_opens_no_finished_segment(layout, monkeypatch):
    finished_writers(layout, 20)
    reader = LogReader(layout.log, Position())
    assert len(logged(reader)) == 20
    opened, real = set(), os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.add(os.path.normpath(path)) or real(path, *rest))
    assert logged(reader) == []
    assert opened == {str(layout.log)}


def test_a_reader_takes_a_stale_nfs_handle_for_a_compacted_segment(store, monkeypatch):
    """NFS gives that error when another host removes the segment between its opening and the question for its size."""
    store.trajectory("run").append(action={"x": 1}, reward=1.0, observation=[])
    (segment,) = (store.path / "log").glob("*.seg")
    real, failures = os.fstat, [OSError(errno.ESTALE, "Stale file handle")]

    def fstat(fd):
        if real(fd).st_ino == segment.stat().st_ino and failures:
            raise failures.pop()
        return real(fd)

    monkeypatch.setattr(os, "fstat", fstat)
    assert LogReader(store.path / "log", Position()).pending() == [segment.name]
    assert not failures
