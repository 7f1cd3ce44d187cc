"""After a folder, the summary names the files that look like results but were not loaded."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import HEADER, cli, row, write

from trajstore.ingest.job import dry_run
from trajstore.ingest.options import Options, Request
from trajstore.ingest.summary import IngestSummary, Notice, grouped


def test_each_is_named_with_its_cure_and_only_a_damaged_one_fails_strict():
    write("r/trajectory.csv", HEADER + row(1))
    for number in range(10):
        write(f"r/table{number}.csv", "lr,acc\n0.1,0.9\n")
    write("r/evaluations.npz", "PK")
    for name, text in {"config.json": '{"lr": 1}', "a.log": "step 1", "words.csv": "a,b\nc,d\n", "e.csv": ""}.items():
        write(f"r/{name}", text)
    done = cli("ingest", "r", "--strict")
    assert "12 files not loaded" in done.stdout
    empty, binary, tables = (line for line in done.stderr.splitlines() if "not loaded" in line)
    assert "e.csv: empty so far" in empty
    assert "evaluations.npz: of a kind that cannot be read" in binary
    assert "table6.csv, table7.csv and 2 more in /" in tables
    assert "--reward COLUMN" in tables

    write("r/results.json", '{\n "acc": 0.')
    write("r/0.monitor.csv", "\0" * 100)
    problems = [line for line in cli("ingest", "r", "--strict", status=1).stderr.splitlines() if "cannot read" in line]
    assert [line.split("/r/")[1].split(":")[0] for line in sorted(problems)] == ["0.monitor.csv", "results.json"]


def test_a_warning_about_many_files_is_given_once():
    notices = [Notice(f"/r/f{number}", "loss is the reward") for number in range(87)] + [Notice("g", "another")]
    assert grouped(notices) == ["f0, f1 and 85 more in /r: loss is the reward", "g: another"]


TABLE = "lr,acc\n0.1,0.9\n"


def outcome(files, reward=None):
    """What an ingest of these files would load, name as not loaded, and report as unreadable."""
    for name, text in files.items():
        write(f"r/{name}", text)
    summary, root = IngestSummary(), Path("r").resolve()
    planned = list(dry_run(Path("store"), Request([root], options=Options(reward=reward)), summary))
    found = ([entry[:2] for entry in planned], summary.not_loaded, summary.problems)
    return [{str(Path(path).relative_to(root)): text for path, text in notices} for notices in found]


@pytest.mark.parametrize("meta", [None, "", "\0" * 50, "artifact_uri: file:///x\nend_time: 17"])
def test_an_mlflow_run_without_a_whole_meta_file_is_unreadable(meta):
    run = f"1/{'b' * 32}"
    files = {"1/meta.yaml": "name: e", f"{run}/metrics/acc": "1 0.5 0\n", "meta.yaml": "package: x"}
    files |= {f"1/models/m-1/{name}": "model_id: m-1" for name in ("meta.yaml", "metrics/acc", "params/lr")}
    files |= {"package/metrics/a.py": "", f"1/{'c' * 32}/artifacts/model.bin": ""}
    loaded, named, problems = outcome(files if meta is None else files | {f"{run}/meta.yaml": meta})
    assert (loaded, named, list(problems)) == ({}, {}, [f"{run}/meta.yaml"])
    assert "MLflow run" in problems[f"{run}/meta.yaml"]


@pytest.mark.parametrize("reward", [None, "acc"])
def test_files_that_were_cut_short_are_unreadable(reward):
    lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"
    files = {"trainer_state.json": '{\n  "best_metric": 0.6', "a.csv": lfs, "a.db": lfs, "zeros.parquet": "\0" * 9}
    files |= {"zeros.db": "\0" * 4096, "cut.db": "SQLite for"}
    write("r/Thumbs.db", "no database")
    pq.write_table(pa.table({"lr": [0.1], "loss": [0.9]}), "r/whole.parquet")
    Path("r/cut.parquet").write_bytes(Path("r/whole.parquet").read_bytes()[:-20])
    _, named, problems = outcome(files, reward)
    assert list(named) == ["whole.parquet"]
    assert problems.keys() == {*files, "cut.parquet"}
    assert all(("LFS" if name.startswith("a.") else "damaged") in text for name, text in problems.items())


def test_a_database_that_was_cut_short_is_unreadable_and_an_unrelated_one_is_not():
    Path("r").mkdir()
    with closing(sqlite3.connect("r/cache.db")) as database:
        database.execute("CREATE TABLE t AS SELECT zeroblob(20000)")
    Path("r/study.db").write_bytes(Path("r/cache.db").read_bytes()[:9000])
    (line,) = (line for line in cli("ingest", "r", "--strict", status=1).stderr.splitlines() if ".db" in line)
    assert "study.db: SQLite cannot read it" in line


@pytest.mark.parametrize("reward", [None, "acc"])
def test_results_of_other_kinds_are_named_but_settings_and_prose_are_not(reward):
    results = {"results.txt": TABLE, "results.zip": "PK", "mlruns.tar.gz": "x", "results.yaml": "- acc: 0.5\n"}
    others = {"eval.yaml": "lr: 0.1", "metrics.yaml": "name: f1", "torchmetrics.zip": "PK", "reward.txt": "1"}
    others |= {"history.txt": "Version 1.2\nFixed a bug.\n", "config.json": "", ".ipynb_checkpoints/a.csv": TABLE}
    loaded, named, problems = outcome(results | others, reward)
    assert (loaded, named.keys(), problems) == ({}, results.keys(), {})


@pytest.mark.parametrize("indent", [None, 2])
def test_a_harbor_trial_counts_with_a_torn_trajectory_and_is_named_without_a_result(indent):
    steps = [{"step_id": 1, "source": "agent", "message": "done"}]
    whole = json.dumps({"schema_version": "ATIF-v1.4", "agent": {"name": "a"}, "steps": steps}, indent=indent)
    result = json.dumps({"trial_name": "t", "task_name": "sum", "verifier_result": {"rewards": {"reward": 1}}})
    files = {f"{trial}/config.json": '{"trial_name": "t"}' for trial in ("whole", "torn", "begun", "going")}
    files |= {"whole/result.json": result, "whole/agent/trajectory.json": whole, "going/agent/trajectory.json": whole}
    files |= {"torn/result.json": result, "torn/agent/trajectory.json": whole[: whole.rindex("]")]}
    loaded, named, problems = outcome(files | {"begun/verifier/reward.txt": "1"})
    assert loaded.keys() == {"whole/agent/trajectory.json", "going/agent/trajectory.json", "torn/result.json"}
    assert (list(named), list(problems)) == (["begun/config.json"], ["torn/agent/trajectory.json"])
