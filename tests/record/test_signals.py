"""A signal handler may use the store, or raise, wherever the signal lands."""

import contextlib
import faulthandler
import itertools
import linecache
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import column

import trajstore
from trajstore import TrajstoreError
from trajstore.log import disk, step_buffer
from trajstore.log.position import Position
from trajstore.log.verify import verify_log

PACKAGE = Path(trajstore.__file__).parent
WRITING = tuple(str(PACKAGE / part) for part in ("log", "record", "engine.py", "store.py"))
READING = tuple(
    str(PACKAGE / part)
    for part in ("query/database.py", "query/session.py", "query/cache/follower.py", "projection/projection.py")
)


@pytest.fixture(autouse=True)
def _guarded(monkeypatch):
    """A deadlock ends the tests with a traceback. Syncs are left out, since there would be tens of thousands."""
    monkeypatch.setattr(disk, "_flush", lambda fd, sync: None)
    earlier = signal.getsignal(signal.SIGTERM)
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGTERM, earlier)


def at_each_line(work, handler, files=WRITING, prepare=lambda: None):
    """Do the work again and again, each time with a signal before a line that has not had one. Count the signals."""
    signal.signal(signal.SIGTERM, lambda *_: handler())
    tried, is_sent = set(), True

    def trace(frame, event, argument):
        nonlocal is_sent
        place = frame.f_code.co_filename, frame.f_lineno
        if is_sent or not place[0].startswith(files):
            return None
        # Python never raises between a block and the release of its lock, or before the first line of `finally`.
        lines = [linecache.getline(place[0], place[1] - back).strip() for back in (0, 1)]
        is_possible = not lines[0].startswith(("with ", "try:")) and lines[1] != "finally:"
        if event == "line" and place not in tried and (is_possible or handler is not interrupt):
            tried.add(place)
            is_sent = True
            signal.raise_signal(signal.SIGTERM)
        return trace

    while is_sent:
        prepare()
        is_sent = False
        sys.settrace(trace)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                work()
        finally:
            sys.settrace(None)
    return len(tried)


def interrupt():
    raise KeyboardInterrupt


class Job:
    """Records one of everything, and notes what the store has acknowledged."""

    def __init__(self, store):
        self.store, self.numbers, self.acknowledged = store, itertools.count(), set()
        self.run, self.rollouts = store.trajectory("trials", "s"), store.rollouts("chats")
        self.episode = store.episode("episodes", 0)
        store.log("curve", {"x": next(self.numbers)})
        self.acknowledged.add(0)

    def record(self):
        for write in (
            lambda x: self.run.append(action={"x": x}, reward=x, observation=[]),
            lambda x: self.episode.step(action=0, reward=x),
            lambda x: self.store.log("curve", {"x": x}),
            lambda x: self.rollouts.add([{"role": "user", "content": "Hi"}], reward=x),
        ):
            write(x := next(self.numbers))
            self.acknowledged.add(x)

    def work(self):
        self.record()
        self.store.flush()
        self.record()
        self.store.close()

    def check(self):
        store = self.store
        for view, first in (("trials", 1), ("steps", 1), ("curves", 0)):
            steps = column(store, f"SELECT step FROM {view} ORDER BY {'step' if view == 'curves' else 'position'}")
            assert steps == list(range(first, first + len(steps))), view
        assert [entry.step for entry in self.run] == column(store, "SELECT step FROM trials ORDER BY position")
        rewards = " UNION ALL ".join(f"SELECT reward FROM {view}" for view in ("trials", "steps", "rollouts"))
        stored = Counter(column(store, f"{rewards} UNION ALL SELECT value FROM curves"))
        assert set(stored.values()) == {1}
        assert self.acknowledged <= set(stored)
        assert verify_log(store.path / "log", Position()).problems == []
        return stored


def test_a_handler_may_record_flush_and_close_at_any_line(store):
    job = Job(store)

    def handler():
        job.record()
        store.close()
        assert store._engine.steps._items == []

    assert at_each_line(job.work, handler) > 300
    assert set(job.check()) == job.acknowledged


def test_ctrl_c_at_any_line_repeats_and_skips_no_step_number(store):
    job = Job(store)
    assert at_each_line(job.work, interrupt) > 300
    job.check()


@pytest.mark.slow
def test_an_interrupted_step_can_be_appended_again_only_if_it_was_not_stored(store):
    run, steps = store.trajectory("trials"), []

    def append():
        run.append(step=steps[-1], action={}, reward=1.0, observation=[])

    def again():
        if steps:
            with contextlib.suppress(ValueError):
                append()
        steps.append(len(steps) + 1)

    at_each_line(append, interrupt, prepare=again)
    assert column(store, "SELECT step FROM trials ORDER BY position") == steps


def test_a_handler_that_appends_doubles_no_row_of_the_mirror(store):
    run = store.trajectory("mirrored", iteration_dir="out")

    def append():
        run.append(action={}, reward=1.0, observation=[])

    at_each_line(append, append, (str(PACKAGE / "record/run.py"), str(PACKAGE / "ingest")))
    assert [int(line.split(",")[0]) for line in run.output_path.read_text().split()[1:]] == [*range(1, len(run) + 1)]


