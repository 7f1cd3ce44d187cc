"""`trajstore watch` as a whole process: how soon an open DuckDB shell sees a row, and what watching costs."""

import os
import random
import shutil
import subprocess
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import data
import growing
from harness import TRAJSTORE, duration, report, report_growth

DUCKDB = shutil.which("duckdb", path=sysconfig.get_path("scripts")) or "duckdb"
INTERVAL_S = 2.0
MODES = {"--notify": "with notifications", "--no-notify": "without notifications"}
GROWING = [
    ("an Optuna journal of {:,} trials", growing.optuna_journal, 20_000),
    ("an Optuna SQLite file of {:,} trials", growing.optuna_sqlite, 5_000),
    ("a TensorBoard file of {:,} scalars", growing.tensorboard, 200_000),
    ("an MLflow run of {:,} values", growing.mlflow_folder, 200_000),
    ("an mlflow.db of {:,} values", growing.mlflow_sqlite, 200_000),
    ("a Ray result.json of {:,} results", growing.ray_results, 20_000),
    ("a dump of {:,} rollouts", growing.rollout_dump, 20_000),
    ("a CloudAI folder of {:,} steps", growing.cloudai_folder, 1_000),
]
ROWS = "SELECT (SELECT count(*) FROM trials) + (SELECT count(*) FROM curves) + (SELECT count(*) FROM rollouts)"


def wait_until(condition: Callable[[], bool], pause: float = 0.01) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the watcher did not catch up")
        time.sleep(pause)


