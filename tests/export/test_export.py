"""Exports hold exactly what was stored, say what they cannot hold, and never leave half a file."""

import csv
import io
import json
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy
import pyarrow.dataset
import pyarrow.parquet
import pytest
from cloudai_trees import Sweep
from helpers import HEADER, cli, row, write

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.export import selection, text_formats
from trajstore.export.destination import MARKER, Destination
from trajstore.export.formats import ExportFormat, Request, export
from trajstore.query.runs import select_runs

pytestmark = pytest.mark.filterwarnings("ignore:.* makes an extra copy")

ODD = ["=1+1", "it's", 'say "x",', "a\r\nb", "\\n'\\/", "NaN", "True", "é\u2028\x1b[2J", "", " ", "np.int64(4)"]
ESCAPING = ["../../out", "/abs", "..", "Case", "case", "7", "x" * 300, "a/trajectory.csv/0", "_hidden"]
BEST = {
    "trainer.tp": 2,
    "a": 1,
    "a.b": 2,
    "none": None,
    "big": 2**64,
    "text": 'x"\n',
    "extra_env_vars.A.B": "on",
    "NUM_NODES": 4,
}


@dataclass(frozen=True)
class Seed:
    contributes_to_identity: ClassVar[bool] = True
    seed: int


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    with Store(folder / "store") as store:
        run = store.trajectory("values")
        rewards = [math.nan, None, math.inf, -math.inf, -0.0, 1e-320]
        for step, value in enumerate([*ODD, 2**64, -(10**40), 1, 1.0, True, None, math.nan, [{"a": []}]], 1):
            env = {"seq": value} if step % 2 else None
            run.append(step=step, action={"x": value}, env_params=env, reward=rewards[step % 6], observation=value)
        run = store.trajectory("states")
        for step, status in enumerate(["ok", "failed", "rejected", "pruned", "ok"], 1):
            run.append(step=step, action={"x": step}, reward=1.0, observation=[], status=status)
        store.retract("states", 5, reason="bad node")
        run = store.trajectory("lossy")
        run.append(step=1, action={"x": numpy.arange(2)}, reward=1.0, observation=[])
        run.append(step=2, action={"x": 2}, reward=1.0, observation=numpy.arange(2))
        run.append(step=3, action={"x": b"\xff"}, reward=1.0, observation=[])
        store.trajectory("seeded", components=[Seed]).append(step=1, action={}, reward=None, observation=[], seed=1)
        for name in ESCAPING:
            store.trajectory(name).append(step=1, action={"name": name}, reward=1.0, observation=[])
        sweep = Sweep(folder / "results").add({"tp": 1}, 0.5, env={"s": "8"})
        sweep.add({"tp": 2}, 0.9, env={"s": "8"}, state="TIMEOUT").add({"tp": 4}, 0.1, env={"s": "8"}, state=None)
        store.ingest(sweep.root)
        store.trajectory("best").append(step=1, action=BEST, reward=1.0, observation=[])
        store.ingest(write(folder / "twice/trajectory.csv", HEADER + row(1, x=1)))
        store.ingest(write(folder / "twice/trajectory.csv", HEADER.strip() + ",note\n" + row(1, x=2).strip() + ",hi\n"))
        yield store


def run_export(store, form, output, *names, force=False, **options):
    engine = store._engine
    runs = [] if "query" in options else select_runs(engine, names)
    return export(Request(engine, ExportFormat(form), Destination(engine, Path(output), force), runs, **options))


def content(store, condition="true"):
    query = f"SELECT identity, step, action, env_params, observation, reward FROM trials WHERE {condition}"
    return sorted(map(repr, store.sql(query).fetchall()))