@pytest.mark.slow
def test_a_handler_does_not_wait_for_threads_that_wait_for_the_interrupted_write(store, monkeypatch):
    job, real, done = Job(store), disk.Disk.sync, []
    calls = (store.flush, job.record, lambda: store.sql("FROM trials"), lambda: job.run.find({}))
    threads = [threading.Thread(target=call) for call in calls[:1] + calls[2:]]
    threads.append(threading.Thread(target=lambda: job.run.append(action={}, reward=-1, observation=[])))

    def signalled(self, fd):
        monkeypatch.setattr(disk.Disk, "sync", real)
        for thread in threads:
            thread.start()
            thread.join(0.02)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(step_buffer, "FLUSH_EVERY_S", 0.01)
    signal.signal(signal.SIGTERM, lambda *_: done.extend(call() for call in (*calls, store.close)))
    job.episode.step(action=0, reward=-2)
    with store._engine.writer.lock:  # So that the timer's thread is not the one that is signalled.
        monkeypatch.setattr(disk.Disk, "sync", signalled)
        job.record()
    for thread in threads:
        thread.join()
    assert len(done) == 5
    assert set(job.check()) == job.acknowledged | {-1, -2}


@pytest.mark.slow
@pytest.mark.parametrize("raises", [False, True])
def test_queries_and_lookups_survive_a_signal_at_any_line(store, monkeypatch, raises):
    monkeypatch.setattr("trajstore.query.cache.follower._SMALL_LOG_BYTES", -1)
    run = store.trajectory("trials", "s")
    run.append(action={"x": 1}, reward=1.0, observation=[])
    store.sql("FROM trials")

    def read():
        assert run.find({"x": 1}).step == 1
        assert run.find({"x": 2}) is None
        assert column(store, "SELECT count(*) FROM trials") == [1]

    def work():
        read()
        store.close()

    def handler():
        read()
        store.close()

    assert at_each_line(work, interrupt if raises else handler, READING) > 50
    read()


@pytest.mark.slow
def test_a_handler_may_query_and_exit_while_duckdb_runs_a_query(store):
    store.trajectory("trials").append(action={}, reward=1.0, observation=[])
    store.sql("SET threads = 1")  # DuckDB would wait for its other threads to end their part of this endless query.
    seen = []

    def handler(*_):
        seen.extend(column(store, "SELECT count(*) FROM trials"))
        store.close()
        sys.exit()

    signal.signal(signal.SIGTERM, handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
    with pytest.raises(KeyboardInterrupt):
        store.sql("SELECT count(*) FROM range(100000000000000) WHERE hash(range) = 1").fetchall()
    assert seen == column(store, "SELECT count(*) FROM trials") == [1]


FIRST_QUERY = """
import signal, sys
from trajstore import Store
store, counts = Store(), []
store.trajectory("run").append(action={}, reward=1.0, observation=[])

def count(*_):
    counts.append(store.sql("SELECT count(*) FROM trials").fetchall())

def signal_in_import(event, arguments):
    if event == "import" and arguments[0] in imports:
        imports.remove(arguments[0])
        signal.raise_signal(number)

signal.signal(signal.SIGTERM, count)
imports, number = {sys.argv[1]}, signal.SIGTERM
sys.addaudithook(signal_in_import)
count()
assert counts == [[(1,)]] * 2 and signal.getsignal(number) is count
"""


@pytest.mark.slow
@pytest.mark.parametrize("module", ["_duckdb", "pyarrow.lib"])
def test_a_handler_may_query_while_the_first_query_imports_its_libraries(module):
    subprocess.run([sys.executable, "-c", FIRST_QUERY, module], check=True, timeout=120)


PREEMPTED = """
import os, signal, sys
from trajstore import Store
from trajstore.log import step_buffer
step_buffer.FLUSH_EVERY_S = 1000
{}
store = Store()
store.flush_on_signal()
store.log("run", {{"loss": 0.5}}, step=0)
signal.raise_signal(signal.SIGTERM)
os._exit(5)
"""


def test_flush_on_signal_keeps_the_steps_and_then_does_what_the_signal_did(store):
    earlier = ("", "signal.signal(15, lambda *_: os._exit(4))", "signal.signal(15, signal.SIG_IGN)")
    jobs = [subprocess.Popen([sys.executable, "-c", PREEMPTED.format(line)]) for line in earlier]
    assert [job.wait(60) for job in jobs] == [-signal.SIGTERM, 4, 5]
    assert column(store, "SELECT value FROM curves") == [0.5] * 3


def test_flush_on_signal_refuses_what_python_cannot_do(store):
    for number in (signal.SIGKILL, "SIGTERM", 999):
        with pytest.raises(TrajstoreError, match="a signal that can be handled"):
            store.flush_on_signal(number)
    with ThreadPoolExecutor(1) as pool, pytest.raises(TrajstoreError, match="main thread"):
        pool.submit(store.flush_on_signal).result()
