"""Threads, forked children and other processes on one store."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import column

WORKER = """
import sys, trajstore
run = trajstore.Store().trajectory("worker", "s")
for line in sys.stdin:
    print(run.append(action={"x": int(line)}, reward=int(line), observation=[]).step, flush=True)
"""
# Python's own handlers run first in a child, and any of them may set off a collection.
COLLECTING_CHILD = """
import gc, os, signal
os.register_at_fork(after_in_child=lambda: (signal.alarm(20), gc.collect()))
from trajstore.projection import database
gc.disable()
garbage = [database.connect(threads=2)]
garbage.append(garbage)
del garbage
if not os.fork():
    os._exit(0)
print(os.wait()[1])
"""


def test_another_process_is_seen_at_once_and_a_kill_loses_nothing(store, state):
    run = store.trajectory("here", "s")
    with subprocess.Popen([sys.executable, "-c", WORKER], stdin=-1, stdout=-1, text=True) as worker:
        for x in (1, 2, 3):
            assert run.find({"x": x}) is None
            print(x, file=worker.stdin, flush=True)
            assert worker.stdout.readline() == f"{x}\n"
            assert run.find({"x": x}).reward == x
        worker.kill()
    assert store.trajectory("worker").next_step == 4


def test_threads_neither_lose_nor_double_a_step(store):
    def work(x):
        run = store.trajectory("a")
        run.append(action={"x": x}, reward=x, observation=[])
        return run.find({"x": x}).reward

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(80))) == list(range(80))
    assert column(store, "SELECT step FROM trials ORDER BY position") == list(range(1, 81))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.many_cases
def test_forked_children_share_the_cache_and_keep_every_trial(store, state):
    run = store.trajectory("a")
    run.append(action={"x": 0}, reward=0, observation=[])
    assert run.find({"x": 0}).step == 1

    def work(x):
        run.append(action={"x": x}, reward=x, observation=[])
        assert [run.find({"x": key}).reward for key in (0, x)] == [0, x]

    children = [multiprocessing.get_context("fork").Process(target=work, args=[x], daemon=True) for x in (1, 2)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]
    assert [hit.reward for hit in run.find_many([{"x": 1}, {"x": 2}])] == [1, 2]
    assert sorted(entry.reward for entry in store.trajectory("a")) == [0, 1, 2]


def test_a_forked_child_does_not_close_a_database_that_its_parent_had_dropped():
    assert subprocess.run([sys.executable, "-c", COLLECTING_CHILD], capture_output=True, text=True).stdout == "0\n"
