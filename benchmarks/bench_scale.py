"""That a large store and many finished writers slow nothing that happens often."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

import data
from harness import TRAJSTORE, report_growth, run_process, seconds_each

from trajstore import Store
from trajstore.engine import Engine
from trajstore.ingest import job
from trajstore.ingest.loader import Loader
from trajstore.ingest.options import Request
from trajstore.ingest.sources import identify
from trajstore.ingest.summary import IngestSummary
from trajstore.log.disk import Disk
from trajstore.projection import slots

COLD_OPEN = "import sys, trajstore; trajstore.Store(sys.argv[1]).trajectory('probe', scope='s').find({'x': -1})"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def publish_seconds(engine: Engine, folder: Path, numbers: Iterator[int]) -> float:
    """The median time to publish 100 ingested rows that are already in the log."""
    times = []
    with closing(Loader(engine, publish=False)) as loader:
        for _ in range(15):
            first = next(numbers)
            loader.load(identify(data.write_csv(folder / str(first), 100, first) / "trajectory.csv"), IngestSummary())
            loader.flush()
            times.append(timed(engine.projection.publish))
    return statistics.median(times)


def publishing(folder: Path, rows: int) -> None:
    """A publish copies the last slot, so its size is reported too."""
    results = data.write_csv(folder / "rows", rows)
    numbers, figures = count(rows, 100), []
    with closing(Engine(folder / "large")) as engine:
        for size in range(1, 11):
            path = folder / f"copy{size}" / "trajectory.csv"  # A run of its own, so every row is stored again.
            path.parent.mkdir()
            path.hardlink_to(results / "trajectory.csv")
            job.ingest(engine, Request([path]))
            if size in (1, 10):
                assert engine.rows("SELECT count(*) FROM trials")[0][0] >= size * rows
                last = max(slots.list_slots(engine.layout.tables).items())
                figures.append((publish_seconds(engine, folder / "news", numbers), last[1][1] / 1e6))
    (small, small_mb), (large, large_mb) = figures
    work = f"Publish 100 rows at {10 * rows:,} (last slot {large_mb:.0f} MB)"
    report_growth(work, large, small, f"at {rows:,} (last slot {small_mb:.0f} MB)", 2)


class Unsynced(Disk):
    """Only for building stores; everything measured has durability on."""

    def sync(self, fd: int) -> None:
        pass

    def sync_path(self, path: Path) -> None:
        pass


def record(root: Path, trials: int, writers: int) -> Path:
    with Store(root) as store:
        store._engine.writer._disk = Unsynced()
        run = store.trajectory("crowd", scope="s")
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


def crowd(folder: Path, writers: int) -> None:
    """Both stores hold the same trials."""
    one, many = record(folder / "one", writers, 1), record(folder / "many", writers, writers)
    for when in ("", ", compacted"):
        base = costs(one)
        for work, seconds in costs(many).items():
            report_growth(f"{work}, {writers:,} finished writers{when}", seconds, base[work], "1 writer", 1.5)
        run_process(*TRAJSTORE, "compact", "--store", many)


def run(folder: Path, scale: float) -> None:
    crowd(folder, int(10_000 * scale))
    publishing(folder, int(1_000_000 * scale))