@contextmanager
def watching(results: Path, mode: str) -> Iterator[tuple[int, Callable[..., int]]]:
    """The watcher's process id, and a function that counts the trials, or something else, in an open shell."""
    store = results.with_name("store")
    command = [*TRAJSTORE, "watch", results, mode, "--store", store, "--interval", str(INTERVAL_S)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as watcher:
        try:
            wait_until(lambda: (store / "store.duckdb").exists() or watcher.poll() is not None)
            if watcher.returncode is not None:
                raise SystemExit(f"failed: {command}")
            command = [DUCKDB, "-init", "/dev/null", "-list", "-noheader", "-bail", "-readonly", store / "store.duckdb"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:

                def count(query: str = "SELECT count(*) FROM trials") -> int:
                    print(f"{query};", file=shell.stdin, flush=True)
                    return int(shell.stdout.readline())

                yield watcher.pid, count
        finally:
            watcher.terminate()
    shutil.rmtree(store)


def seconds_until_visible(folder: Path, count: Callable[[], int], pause: float = 0.01) -> float:
    before = count()
    with open(folder / "trajectory.csv", "a") as file:
        file.write(f'{before + 1},"{data.action(before)}",0.5,[2.0]\n')
    started = time.perf_counter()
    wait_until(lambda: count() > before, pause)
    return time.perf_counter() - started


def latency(results: Path, mode: str, samples: int) -> None:
    folder = data.write_csv(results / "sweep_2026-01-01_00-00-00" / "case" / "0", 1000)
    for step in range(1, 51):  # With step folders, the rows are joined to their sidecars after each append.
        (folder / str(step)).mkdir(exist_ok=True)
    chance, seconds = random.Random(0), []
    with watching(results, mode) as (_, count):
        wait_until(lambda: count() == 1000)
        for _ in range(samples):
            time.sleep(chance.uniform(0, INTERVAL_S))
            seconds.append(seconds_until_visible(folder, count))
    seconds.sort()
    p95, limit = seconds[int(0.95 * (samples - 1) + 0.5)], 1 if mode == "--notify" else INTERVAL_S + 1
    median = f"median: {duration(seconds[samples // 2])}"
    report(f"Append to visible {MODES[mode]}, p95", duration(p95), median, "", f"< {limit:g} s", p95 < limit)


def write_folders(results: Path, runs: int) -> list[Path]:
    """Fifty folders a run, oldest first."""
    iterations = [results / f"sweep{number}_2026-01-01_00-00-00" / "case" / "0" for number in range(runs)]
    for folder in iterations:
        data.write_csv(folder, 10)
        for step in range(1, 48):
            (folder / str(step)).mkdir()
    return iterations


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def share_of_core(pid: int, seconds: float) -> float:
    before = processor_seconds(pid)
    time.sleep(seconds)
    return (processor_seconds(pid) - before) / seconds


def idle(results: Path, iterations: list[Path], mode: str) -> None:
    work = f"{50 * len(iterations):,} folders {MODES[mode]}"
    with watching(results, mode) as (pid, count):
        wait_until(lambda: count() >= 10 * len(iterations), pause=1)
        wait_until(lambda: share_of_core(pid, INTERVAL_S) < 0.1)
        share = share_of_core(pid, 10 * INTERVAL_S)
        report(f"Idle on {work}", f"{share:.1%} of a core", "", "", "< 3%", share < 0.03)
        oldest = iterations[list(MODES).index(mode) :: len(MODES)][:3]
        seconds = max(seconds_until_visible(folder, count, pause=0.1) for folder in oldest)
        report(f"Change to a quiet file in {work}, worst of {len(oldest)}", duration(seconds), "", "", "none", True)


def cost_of_growth(results: Path, grow: growing.Grow, changes: int = 7) -> float:
    """The watcher's processor time for one more record, with publishing it."""
    with watching(results, "--no-notify") as (pid, count):
        wait_until(lambda: count(ROWS) > 0 and share_of_core(pid, INTERVAL_S) < 0.05, pause=0.5)
        spent = []
        for _ in range(changes):
            rows, before = count(ROWS), processor_seconds(pid)
            grow()
            wait_until(lambda rows=rows: count(ROWS) > rows, pause=0.5)
            spent.append(processor_seconds(pid) - before)
    return sorted(spent)[changes // 2]


def beside_busy_journal(results: Path, grow: growing.Grow, work: str, samples: int = 5) -> None:
    def keep_growing() -> None:
        while not done.wait(0.1):
            grow()

    done, seconds = threading.Event(), []
    with watching(results, "--no-notify") as (_, count):
        wait_until(lambda: count() > 0, pause=0.5)
        threading.Thread(target=keep_growing, daemon=True).start()
        try:
            for number in range(samples):
                time.sleep(INTERVAL_S)
                data.write_csv(results / f"new{number}", 1)
                started, query = time.perf_counter(), f"SELECT count(*) FROM trials WHERE run = 'new{number}'"
                wait_until(lambda query=query: count(query) > 0, pause=0.2)
                seconds.append(time.perf_counter() - started)
        finally:
            done.set()
    worst, limit = max(seconds), INTERVAL_S + 3
    work = f"A new CSV beside {work} that gains ten a second, worst of {samples}"
    report(work, duration(worst), "", "", f"< {limit:g} s", worst < limit)


def following(folder: Path, scale: float) -> None:
    for name, write, size in GROWING:
        sizes, costs = (max(int(size * scale) // 100, 10), max(int(size * scale), 20)), []
        for count in sizes:
            results = folder / f"{write.__name__}{count}" / "results"
            results.mkdir(parents=True)
            costs.append(cost_of_growth(results, grow := write(results, count)))
        report_growth(f"CPU time to follow {name.format(count)}", costs[1], costs[0], f"{sizes[0]:,}", 1.5)
        if write is growing.optuna_journal:
            beside_busy_journal(results, grow, name.format(count))


def run(folder: Path, scale: float) -> None:
    for mode in MODES:
        latency(folder / "live", mode, max(int(40 * scale), 5))
    iterations = write_folders(folder / "many", max(int(1000 * scale), 2))
    for mode in MODES:
        idle(folder / "many", iterations, mode)
    following(folder / "growing", scale)
