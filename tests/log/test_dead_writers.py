"""Killed writers and failed writes stop costing readers, and a writer that was only suspended loses nothing."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys
import time

import pytest
from helpers import cli

from trajstore import Store
from trajstore.errors import StorageError
from trajstore.events import RunConfigured
from trajstore.log import clock, frames, packs, silence
from trajstore.log.disk import Disk
from trajstore.log.finder import FrameFinder
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.verify import verify_log
from trajstore.log.writer import LogWriter

TRUSTED_S, DEAD_S = 0.2, 0.3
# Appends 1 and 2, and sends itself a signal before the line of the writer's code whose turn is given.
WRITER = """
import os, sys
from pathlib import Path
from trajstore.events import RunConfigured
from trajstore.log.disk import Disk
from trajstore.log.writer import LogWriter

left = int(sys.argv[3])

def trace(frame, event, argument):
    global left
    if frame.f_code.co_filename.endswith(("log/writer.py", "log/silence.py")):
        left -= event == "line"
        if left == 0 and event == "line":
            os.kill(os.getpid(), int(sys.argv[2]))
        return trace

writer = LogWriter(Path(sys.argv[1]), Disk())
sys.settrace(trace)
for number in (1, 2):
    writer.append([RunConfigured(time_ns=number, run_id="r")])
writer.close()
"""


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path / ".trajstore")
    layout.prepare(Disk())
    return layout


@pytest.fixture
def later(monkeypatch):
    """Moves the stopwatch of writers and readers on by so many seconds."""
    now = [0]
    monkeypatch.setattr(silence, "stopwatch", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds * 10**9)


@pytest.fixture
def all_dead(monkeypatch):
    """Compaction takes every unfinished segment at once, as if the clocks were wrong."""
    monkeypatch.setattr(silence, "STAMPED_NS", -(10**9))


def append(writer, number):
    writer.append([RunConfigured(time_ns=number, run_id="r")])


def left_open(layout, number, disk=None):
    writer = LogWriter(layout.log, disk or Disk())
    append(writer, number)
    return writer


def news(reader, **how):
    return sorted(event.time_ns for frame in reader.frames(**how) for event in frame.events())


def logged(layout):
    assert verify_log(layout.log, Position()).problems == []
    return news(LogReader(layout.log, Position()))


def segments_opened(look):
    opened, real = [], os.open
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", lambda path, *rest: opened.append(str(path)) or real(path, *rest))
        assert not look()
    return sum(path.endswith(".seg") for path in opened)


def polled(reader, **how):
    """The number of segments that a look for news opens."""
    return segments_opened(lambda: news(reader, **how))


def settled(look):
    """What several looks find, which are far enough apart for the folders' times to show any further change."""
    found = []
    for _ in range(4):
        found += look() or []
        time.sleep(1.2 * clock.tick_ns(1) / 1e9)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("dead", [False, True])
