"""Cache lookups on random distinct keys beside a linear scan, and a durable append beside Optuna's journal."""

import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import data
import optuna
from harness import TRAJSTORE, duration, report, report_growth, report_speedup, run_process, seconds_each
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

from trajstore import Store

Find = Callable[[dict[str, Any]], object]
FIRST_LOOKUP = """
import json, sys, trajstore
assert trajstore.Store(sys.argv[1]).trajectory("cold", sys.argv[2]).find(json.loads(sys.argv[3]))
"""


def same(left: Any, right: Any) -> bool:
    """Equal values of equal types, at every depth."""
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return set(left) == set(right) and all(same(left[key], right[key]) for key in left)
    return type(left) is type(right) and left == right


def linear_scan(folder: Path, count: int) -> tuple[str, Find]:
    """CloudAI's class if it is installed, else what its draft class does: compare each entry in turn."""
    try:
        import pandas
        from cloudai.configurator.trajectory import Trajectory
    except ImportError:
        trials = list(data.trials(count))
        return "a linear scan", lambda action: next((trial for trial in trials if same(trial["action"], action)), None)
    rows = [{"step": n + 1, **{f"action.{key}": value for key, value in data.action(n).items()}} for n in range(count)]
    theirs = Trajectory(iteration_dir=folder, dataframe=pandas.DataFrame(rows, dtype=object))
    return "CloudAI's scan", lambda action: theirs.find(action=action)


def hit_and_miss(find: Find, count: int, calls: int) -> tuple[float, float]:
    """Seconds for each. No key is asked for twice."""
    calls = min(calls, count // 5)
    numbers = random.Random(0).sample(range(count), 5 * calls)
    stored, absent = [data.action(n) for n in numbers], [data.action(count + n) for n in numbers]
    assert find(stored[0]) is not None and find(absent[0]) is None
    return seconds_each(lambda i: find(stored[i]), calls), seconds_each(lambda i: find(absent[i]), calls)


def ingested(folder: Path, count: int) -> tuple[Path, str]:
    """A store, and the scope of its trials."""
    run_process(*TRAJSTORE, "ingest", data.write_csv(folder / "results", count), "--store", folder / "store")
    with Store(folder / "store") as store:
        return store.path, store.sql("SELECT scope FROM runs").fetchall()[0][0]


def first_lookups(small: tuple[Path, str], large: tuple[Path, str], count: int) -> None:
    """Each process also publishes what the one before it wrote, as a series of short jobs does."""
    command, action = [sys.executable, "-c", FIRST_LOOKUP], json.dumps(data.action(0))
    turns = [[run_process(*command, *store, action) for store in (small, large)] for _ in range(7)]
    few, many = (statistics.median(usage.seconds for usage in side) for side in zip(*turns, strict=True))
    work, peak = f"First lookup in a new process, {count:,} trials", max(usage.peak_gb for _, usage in turns)
    report_growth(work, many, few, "100 trials", 1.5)
    report(f"{work}: peak memory", f"{peak:.2f} GB", "", "", "≤ 0.2 GB", peak <= 0.2)


def lookups(path: Path, scope: str, count: int) -> tuple[float, float]:
    with Store(path) as store:
        trajectory = store.trajectory("warm", scope)
        return hit_and_miss(lambda action: (hit := trajectory.find(action)) and hit.reward, count, 2000)


def appends(folder: Path, count: int) -> None:
    """The writers take turns, so that each meets the disk in the same state.

    Optuna stores a finished trial as one synced record of its journal. That is timed through its storage, as a study
    does it, and through the journal's file backend alone.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials = list(data.trials(count))
    storage = JournalStorage(JournalFileBackend(str(folder / "study.log")))
    study = storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE])
    frozen = [
        optuna.create_trial(
            params=trial["action"],
            distributions={key: CategoricalDistribution([value]) for key, value in trial["action"].items()},
            value=trial["reward"],
            user_attrs={"observation": trial["observation"]},
        )
        for trial in trials
    ]
    backend, line = JournalFileBackend(str(folder / "backend.log")), json.dumps(trials[0]).encode()
    with Store(folder / "appended") as store, open(folder / "bare", "ab", buffering=0) as file:
        trajectory = store.trajectory("appends")
        writers: list[Callable[[int], object]] = [
            lambda index: trajectory.append(**trials[index]),
            lambda index: storage.create_new_trial(study, frozen[index]),
            lambda index: backend.append_logs([trials[index]]),
            lambda index: (file.write(line), os.fdatasync(file.fileno())),
        ]
        rounds: list[list[float]] = [[] for _ in writers]
        for start in range(0, count - 49, 50):
            for write, seconds in zip(writers, rounds, strict=True):
                started = time.perf_counter()
                for index in range(start, start + 50):
                    write(index)
                seconds.append((time.perf_counter() - started) / 50)
    ours, journal, file_alone, bare = map(statistics.median, rounds)
    report_speedup("Durable append", ours, journal, "Optuna's JournalStorage", 2)
    for name, theirs in (("its file backend alone", file_alone), ("write + fdatasync", bare)):
        report("Durable append", duration(ours), f"{name}: {duration(theirs)}", f"{theirs / ours:.2f}x", "none", True)


def run(folder: Path, scale: float) -> None:
    small, large = max(int(10_000 * scale), 100), max(int(1_000_000 * scale), 100)
    hit, miss = lookups(*ingested(folder / "small", small), small)
    baseline, scan = linear_scan(folder, small)
    scan_hit, scan_miss = hit_and_miss(scan, small, 10)
    report_speedup(f"Cache hit, {small:,} trials", hit, scan_hit, baseline, 1000)
    report_speedup(f"Cache miss, {small:,} trials", miss, scan_miss, baseline, 50)
    large_store = ingested(folder / "large", large)
    first_lookups(ingested(folder / "tiny", 100), large_store, large)
    large_hit, large_miss = lookups(*large_store, large)
    report_growth(f"Cache hit, {large:,} trials", large_hit, hit, f"{small:,} trials", 2)
    report_growth(f"Cache miss, {large:,} trials", large_miss, miss, f"{small:,} trials", 2)
    appends(folder, max(int(2000 * scale), 50))
