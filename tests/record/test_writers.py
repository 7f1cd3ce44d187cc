"""Processes, threads and forked children record into one store, and `runs` says what became of them."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from helpers import cli, column

from trajstore import Store
from trajstore.engine import Engine
from trajstore.log import presence
from trajstore.log.disk import Disk
from trajstore.ui import activity

# Acknowledges each trial on stdout. After the first it waits for stdin to close. Every third writer never ends.
WRITER = """
import itertools, os, sys
from trajstore import Store
me = int(sys.argv[1])
with Store() as store:
    run = store.trajectory(f"run-{me % 8}", scope="s")
    for number in itertools.count() if me % 3 == 0 else range(20):
        run.append(action={"writer": me, "number": number}, reward=1.0, observation=[])
        os.write(1, b"%d\\n" % number)
        if number == 0:
            sys.stdin.read()
"""
PRELUDE = """
import multiprocessing, os, sys, threading
from trajstore import Store
store = Store()
run = store.trajectory("shared", scope="s")
run.append(action={"by": "parent"}, reward=1.0, observation=[])

def count():
    return store.sql("SELECT count(*) FROM trials").fetchall()[0][0]

def work(number=0):
    assert run.find({"by": "parent"}) is not None
    run.append(action={"by": number}, reward=2.0, observation=[])
    assert count() > 1

def wait(pid):
    assert os.waitpid(pid, 0)[1] == 0
"""


@contextmanager
def python(script, *arguments):
    """A process in a group of its own, so that neither it nor a hung child outlives the test."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_script(body):
    with python(PRELUDE + body) as process:
        assert process.wait(60) == 0


def authors(store):
    return sorted(column(store, "SELECT action->>'by' FROM trials"))


@pytest.mark.slow
def test_32_writers_of_which_a_third_are_killed_lose_and_double_nothing():
    acknowledged, in_flight = set(), set()
    with ExitStack() as stack:
        writers = [stack.enter_context(python(WRITER, me)) for me in range(32)]
        for writer in writers:
            assert writer.stdout.readline() == b"0\n"
        for writer in writers:
            writer.stdin.close()
        for me, writer in enumerate(writers):
            lines = [writer.stdout.readline() for _ in range(me % 19)]
            if me % 3 == 0:
                writer.kill()
            numbers = [0, *map(int, lines + writer.stdout.readlines())]
            assert writer.wait(60) == (0 if me % 3 else -signal.SIGKILL)
            acknowledged |= {(me, number) for number in numbers}
            in_flight |= set() if me % 3 else {(me, numbers[-1] + 1)}
    with Store() as store:
        stored = Counter(store.sql("SELECT action.writer::INT, action.number::INT FROM trials").fetchall())
    assert set(stored.values()) == {1}
    assert acknowledged <= set(stored) <= acknowledged | in_flight
    assert cli("verify").stdout.startswith("ok")


def test_threads_share_one_store_and_one_run(store):
    def work(me):
        run = store.trajectory("shared", scope="s")
        for number in range(25):
            assert run.find({"x": [me, number]}) is None
            run.append(action={"x": [me, number]}, reward=float(me), observation=[])
            assert run.find({"x": [me, number]}).reward == me
        return column(store, "SELECT count(*) FROM trials WHERE reward = ?", [me])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[25]] * 8
    assert column(store, "SELECT step FROM trials ORDER BY position") == list(range(1, 201))


def test_processes_that_create_a_store_at_once_agree_on_its_id(tmp_path):
    class Overtaken(Disk):
        def create(self, path):
            first.append(Engine(tmp_path / "new").layout.store_id())
            return super().create(path)

    first = []
    assert [Engine(tmp_path / "new", Overtaken()).layout.store_id()] == first


