"""Env steps reach the log once, exactly, and on time, whatever happens to the process or the disk."""

import dataclasses
import enum
import errno
import math
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter

import numpy as np
import pydantic
import pytest
from helpers import column, slot_files

from trajstore import Store, TrajstoreError, values
from trajstore.errors import StorageError
from trajstore.events import StepsRecorded
from trajstore.log import step_buffer
from trajstore.log.disk import Disk
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.projection import steps as projecting
from trajstore.record.step_values import snapshot


def logged(path):
    """The steps on disk, seen without the flush that a query starts with."""
    events = [event for frame in LogReader(path / "log", Position()).frames() for event in frame.events()]
    return [step for event in events if isinstance(event, StepsRecorded) for step in event.decode()]


def positions(path):
    return [step.position for step in logged(path)]


def script(code, status=0):
    start = "import os, sys, trajstore\nstore = trajstore.Store('.trajstore')\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(step_buffer.StepBuffer, "_start_timer", lambda self: None)


class Failing(Disk):
    failing = None

    def write(self, fd, data):
        if self.failing == "write":
            super().write(fd, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        super().write(fd, data)

    def sync(self, fd):
        if self.failing == "sync":
            raise OSError(errno.EIO, "Input/output error")


@pytest.fixture
def disk(store, no_timer):
    store._engine.writer._disk = Failing()
    return store._engine.writer._disk


def test_an_episode_keeps_its_ends_its_seed_and_how_it_ended_even_after_a_kill(store):
    script(
        """
for seed, ending in enumerate([{"terminated": True}, {"truncated": True}, {"terminated": 1, "truncated": 1}, {}]):
    with store.episode("r", [0], seed=2**100 + seed, info={"lives": 3}) as episode:
        episode.step(action="a", reward=1, observation=[1])
        episode.step(action="b", reward=0.5, observation=[2], **ending)
store.flush()
os.kill(os.getpid(), 9)
""",
        status=-9,
    )
    query = "SELECT seed, terminated, truncated, finished, steps, total_reward FROM episodes ORDER BY position"
    endings = [(True, False, True), (False, True, True), (True, True, True), (False, False, False)]
    assert store.sql(query).fetchall() == [(2**100 + n, *ending, 2, 1.5) for n, ending in enumerate(endings)]
    episodes = list(store.read_episodes("FROM episodes ORDER BY position"))
    assert [episode.observations.tolist() for episode in episodes] == [[[0], [1], [2]]] * 4
    assert [episode.finished for episode in episodes] == [True, True, True, False]
    assert episodes[0].infos == [{"lives": 3}, {}, {}]


def test_steps_are_on_disk_at_flush_and_at_close_and_not_at_the_end_of_an_episode(store, no_timer):
    store.episode("r", 0).step(action=0, terminated=True)
    assert positions(store.path) == []
    store.flush()
    assert positions(store.path) == [-1, 0]
    store.episode("r", 0)
    store.close()
    assert positions(store.path) == [-1, 0, -1]


def test_steps_reach_the_disk_by_themselves_again_after_a_pause(store, monkeypatch):
    assert step_buffer.FLUSH_EVERY_S < 1
    monkeypatch.setattr(step_buffer, "FLUSH_EVERY_S", 0.01)
    episode, deadline = store.episode("r", 0), time.monotonic() + 60
    for count in (2, 3):
        episode.step(action=0)
        while (len(positions(store.path)) < count or episode._buffer._timer) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(positions(store.path)) == count


def test_exit_writes_the_steps_and_recording_loads_nothing_heavy(store):
    done = script("store.episode('r', 0).step(action=1)\nstore.flush()\nstore.episode('r', 0)\nprint(*sys.modules)")
    assert not {"duckdb", "pyarrow", "typer", "numpy"} & set(done.stdout.split())
    assert positions(store.path) == [-1, 0, -1]


def test_children_write_their_own_steps_and_not_those_of_the_parent(store):
    script("""
import multiprocessing
inherited = store.episode("r", "parent")
def work(name):
    try:
        inherited.step(action=1)
    except trajstore.TrajstoreError as error:
        assert "before a fork" in str(error)
        store.episode("r", name).step(action=1, observation=name)
child = multiprocessing.get_context("fork").Process(target=work, args=["process"])
child.start()
child.join()
if os.fork() == 0:
    sys.exit(work("fork"))
os.wait()
inherited.step(action=1, observation="parent")
""")
    seen = Counter(values.unpack(step.observation) for step in logged(store.path))
    assert seen == {"parent": 2, "process": 2, "fork": 2}


def test_threads_lose_and_double_nothing(store, monkeypatch):
    monkeypatch.setattr(step_buffer, "_MOST_BYTES", 50_000)
    monkeypatch.setattr("trajstore.projection.feed._BATCH_BYTES", 400_000)
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 3000)

    def work(thread):
        for _ in range(10):
            episode = store.episode("r", 0)
            for number in range(100):
                episode.step(action=thread, reward=number, terminated=number == 99)

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert store.sql("SELECT steps, total_reward, finished FROM episodes").fetchall() == [(100, 4950, True)] * 40
    assert len(slot_files(store.path, "steps")) == 2  # A slot's size is counted in steps.