@pytest.mark.parametrize("form", ["cloudai-csv", "cloudai-jsonl"])
def test_trajectories_ingest_back_without_false_hits(source, store, form):
    outcome = run_export(source, form, "out/deep")
    assert store.ingest("out").bad_lines == 0
    lost = "(1)" if form == "cloudai-csv" else "(1, 3)"
    kept = f"status = 'ok' AND settled AND NOT retracted AND run <> 'seeded' AND NOT (run = 'lossy' AND step IN {lost})"
    assert content(store) == content(source, kept)
    assert outcome.count == len(content(store))
    assert store.sql("SELECT extra FROM trials WHERE extra ->> 'note' = 'hi'").fetchall() == [('{"note":"hi"}',)]
    notes = "\n".join(outcome.notes)
    assert "2 failed, 1 pruned, 1 rejected, 1 retracted, 1 unsettled" in notes
    assert "whose identity this format cannot hold, 1 with identity components" in notes
    assert "do not come back exactly" in notes
    assert "later attempts that come back in attempt 1: 1" in notes
    assert sorted(path.name for path in Path().iterdir()) == [".trajstore", "out"]
    assert [path.name for path in Path("out").iterdir()] == ["deep"]
    assert Path("out/deep/sweep_2026-03-01_12-00-00/train/0").is_dir()
    assert len({str(path).lower() for path in Path("out").rglob("trajectory.*")}) == len(ESCAPING) + 7


def test_parquet_has_a_partition_per_run(source, monkeypatch):
    monkeypatch.setattr(selection, "BATCH_ROWS", 4)
    monkeypatch.setattr("trajstore.export.parquet._ROW_GROUP_BYTES", 2000)
    run_export(source, "parquet", "out")
    table = pyarrow.dataset.dataset("out", partitioning="hive").to_table()
    stored = source.sql("FROM trials").arrow()
    assert sorted(map(repr, table.drop_columns("run_key").to_pylist())) == sorted(map(repr, stored.to_pylist()))
    pairs = set(zip(table["run_key"].to_pylist(), table["run_id"].to_pylist(), strict=True))
    assert len(pairs) == len(list(Path("out").glob("run_key=*/part-0.parquet"))) == len(ESCAPING) + 7


def test_typed_parquet_and_a_query(source):
    run_export(source, "parquet", "typed", "sweep_*", typed=True)
    table = pyarrow.dataset.dataset("typed", partitioning="hive").to_table()
    assert table.select(["tp", "throughput"]).to_pydict() == {"tp": [1, 2, 4], "throughput": [0.5, 0.9, 0.1]}
    run_export(source, "parquet", "q.parquet", query=f"SELECT 'é;' AS t, {2**70 + 1} AS n; -- done")
    assert pyarrow.parquet.read_table("q.parquet").to_pylist() == [{"t": "é;", "n": 2**70 + 1}]


@pytest.mark.parametrize("form", ["jsonl", "cloudai-jsonl"])
def test_trials_too_wide_for_the_memory_limit_are_exported_all_the_same(store, monkeypatch, form):
    monkeypatch.setattr("trajstore.query.session._LOW_MEMORY_LIMIT", "4MB")
    store.trajectory("wide").append(action={}, reward=1.0, observation="x" * 5_000_000)
    run_export(store, form, "out.jsonl")
    assert len(json.loads(Path("out.jsonl").read_text())["observation"]) == 5_000_000


def test_json_keeps_every_column_whatever_their_names():
    printed = io.StringIO()
    text_formats.write_json(printed, ["a", "a", "a_2"], [(1, 2, 3)], lines=True)
    assert json.loads(printed.getvalue()) == {"a": 1, "a_2_2": 2, "a_2": 3}


def test_an_empty_store_exports_its_columns(store):
    assert run_export(store, "parquet", "out").count == run_export(store, "csv", "out.csv").count == 0
    assert "reward" in pyarrow.dataset.dataset("out").schema.names
    assert Path("out.csv").read_text().startswith("run_id,run,")


