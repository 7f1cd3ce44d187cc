"""Everyday SQL beside a plain DuckDB table, the bytes of one publish, and typed columns for many keys."""

import re
import statistics
import time
from pathlib import Path

import data
import duckdb
from harness import TRAJSTORE, duration, report, report_growth, run_process

from trajstore import Store

QUERIES = {
    "count": "SELECT count(*) FROM trials",
    "filter": "SELECT step, reward, action FROM trials WHERE reward > 0.999 AND status = 'ok'",
    "top 5": "SELECT run, step, reward, action FROM trials ORDER BY reward DESC LIMIT 5",
    "group by a key": 'SELECT params."trainer.tp", avg(reward) FROM trials GROUP BY ALL',
    "group by run": "SELECT run, count(*), max(reward) FROM trials GROUP BY run",
}


def cpu_seconds(connection: duckdb.DuckDBPyConnection, query: str) -> float:
    started = time.process_time()
    connection.execute(query).fetchall()
    return time.process_time() - started


def ingested(folder: Path, rows: int) -> Path:
    run_process(*TRAJSTORE, "ingest", data.write_csv(folder / "results", rows), "--store", folder / "store")
    return folder / "store"


def queries(folder: Path, rows: int) -> None:
    """Both sides are files opened as the shell opens them. The plain table has the same columns, the typed ones too."""
    ours = duckdb.connect(ingested(folder, rows) / "store.duckdb", read_only=True)
    ours.execute(f"ATTACH '{folder}/plain.duckdb' (READ_WRITE); CREATE TABLE plain.trials AS FROM trials; DETACH plain")
    plain = duckdb.connect(folder / "plain.duckdb", read_only=True)
    ratios = []
    for name, query in QUERIES.items():
        turns = [(cpu_seconds(ours, query), cpu_seconds(plain, query)) for _ in range(21)]
        own, theirs = map(statistics.median, zip(*turns, strict=True))
        ratios.append(own / theirs)
        report(f"SQL: {name}, {rows:,} trials", duration(own), duration(theirs), f"{own / theirs:.1f}x", "none", True)
    mean = statistics.geometric_mean(ratios)
    report(f"SQL: geometric mean, {rows:,} trials", "", "a plain table", f"{mean:.1f}x", "≤ 5x", mean <= 5)


def bytes_written() -> int:
    """Those that this process has sent to the storage layer, by writing or by copying."""
    return int(re.findall(r"^write_bytes: (\d+)", Path("/proc/self/io").read_text(), re.MULTILINE)[0])


def publishing(folder: Path, rows: int) -> None:
    with Store(ingested(folder, rows)) as store:
        run, sizes = store.trajectory("recorded"), []
        for trial in data.trials(200):
            before = bytes_written()
            run.append(**trial)
            store.sql("SELECT 1")
            sizes.append(bytes_written() - before)
    figure = f"{statistics.median(sizes) / 1e6:.2f} MB, at most {max(sizes) / 1e6:.2f} MB"
    report(f"Bytes written to publish one trial among {rows:,}", figure, "", "", "≤ 2 MB", max(sizes) <= 2e6)


def typed_seconds(folder: Path, keys: int) -> float:
    with Store(folder) as store:
        run = store.trajectory("wide")
        for step in range(20):
            run.append(action={f"key{number}": step + number for number in range(keys)}, reward=1.0, observation=[])
        times = []
        for _ in range(5):
            started = time.perf_counter()
            assert len(store.sql("FROM flat_trials('wide')").fetchall()[0]) > keys
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def run(folder: Path, scale: float) -> None:
    queries(folder / "small", 100)
    queries(folder / "large", int(1_000_000 * scale))
    publishing(folder / "published", int(400_000 * scale))
    wide, narrow = typed_seconds(folder / "wide", 500), typed_seconds(folder / "narrow", 50)
    report_growth("Typed columns, 500 keys", wide, narrow, "50 keys", 12)