def test_a_batch_written_again_after_failed_syncs_counts_once(store, disk):
    episode = store.episode("r", 0)
    episode.step(action=0, reward=1.0, observation=1)
    disk.failing = "sync"
    for _ in range(2):
        with pytest.raises(StorageError):
            store.flush()
    with Store(store.path) as other:
        assert column(other, "SELECT position FROM steps") == [0]
    disk.failing = None
    episode.step(action=1, reward=1.0, observation=2)
    assert store.sql("SELECT steps, total_reward FROM episodes").fetchall() == [(2, 2)]
    assert positions(store.path).count(0) == 3
    assert next(store.read_episodes("FROM episodes")).observations.tolist() == [0, 1, 2]


def test_a_full_disk_refuses_steps_and_close_says_what_is_at_stake(store, disk, monkeypatch):
    monkeypatch.setattr(step_buffer, "_MOST_BYTES", 2000)
    episode = store.episode("r", 0)
    disk.failing = "write"
    refused = 0
    for _ in range(50):
        try:
            episode.step(action=episode.steps)
        except StorageError:
            refused += 1
    assert episode.steps == 50 - refused < 15
    with pytest.raises(StorageError, match=f"{episode.steps + 1} env steps .* only in memory.*No space left"):
        store.close()
    disk.failing = None
    episode.step(action=episode.steps)
    store.close()
    assert sorted(positions(store.path)) == list(range(-1, episode.steps))


def test_steps_that_cannot_be_written_at_exit_are_reported():
    done = script("""
import resource
store.episode("r", 0).step(action=1)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
""")
    assert "2 env steps and first observations are only in memory" in done.stderr


@pytest.mark.parametrize("handler", ["interrupts", "flushes"])
def test_a_signal_in_the_middle_of_a_flush_loses_and_doubles_nothing(store, no_timer, monkeypatch, handler):
    compress = zlib.compress

    def signalled(*arguments):
        monkeypatch.setattr(zlib, "compress", compress)
        if handler == "interrupts":
            raise KeyboardInterrupt
        store.flush()
        return compress(*arguments)

    store.episode("r", 0).step(action=0)
    monkeypatch.setattr(zlib, "compress", signalled)
    if handler == "interrupts":
        with pytest.raises(KeyboardInterrupt):
            store.flush()
    store.close()
    assert positions(store.path) == [-1, 0]


class Move(enum.Enum):
    LEFT = "left"


@dataclasses.dataclass
class Pose:
    move: Move
    joints: list


class Reading(pydantic.BaseModel):
    level: float


VALUES = [
    (2**70, "1180591620717411303424"),
    (math.nan, "NaN"),
    ({"a": [None, -math.inf, True], 1: "x", (1, 2): b"\0"}, '{"a":[null,-Infinity,true],"1":"x","[1,2]":"AA=="}'),
    ("a lone \ud800", '"a lone \ufffd"'),
    (Pose(Move.LEFT, [np.int8(1)]), '{"move":"left","joints":[1]}'),
    (Reading(level=0.5), '{"level":0.5}'),
    (np.array([0.5, 1], "f4"), "[0.5,1.0]"),
    (np.array([np.nan, np.inf], "f4"), "[NaN,Infinity]"),
    (np.array([1, 2], "i4"), "[1,2]"),
    (np.array([1, 2], ">i4"), "[1,2]"),
    (np.array([2**64 - 1], "u8"), "[18446744073709551615]"),
    (np.array([0.5], "f2"), "[0.5]"),
    (np.array(True), "true"),
    (np.arange(6).reshape(2, 3).T, "[[0,3],[1,4],[2,5]]"),
    (np.array(["a", "né"]), '["a","né"]'),
    (np.zeros(0), "[]"),
    (np.zeros((0, 3)), '{"__array__":"<f8","shape":[0,3]}'),
    (np.ones((84, 84), "u1"), '{"__array__":"|u1","shape":[84,84]}'),
    ({"pixels": np.ones((84, 84), "u1")}, '{"pixels":{"__array__":"|u1","shape":[84,84]}}'),
]


def test_every_kind_of_value_is_exact_in_the_log_and_usable_in_sql():
    twice = [value for value, _ in VALUES] * 2  # The second time takes the shortcuts.
    packed = [snapshot(value, "value") for value in twice]
    assert packed == [values.pack(values.plain(value, tags=False)) for value in twice]
    assert [text.decode() for text in projecting._json_column(packed)] == [text for _, text in VALUES] * 2


def test_values_are_snapshots_and_a_refused_step_leaves_no_trace(store):
    array, info = np.zeros(2), {"seen": [0]}
    episode = store.episode("r", array)
    refusals = [
        ({"info": {"a": [0, object()]}}, r"info\['a'\]\[1\]: cannot store a value of type object"),
        ({"observation": Pose(Move.LEFT, [np.zeros(1, complex)])}, r"observation\['joints'\]\[0\]: .* complex128"),
        ({"observation": bytes(values.MAX_RECORD_BYTES)}, "larger than the limit"),
        ({"reward": "1"}, "reward must be a number"),
        ({"agent": 3}, "agent must be text"),
    ]
    for arguments, message in refusals:
        with pytest.raises(TrajstoreError, match=message):
            episode.step(action=0, **arguments)
    for arguments in ({"seed": 1.5}, {"metadata": [1]}, {"observation": object()}):
        with pytest.raises(TrajstoreError, match=next(iter(arguments))):
            store.episode("r", **arguments)
    array += 1
    episode.step(action=0, observation=array, info=info)
    array += 1
    info["seen"].append(1)
    store.flush()
    first, second = logged(store.path)
    assert (values.unpack(first.observation).tolist(), values.unpack(second.observation).tolist()) == ([0, 0], [1, 1])
    assert (second.position, second.step, values.unpack(second.info)) == (0, 1, {"seen": [0]})