def test_children_forked_after_a_query_record_query_and_exit(store):
    run_script("""
count()
if (pid := os.fork()) == 0:
    work("fork")
    sys.exit()
wait(pid)
child = multiprocessing.get_context("fork").Process(target=work, args=["multiprocessing"])
child.start()
child.join()
assert child.exitcode == 0
work("parent again")
""")
    assert authors(store) == ["fork", "multiprocessing", "parent", "parent again"]
    assert column(store, "SELECT state FROM writers") == ["finished"] * 3


@pytest.mark.parametrize(
    ("operation", "call", "expected"),
    [
        ("Disk.sync", "run.append(action={'by': 'thread'}, reward=3.0, observation=[])", ["child", "parent", "thread"]),
        ("Draft.finish", "count()", ["child", "parent"]),
    ],
    ids=["appending", "publishing"],
)
def test_a_child_forked_while_another_thread_holds_locks_harms_neither(store, operation, call, expected):
    run_script(f"""
from trajstore.log.disk import Disk
from trajstore.projection.draft import Draft
inside, go_on, real, done = threading.Event(), threading.Event(), {operation}, []

def held(*arguments):
    {operation} = real
    inside.set()
    go_on.wait()
    return real(*arguments)

{operation} = held
thread = threading.Thread(target=lambda: done.append({call}))
thread.start()
inside.wait()
if (pid := os.fork()) == 0:
    work("child")
    sys.exit()
go_on.set()
thread.join()
wait(pid)
assert done
""")
    assert authors(store) == expected


def test_a_child_that_exits_leaves_its_parents_private_tables_alone(store):
    run_script("""
from trajstore.projection import lock, projection
projection._READER_WAIT_S = 0
with lock.locked(store.path / "projector.lock", 0):
    connection = store.connect()
    if (pid := os.fork()) == 0:
        sys.exit()
    wait(pid)
    assert connection.sql("SELECT count(*) FROM trials").fetchall() == [(1,)]
    assert not list(store.path.glob("tables/versions/*"))
""")
    assert authors(store) == ["parent"]


def test_runs_tells_running_finished_and_dead_writers_apart():
    with python(WRITER, 1) as finished, python(WRITER, 2) as running, python(WRITER, 3) as killed:
        for writer in (finished, running, killed):
            writer.stdout.readline()
        finished.stdin.close()
        killed.kill()
        assert [finished.wait(60), killed.wait(60)] == [0, -signal.SIGKILL]
        runs = json.loads(cli("runs", "--format", "json").stdout)
    assert {run["run"]: run["state"] for run in runs} == {
        "run-1": "finished",
        "run-2": "running",
        "run-3": "presumed dead",
    }


def test_a_writer_on_a_clone_of_this_machine_is_not_taken_for_a_dead_local_one(store):
    """The two share a boot id, and the writer's PID is unused here."""
    run_script("""
os.uname = lambda own=os.uname(): os.uname_result((own.sysname, "clone", *own[2:]))
if (pid := os.fork()) == 0:
    store.trajectory("far").append(action={}, reward=1.0, observation=[])
    os._exit(0)
wait(pid)
""")
    runs = json.loads(cli("runs", "--format", "json").stdout)
    assert {run["run"]: run["state"] for run in runs} == {"shared": "finished", "far": "running"}
    with closing(Engine(store.path)) as engine:
        assert [writer["host"] for writer in activity.writers(engine)] == ["clone"]


def test_a_silent_writer_is_presumed_dead_until_its_next_heartbeat(store, monkeypatch):
    monkeypatch.setattr(presence, "HEARTBEAT_S", 0.2)
    monkeypatch.setattr(presence, "MISSED_BEATS", -1)
    store.trajectory("quiet")
    with closing(Engine(store.path)) as observer:
        assert observer.rows("SELECT state FROM writers") == [("presumed dead",)]
        monkeypatch.setattr(presence, "MISSED_BEATS", 10_000)
        deadline = time.monotonic() + 60
        while observer.rows("SELECT state FROM writers") != [("running",)]:
            assert time.monotonic() < deadline
        store.close()
        assert observer.rows("SELECT state FROM writers") == [("finished",)]
