"""The trajectory.csv or trajectory.jsonl that follows a recorded run."""

import ast
import math
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import HEADER, column, write

from trajstore import EnvParamsSample, Store

CSV = Path("out/trajectory.csv")
ROWS = ["1,{'x': 1},1.0,[1.0]\n", "2,{'x': 2},2.0,[2.0]\n"]


def add(run, x, **more):
    return run.append(**{"action": {"x": x}, "reward": float(x), "observation": [float(x)]} | more)


def mirrored(store, **options):
    return Store(store.path).trajectory("a", "s", iteration_dir="out", **options)


@pytest.mark.parametrize("before", [None, "", HEADER, HEADER.strip()])
def test_there_is_one_header_across_reopenings(store, before):
    if before is not None:
        write(CSV, before)
    add(mirrored(store), 1), add(mirrored(store), 2)
    assert CSV.read_text() == HEADER + "".join(ROWS)


def test_cloudais_loader_reads_it(store):
    run, action = mirrored(store, components=[EnvParamsSample]), {"text": "a,\"b'\n", "n": np.int64(4)}
    add(run, 1, action=action, observation={"latency": 2.5}, env_params={"seq": 8})
    run.append(action={"x": 2}, status="rejected", env_params={})
    run.append(action={"x": 3}, status="failed", env_params={})
    frame = pandas.read_csv(run.output_path)
    assert frame["step"].tolist() == [1, 3]
    cells = [frame[name].map(ast.literal_eval).tolist() for name in ("action", "observation", "env_params")]
    assert cells == [[action, {"x": 3}], [[2.5], []], [{"seq": 8}, {}]]


def test_another_header_is_refused_and_left_alone(store):
    write(CSV, "step,reward\n")
    with pytest.raises(ValueError, match="expected the header step,action,reward,observation"):
        mirrored(store)
    assert CSV.read_text() == "step,reward\n"


@pytest.mark.parametrize("torn", ["2,{'x", "2,{'x': 2},2.0,", "2,{'x': 2},2.0,[2."])
def test_a_row_torn_by_a_crash_is_written_again_on_a_line_of_its_own(store, torn):
    run = mirrored(store)
    add(run, 1), add(run, 2)
    write(CSV, HEADER + ROWS[0] + torn)
    mirrored(store)
    assert CSV.read_text() == f"{HEADER}{ROWS[0]}{torn}\n{ROWS[1]}"


def test_a_mirror_that_cannot_be_written_costs_no_trial(store):
    run = mirrored(store, file_type="jsonl")
    write("out", "a file in the way")
    with pytest.warns(UserWarning, match="cannot write the mirror"):
        add(run, 1)
    Path("out").unlink()
    add(run, 2)
    assert run.output_path.read_text().splitlines() == [
        '{"step":1,"action":{"x":1},"reward":1.0,"observation":[1.0]}',
        '{"step":2,"action":{"x":2},"reward":2.0,"observation":[2.0]}',
    ]


@pytest.mark.parametrize("file_type", ["csv", "jsonl"])
def test_ingesting_it_at_any_time_doubles_nothing(store, file_type):
    run = mirrored(store, file_type=file_type)
    add(run, 1)
    store.ingest("out")
    for more in ({"reward": math.nan}, {"reward": -math.inf}, {"reward": None, "status": "failed"}):
        add(run, 2, **more)
    for value in (np.array([1, 2]), {1: b"2"}, {3}, 2**70, math.nan, "é\n"):
        add(run, 3, action={"x": value})
    store.ingest("out")
    assert store.sql("SELECT run, count(*) FROM trials GROUP BY run").fetchall() == [("a", 10)]
    assert column(store, "SELECT run FROM runs UNION ALL SELECT text FROM bad_lines") == ["a"]


def test_foreign_rows_that_resemble_ours_are_kept_and_do_not_stand_in_for_them(store):
    foreign = "1,{'x': 1},5.0,[5.0]\n1,{'x': 9},1.0,[1.0]\n"
    write(CSV, HEADER + foreign)
    store.ingest("out")
    add(store.trajectory("a", "s"), 1)
    mirrored(store)
    assert CSV.read_text() == HEADER + foreign + ROWS[0]
    store.ingest("out")
    found = store.sql("SELECT run, action->>'x', reward FROM trials ORDER BY ALL").fetchall()
    assert found == [("a", "1", 1.0), ("out", "1", 5.0), ("out", "9", 1.0)]
