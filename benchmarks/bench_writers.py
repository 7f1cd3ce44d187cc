"""That the writers a store has had, finished or killed, slow nothing that happens often."""

import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

import data
from bench_scale import timed
from harness import report_growth, run_process, seconds_each

from trajstore import Store, Trajectory
from trajstore.engine import Engine
from trajstore.log import packs, silence
from trajstore.log.disk import Disk

COLD_OPEN = "import sys, trajstore; trajstore.Store(sys.argv[1]).trajectory('probe', scope='s').find({'x': -1})"
KILLED_WRITERS = """
import os, signal, sys, trajstore
for number in range(int(sys.argv[2])):
    if not os.fork():
        trajstore.Store(sys.argv[1]).trajectory("past").append(action={"killed": number}, reward=1.0, observation=[])
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()
"""


class Unsynced(Disk):
    """Only for building stores; everything measured has durability on."""

    def sync(self, fd: int) -> None:
        pass

    def sync_path(self, path: Path) -> None:
        pass


def record(root: Path, trials: int, writers: int) -> Path:
    with Store(root) as store:
        store._engine.writer._disk = Unsynced()
        run = store.trajectory("past", scope="s")
        for number, trial in enumerate(data.trials(trials), 1):
            run.append(**trial)
            if number % (trials // writers) == 0:
                store.close()  # The next append is a new writer's.
        assert store.sql("SELECT count(*) FROM writers").fetchall() == [(writers,)]
    return root


def costs(root: Path) -> dict[str, float]:
    with Store(root) as store, closing(Engine(root)) as engine:
        run = store.trajectory("probe", scope="s")
        run.find({"x": -1})
        refresh = engine.projection.refresh
        refresh()
        miss = seconds_each(lambda number: run.find({"x": number}), 2000)
        idle = seconds_each(lambda _: refresh(), 200)
        busy = []
        for number in range(15):
            run.append(action={"y": number}, reward=1.0, observation=[])
            busy.append(timed(refresh))
        overtaken, joined = [], []
        for number in range(7):
            with Store(root) as other:
                other.trajectory("probe").append(action={"z": number}, reward=1.0, observation=[])
            joined.append(timed(lambda: run.find({"x": -1})))
            store.sql("SELECT 1")
            overtaken.append(timed(refresh))
    cold = statistics.median(run_process(sys.executable, "-c", COLD_OPEN, root).seconds for _ in range(3))
    return {
        "Cache miss": miss,
        "First cache miss after a writer joins": statistics.median(joined),
        "Refresh, nothing new": idle,
        "Refresh, one new trial": statistics.median(busy),
        "Refresh after another process published": statistics.median(overtaken),
        "Cold open and first lookup": cold,
    }


def compare(one: Path, many: Path, writers: str, limit: float) -> None:
    base = costs(one)
    for work, seconds in costs(many).items():
        report_growth(f"{work}, {writers}", seconds, base[work], "1 writer", limit)


def misses_while_watching(one: Path, many: Path, writers: str) -> None:
    """A process polls the segments of killed writers until it has watched them for two seconds.

    Until they have been silent for three minutes, it also checks them after any writer's append that follows a pause.
    """
    with Store(one) as small, Store(many) as large:
        base, run = small.trajectory("probe"), large.trajectory("probe")

        def miss(each: Trajectory, count: int) -> float:
            each.append(action={"y": time.time_ns()}, reward=1.0, observation=[])
            return seconds_each(lambda x: each.find({"x": x}), count)

        for each in (base, run):
            each.find_many({"x": x} for x in range(20))  # That loads the scope.
        for when, wait_ns, count in (("at once", 0, 100), ("two seconds later", silence.QUIET_NS, 2000)):
            time.sleep(wait_ns / 1e9)
            report_growth(f"Cache miss, {writers}, {when}", miss(run, count), miss(base, 2000), "1 writer", 2)


def run(folder: Path, scale: float) -> None:
    """Both stores hold the same trials, but for one of each killed writer."""
    count, killed = int(10_000 * scale), max(1, int(100 * scale))
    one, many = record(folder / "one", count - killed, 1), record(folder / "many", count - killed, count - killed)
    compare(one, many, f"{count - killed:,} finished writers", 1.5)
    subprocess.run([sys.executable, "-c", KILLED_WRITERS, many, str(killed)], check=True)
    writers = f"{count:,} writers, {killed:,} of them killed"
    misses_while_watching(one, many, writers)
    with closing(Engine(many)) as engine, mock.patch.object(silence, "STAMPED_NS", silence.QUIET_NS):
        engine.projection.publish()
        assert packs.compact(engine.layout, engine.disk).dead == killed  # As `compact` does after an hour.
        engine.projection.publish()
    compare(one, many, f"{writers}, compacted", 2)