def test_a_writer_that_is_stopped_at_any_line_loses_nothing(tmp_path, monkeypatch, dead):
    """Meanwhile a reader stops polling its segment. If that counts as dead, every other log is compacted too."""
    monkeypatch.setattr(silence, "TRUSTED_NS" if dead else "PAUSE_NS", int(TRUSTED_S * 1e9))
    for name in ("WATCHED_NS", "STAMPED_NS") if dead else ("QUIET_NS",):
        monkeypatch.setattr(silence, name, int(DEAD_S * 1e9))
    script = compile(WRITER, "writer", "exec")
    stopped, taken = [], 0
    try:
        for turn in range(2, 1000):
            layout = Layout(tmp_path / str(turn))
            layout.prepare(Disk())
            if not (pid := os.fork()):
                try:
                    sys.argv = ["", layout.log, signal.SIGSTOP, turn // 2]
                    exec(script, {})
                    os._exit(0)
                finally:
                    os._exit(1)
            if not os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
                break
            reader = LogReader(layout.log, Position())
            stopped.append((pid, dead and turn % 2, layout, reader, news(reader) + news(reader)))
        assert len(stopped) > 100
        time.sleep(DEAD_S + 0.05)
        settled(lambda: [seen.extend(news(reader, skip_quiet=True)) for *_, reader, seen in stopped])
        while stopped:
            pid, compacted, layout, reader, seen = stopped[-1]
            assert polled(reader, skip_quiet=not dead) == 0
            if compacted:
                taken += packs.compact(layout, Disk()).dead
            os.kill(pid, signal.SIGCONT)
            status = os.waitpid(stopped.pop()[0], 0)[1]
            assert (status, seen + news(reader, skip_quiet=True), logged(layout)) == (0, [1, 2], [1, 2])
            assert verify_log(layout.log, reader.position).problems == []
    finally:
        for pid, *_ in stopped:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    assert taken > 30 or not dead


def test_compact_packs_what_killed_writers_left(layout, monkeypatch):
    for turn in range(10, 90, 10):
        subprocess.run([sys.executable, "-c", WRITER, layout.log, str(int(signal.SIGKILL)), str(turn)])
    with open(max(layout.log.iterdir(), key=os.path.getsize), "ab") as torn:
        torn.write(frames.MAGIC)
    before = logged(layout)
    unfinished = packs.compact(layout, Disk()).unfinished
    assert unfinished > 4
    monkeypatch.setattr(silence, "STAMPED_NS", 0)
    done = packs.compact(layout, Disk())
    assert (done.dead, done.unfinished, len(os.listdir(layout.log))) == (unfinished, 0, 1)
    assert logged(layout) == before != []


def test_the_command_counts_dead_writers(layout):
    left_open(layout, 1)
    assert cli("compact").stdout == "packed 0 segments into 0 files; left 1 unfinished segment\n"
    script = "import runpy, trajstore.log.silence as s; s.STAMPED_NS = 0; runpy.run_module('trajstore', {}, '__main__')"
    done = subprocess.run([sys.executable, "-c", script, "compact"], capture_output=True, text=True, check=True)
    assert done.stdout == "packed 1 segment, 1 of them left by dead writers, into 1 file\n"


def test_a_reader_stops_polling_after_three_minutes_of_silence(layout, later):
    live, _ = left_open(layout, 0), left_open(layout, 1)
    reader = LogReader(layout.log, Position())
    assert news(reader) == [0, 1]
    for minute in range(2, 5):
        assert polled(reader) == 2
        later(60)
        append(live, minute)
        assert news(reader) == [minute]
    assert polled(reader) == 1
    assert len(os.listdir(layout.log)) == 2


def test_a_miss_skips_quiet_segments_and_finds_what_their_writers_append_next(later):
    with Store() as store, Store() as other, Store() as idle:
        run, theirs, _ = (each.trajectory(name, "s") for each, name in ((store, "a"), (other, "b"), (idle, "c")))
        for x in range(2):
            settled(miss := lambda x=x: run.find({"x": x}))
            later(2)
            settled(miss)
            assert segments_opened(miss) == 0
            listed = os.stat(store.path / "log").st_mtime_ns
            theirs.append(action={"x": x}, reward=x, observation=[])
            assert (miss().reward, os.stat(store.path / "log").st_mtime_ns) == (x, listed)


def test_a_busy_writer_wakes_nobody(layout, later):
    live, _ = left_open(layout, 0), left_open(layout, 0)
    reader = LogReader(layout.log, Position())
    for number in range(1, 8):
        later(0.5)
        append(live, number)
        assert news(reader, skip_quiet=True)[-1] == number
    settled(lambda: news(reader, skip_quiet=True))
    later(0.5)
    append(live, 8)
    assert (news(reader, skip_quiet=True), polled(reader, skip_quiet=True)) == ([8], 1)


@pytest.mark.parametrize("trouble", ["no folder", "no permission", "stopwatch stood still"])
def test_a_quiet_writer_is_found_whatever_hinders_its_wakeup(layout, later, monkeypatch, trouble):
    class Refusing(Disk):
        def touch(self, path):
            if trouble == "no permission" and path.name == silence.WAKEUPS:
                raise PermissionError
            super().touch(path)

    writer, reader = left_open(layout, 1, Refusing()), LogReader(layout.log, Position())
    assert settled(lambda: news(reader, skip_quiet=True)) == [1]
    later(2)
    settled(lambda: news(reader, skip_quiet=True))
    assert polled(reader, skip_quiet=True) == 0
    if trouble == "no folder":
        (layout.root / silence.WAKEUPS).rmdir()
    elif trouble == "stopwatch stood still":
        later(-2)
        monkeypatch.setattr(silence, "PAUSE_NS", 100_000_000)
    append(writer, 2)
    assert news(reader, skip_quiet=True) == [2]


def test_an_append_that_is_interrupted_before_its_wakeup_keeps_its_step_number(later, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with Store() as store:
        run = store.trajectory("a")
        for _ in range(2):
            settled(lambda: run.find({"x": 1}))
            later(2)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Disk, "touch", interrupt)
            run.append(action={"x": 1}, reward=1, observation=[])
        assert run.append(action={"x": 2}, reward=2, observation=[]).step == 2


def test_a_new_reader_goes_by_the_timestamps(layout, monkeypatch):
    monkeypatch.setattr(silence, "STAMPED_NS", 50_000_000)
    left_open(layout, 1)
    time.sleep(0.1)
    left_open(layout, 2)
    reader = LogReader(layout.log, Position())
    assert news(reader) + news(reader) == [1, 2]
    assert polled(reader) == 1


def test_a_host_whose_clock_is_ahead_takes_nobody_for_dead(layout, monkeypatch):
    left_open(layout, 1)
    tomorrow = time.time_ns() + 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
    reader = LogReader(layout.log, Position())
    assert news(reader) + news(reader) == [1]
    assert polled(reader) == 1
    assert packs.compact(layout, Disk()) == packs.Compacted(unfinished=1)


def test_a_writer_whose_stopwatch_stood_still_goes_by_the_timestamps(layout, later, monkeypatch):
    monkeypatch.setattr(silence, "TRUSTED_NS", int(TRUSTED_S * 1e9))
    writer = left_open(layout, 1)
    time.sleep(DEAD_S)
    append(writer, 2)
    min(layout.log.iterdir()).unlink()
    assert news(LogReader(layout.log, Position())) == [2]


def test_an_idle_writer_finishes_its_segment_and_keeps_its_id(layout, later):
    writer = left_open(layout, 1)
    later(120)
    append(writer, 2)
    reader = LogReader(layout.log, Position())
    assert len({frame.header.writer for frame in reader.frames() if frame.events()}) == 1
    assert (polled(reader), logged(layout)) == (1, [1, 2])


def test_a_segment_of_an_earlier_release_is_always_polled_and_never_taken(layout, later, all_dead):
    with open(layout.log / f"{0:014d}-{bytes(16).hex()}.seg", "wb", buffering=0) as segment:
        reader = LogReader(layout.log, Position())
        for number in range(3):
            assert packs.compact(layout, Disk()) == packs.Compacted(unfinished=1)
            assert news(reader) == []
            later(86400)
            assert settled(lambda: news(reader, skip_quiet=True)) == []
            segment.write(frames.encode([RunConfigured(time_ns=number, run_id="r")], bytes(16), number))
            assert news(reader, skip_quiet=True) == [number]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("turn", range(4))
def test_a_writer_may_come_back_in_the_middle_of_a_compaction(layout, all_dead, turn, killed):
    writer, operations = left_open(layout, 1), []

    class Overtaken(Disk):
        def step(self, operation, path, *rest):
            if operation == "rename" or path.suffix == ".seg":
                operations.append(operation)
                if len(operations) == turn + 1:
                    append(writer, 2)
                elif killed and len(operations) > turn:
                    raise KeyboardInterrupt
            getattr(Disk, operation)(self, path, *rest)

        def rename(self, *paths):
            self.step("rename", *paths)

        def remove(self, path):
            self.step("remove", path)

    with contextlib.suppress(KeyboardInterrupt):
        packs.compact(layout, Overtaken())
    if len(operations) <= turn:
        append(writer, 2)
    assert logged(layout) == [1, 2]
    packs.compact(layout, Disk())
    assert (logged(layout), len(os.listdir(layout.log))) == ([1, 2], 1)


def test_a_large_segment_is_packed_only_if_it_is_unfinished(layout, all_dead, monkeypatch):
    monkeypatch.setattr(packs, "SMALL_BYTES", 1)
    left_open(layout, 1).close()
    left_open(layout, 2)
    assert packs.compact(layout, Disk()) == packs.Compacted(packed=1, packs=1, dead=1)
    assert packs.compact(layout, Disk()) == packs.Compacted()
    assert logged(layout) == [1, 2]


def test_a_stale_file_handle_is_answered_with_a_new_segment(layout):
    class Stale(Disk):
        failures = 0

        def sync(self, fd):
            if self.failures:
                self.failures -= 1
                raise OSError(errno.ESTALE, "Stale file handle")

    disk = Stale()
    writer = left_open(layout, 1, disk)
    disk.failures = 1
    append(writer, 2)
    assert logged(layout) == [1, 2]
    disk.failures = 100
    with pytest.raises(StorageError, match="lost their file"):
        append(writer, 3)


def test_a_frame_is_found_when_another_host_compacts_its_segment_during_the_search(layout, monkeypatch):
    left_open(layout, 1).close()
    left_open(layout, 2).close()
    frame = next(LogReader(layout.log, Position()).frames())

    def stale(*_):
        monkeypatch.setattr(os, "pread", pread)
        packs.compact(layout, Disk())
        raise OSError(errno.ESTALE, "Stale file handle")

    pread = os.pread
    monkeypatch.setattr(os, "pread", stale)
    assert FrameFinder(layout.log).find(f"{frame.header.writer.hex()}:0").events() == frame.events()


@pytest.mark.parametrize("room", [0, 30])
def test_a_full_disk_leaves_no_pile_of_segments(layout, room):
    writer = left_open(layout, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for _ in range(50):
            with pytest.raises(StorageError, match="File too large"):
                append(writer, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(os.listdir(layout.log)) == 1
    append(writer, 3)
    assert logged(layout) == [1, 3]