def test_text_exports_equal_what_the_sql_command_prints(source):
    query = f"""
        SELECT step, reward, action, env_params, action ->> 'x' AS "=x", cached, ended_at::DATE, [step], 'a'::BLOB AS b,
            {2**70} AS big, ' @a' AS spaced, '-1.5' AS number, TIMESTAMP '2026-01-02 03:04:05' AS t
        FROM trials WHERE run = 'values' ORDER BY step
    """
    run_export(source, "csv", "q.csv", query=query)
    run_export(source, "jsonl", "q.jsonl", query=query)
    printed, result = io.StringIO(), source.sql(query)
    text_formats.write_csv(printed, result.columns, result)
    assert Path("q.csv").read_bytes().decode() == printed.getvalue()
    with open("q.csv", newline="") as file:
        assert next(csv.DictReader(file))["'=x"] == "'=1+1"
    expected = [text_formats.strict_json(cells) for cells in source.sql(query).decoded()]
    lines = Path("q.jsonl").read_text().splitlines()
    assert [text_formats.strict_json(list(json.loads(line, parse_constant=int).values())) for line in lines] == expected


def test_the_best_configuration_is_a_test_file(source):
    outcome = run_export(source, "toml", "best.toml", "best")
    text = Path("best.toml").read_text()
    test = tomllib.loads(text)
    assert test["cmd_args"] == {"trainer": {"tp": 2}, "a": 1, "a.b": 2, "big": str(2**64), "text": 'x"\n'}
    assert test["extra_env_vars"] == {"A.B": "on"}
    assert "num_nodes = 4" in text
    assert "best: cmd_args.none is left out, because TOML has no None" in outcome.notes
    outcome = run_export(source, "toml", "all", "sweep_", "seeded")
    (path,) = Path("all").glob("*.toml")
    assert tomllib.loads(path.read_text())["cmd_args"] == {"model": "small", "tp": 1, "s": "8"}
    assert "seeded: no ok trial has a reward" in outcome.notes


def test_nothing_is_replaced_unasked_or_by_half(source):
    write("a.csv", "mine")
    write("mine/notes.txt", "mine")
    with pytest.raises(TrajstoreError, match="--force"):
        run_export(source, "csv", "a.csv", query="SELECT 1")
    with pytest.raises(TrajstoreError, match="late"):
        query = "SELECT if(range < 500000, range, error('late')) FROM range(600000)"
        run_export(source, "csv", "a.csv", query=query, force=True)
    with pytest.raises(TrajstoreError, match="no export"):
        run_export(source, "parquet", "mine", force=True)
    with pytest.raises(TrajstoreError, match="in the store"):
        run_export(source, "csv", source.path / "format.json", query="SELECT 1", force=True)
    assert {str(path): path.read_text() for path in Path().rglob("*.*")} == {"a.csv": "mine", "mine/notes.txt": "mine"}
    run_export(source, "cloudai-jsonl", "out", "best")
    run_export(source, "cloudai-jsonl", "out", "states", force=True)
    assert {path.name for path in Path("out").iterdir()} == {MARKER, "states"}
    assert {path.name for path in Path().iterdir()} == {"a.csv", "mine", "out"}


def test_the_command(source):
    command = ["export", "--store", source.path]
    done = cli(*command, "stat*", "--format", "cloudai-csv")
    assert done.stdout == HEADER + "1,{'x': 1},1.0,[]\n"
    assert "1 failed" in done.stderr
    assert "wrote 5 rows" in cli(*command, "states", "--typed", "-o", "a.JSONL").stderr
    assert [json.loads(line)["x"] for line in Path("a.JSONL").read_text().splitlines()] == [1, 2, 3, 4, 5]
    assert "did you mean 'states'" in cli(*command, "statez", status=1).stderr
    assert "give --format" in cli(*command, "-o", "out", status=2).stderr


def test_a_run_of_episodes_is_not_left_out_silently(store):
    with store.episode("played", observation=0) as episode:
        episode.step(action=1, reward=1.0, observation=1, terminated=True)
    store.flush()
    done = cli("export", "played", "--format", "jsonl")
    assert "--query 'from steps'" in done.stderr
    assert [(row["run"], row["total_reward"]) for row in map(json.loads, done.stdout.splitlines())] == [("played", 1.0)]
