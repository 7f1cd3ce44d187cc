"""That a large store does not slow a publish."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

import data
from harness import report_growth

from trajstore.engine import Engine
from trajstore.ingest import job
from trajstore.ingest.loader import Loader
from trajstore.ingest.options import Request
from trajstore.ingest.sources import identify
from trajstore.ingest.summary import IngestSummary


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
                figures.append(publish_seconds(engine, folder / "added", numbers))
    report_growth(f"Publish 100 rows at {10 * rows:,}", figures[1], figures[0], f"at {rows:,}", 2)


def run(folder: Path, scale: float) -> None:
    publishing(folder, int(1_000_000 * scale))
