"""`trajstore ingest` as a whole process, into a new store with durability on, beside pandas loading the same files."""

import shutil
import sys
from pathlib import Path
from statistics import median

import data
from harness import TRAJSTORE, Usage, report, report_growth, report_speedup, run_process

from trajstore import Store

# What CloudAI's report does to load a trajectory.
PANDAS_CSV = """
import ast, pathlib, sys, pandas
for path in pathlib.Path(sys.argv[1]).rglob("trajectory.csv"):
    frame = pandas.read_csv(path)
    frame["action"] = frame["action"].map(ast.literal_eval)
    frame["observation"] = frame["observation"].map(ast.literal_eval)
"""
# literal_eval refuses a bare nan, so the baseline is given None in its place.
PANDAS_EXACT = PANDAS_CSV.replace('["observation"].map', '["observation"].str.replace("nan", "None").map')
PANDAS_SIDECARS = f"""{PANDAS_CSV}
import tomllib
for path in pathlib.Path(sys.argv[1]).rglob("*.toml"):
    tomllib.loads(path.read_text())
"""
PANDAS_JSONL = "import sys, pandas; pandas.read_json(sys.argv[1] + '/trajectory.jsonl', lines=True)"


def on_cached_files(results: Path, *command: object) -> Usage:
    """Each side finds the files in the page cache, whichever runs first."""
    for path in results.rglob("*"):
        if path.is_file():
            with open(path, "rb") as file:
                while file.read(1 << 16):
                    pass
    return run_process(*command)


def ingest(results: Path, rows: int) -> Usage:
    store = results.with_name("store")
    usage = on_cached_files(results, *TRAJSTORE, "ingest", results, "--store", store)
    with Store(store) as opened:
        assert opened.sql("SELECT count(*) FROM trials").fetchall() == [(rows,)]
    shutil.rmtree(store)
    return usage


def compare(work: str, results: Path, rows: int, baseline: str, target: float) -> Usage:
    """The two take turns, three times."""
    turns = [
        (ingest(results, rows), on_cached_files(results, sys.executable, "-c", baseline, results)) for _ in range(3)
    ]
    ours, theirs = (
        Usage(median(usage.seconds for usage in side), max(usage.peak_gb for usage in side))
        for side in zip(*turns, strict=True)
    )
    report_speedup(work, ours.seconds, theirs.seconds, "pandas", target)
    report_memory(work, ours, f"pandas: {theirs.peak_gb:.2f} GB")
    shutil.rmtree(results)
    return ours


def report_memory(work: str, ours: Usage, theirs: str) -> None:
    report(f"{work}: peak memory", f"{ours.peak_gb:.2f} GB", theirs, "", "≤ 0.8 GB", ours.peak_gb <= 0.8)


def run(folder: Path, scale: float) -> None:
    rows, files = int(1_000_000 * scale), int(5000 * scale)
    small = compare(f"Ingest {rows:,} CSV rows", data.write_csv(folder / "csv", rows), rows, PANDAS_CSV, 10)
    compare(f"Ingest {rows:,} JSONL rows", data.write_jsonl(folder / "jsonl", rows), rows, PANDAS_JSONL, 2)
    tree = data.write_tree(folder / "tree", files, 100)
    compare(f"Ingest {files:,} CSV files of 100 rows", tree, files * 100, PANDAS_CSV, 10)
    mixed = data.write_csv(folder / "mixed", rows, awkward_every=5)
    compare(f"Ingest {rows:,} CSV rows, a fifth with a tuple or nan", mixed, rows, PANDAS_EXACT, 7)
    runs = max(files // 25, 1)
    jobs = data.write_tree_with_sidecars(folder / "jobs", runs, 100)
    compare(f"Ingest {runs * 100:,} trials with three sidecars each", jobs, runs * 100, PANDAS_SIDECARS, 1)
    large = ingest(data.write_csv(folder / "large", 10 * rows), 10 * rows)
    report_growth(f"Ingest {10 * rows:,} CSV rows", large.seconds, small.seconds, "a tenth of them", 12)
    report_memory(f"Ingest {10 * rows:,} CSV rows", large, "")
