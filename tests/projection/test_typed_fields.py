"""`params` and `results`: no value is rounded or taken for another key's, and no mix of keys breaks a query."""

import json
import math
import subprocess

import pytest
from helpers import DUCKDB, HEADER, PLAIN, column, row, slot_files, write

from trajstore.projection.resolve import fields


@pytest.fixture(params=[1, 1000], ids=["a slot each", "one slot"])
def add(request, store, monkeypatch):
    """Records each action and publishes it at once."""
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", request.param)
    run = store.trajectory("a")

    def add(*actions, **trial):
        for action in actions:
            run.append(action=action, **{"reward": 1.0, "observation": []} | trial)
            store.sql("SELECT 1")

    return add


def typed(store, name):
    """The type and values of a parameter. The shell must show the same."""
    query = f'SELECT params."{name}" FROM trials ORDER BY step'
    result, as_text = store.sql(query), f"SELECT coalesce(#1::VARCHAR, '-') FROM ({query})"
    command = [DUCKDB, *PLAIN, "-readonly", store.path / "store.duckdb", "-c", as_text]
    assert subprocess.run(command, capture_output=True, text=True).stdout.splitlines() == column(store, as_text)
    return result.types[0], [value for (value,) in result.fetchall()]


@pytest.mark.many_cases
def test_a_value_that_does_not_fit_its_keys_type_is_kept_apart(store, add):
    add({"real": 1, "edge": 2**53 + 1, "mixed": 1, "flag": True, "big": 2**63 - 1, "none": None})
    assert typed(store, "edge") == ("BIGINT", [2**53 + 1])
    add({"real": math.inf, "edge": 0.5, "mixed": "1", "flag": 1, "big": -1}, {"mixed": [1], "huge": 2**64})
    assert typed(store, "real") == ("DOUBLE", [1.0, math.inf, None])
    assert typed(store, "edge") == ("DOUBLE", [None, 0.5, None])
    assert typed(store, "edge#other") == ("JSON", ["9007199254740993", None, None])
    assert typed(store, "mixed") == ("BIGINT", [1, None, None])
    assert typed(store, "mixed#other") == ("JSON", [None, '"1"', "[1]"])
    assert typed(store, "flag") == ("BIGINT", [None, 1, None])
    assert typed(store, "flag#other") == ("JSON", ["true", None, None])
    assert typed(store, "big") == ("BIGINT", [2**63 - 1, -1, None])
    assert typed(store, "huge") == ("JSON", [None, None, "18446744073709551616"])
    assert typed(store, "none")[1] == [None] * 3
    assert column(store, "SELECT step FROM trials WHERE params.edge < 1") == [2]


@pytest.mark.many_cases
def test_a_stray_text_does_not_change_how_numbers_sort(store, add):
    for value in ("oom", 9.0, 100.0, "oom"):
        add({"tp": 1, "bs": 4}, env_params={"seq": 8, "bs": 2}, observation={"speed": value})
    query = """SELECT arg_max(step, results.speed), avg(results.speed), count(results."speed#other") FROM trials"""
    assert store.sql(query).fetchall() == [(3, 54.5, 2)]
    assert column(store, "SELECT DISTINCT params FROM trials") == [{"bs": 4, "env_params.bs": 2, "seq": 8, "tp": 1}]


@pytest.mark.many_cases
def test_keys_that_differ_in_case_stay_apart(store, add):
    add({"LR": 1})
    assert typed(store, "LR") == ("BIGINT", [1])
    add({"lr": 2, "LR#2": 3}, {"Lr": 4})
    assert column(store, "SELECT params FROM trials ORDER BY step") == [
        dict.fromkeys(["LR#2", "LR#4", "Lr#3", "lr"]) | own for own in ({"LR#4": 1}, {"lr": 2, "LR#2": 3}, {"Lr#3": 4})
    ]


@pytest.mark.many_cases
def test_a_key_may_hold_any_character(store, add):
    keys = ["", "a.b", "it's", 'say "x"', "a/b~0", "*", "é", "nul\0", "-- x", "\x01", "@0", "step", "_", "a\\"]
    add(*({key: str(index)} for index, key in enumerate(keys)))
    found = [
        {k: v for k, v in params.items() if v} for params in column(store, "SELECT params FROM trials ORDER BY step")
    ]
    shown = {"": "?#2", "nul\0": "nul?", "\x01": "?"}
    assert found == [{shown.get(key, key): str(index)} for index, key in enumerate(keys)]
    assert typed(store, "-- x")[1][8] == "8"


def test_env_params_and_metrics_are_typed_too(store, add):
    assert column(store, "SELECT count(params) FROM trials") == [0]
    add({"tp": 2}, env_params={"seq": 8}, observation={"latency": 1.5})
    add({"tp": 2}, env_params={"seq": 16}, observation={"latency": 2})
    query = "SELECT params.tp, sum(params.seq), avg(results.latency) FROM trials GROUP BY ALL"
    assert store.sql(query).fetchall() == [(2, 24, 1.75)]
    assert column(store, "SELECT params.seq FROM best_trials") == [8]


@pytest.mark.many_cases
def test_keys_past_the_limit_stay_in_the_json(store, add, monkeypatch):
    monkeypatch.setattr(fields, "MOST_FIELDS", 3)
    add({"tp": 1}, dict.fromkeys("abcd", 2), {"x": 3, "tp": 4})
    assert column(store, "SELECT params FROM trials ORDER BY step") == [
        {"tp": 1, "x": None},
        {"tp": None, "x": None},  # One object with more keys than the limit does not use it up.
        {"tp": 4, "x": 3},
    ]
    add({"y": 5, "z": 6})
    assert store.sql("SELECT params, action ->> 'z' FROM trials WHERE step = 4").fetchall() == [
        ({"tp": None, "x": None, "y": 5}, "6")
    ]
    store.trajectory("b").append(action={"a": 1}, reward=1.0, observation=[])
    store._engine.projection.rebuild()
    assert column(store, "SELECT params FROM trials")[0].keys() == {"tp", "x", "y"}


def test_one_odd_row_among_many_alike_is_noticed(store, monkeypatch):
    monkeypatch.setattr(fields, "_MANY_ROWS", 10)
    monkeypatch.setattr("trajstore.projection.feed._BATCH_BYTES", 1)
    odd = [{"a": 2**53 + 1, "b": "x"}, {"a": 0.5, "b": 'x","c":"y'}, {"a": 1, "b": "x", "c": 1}]
    for number, actions in enumerate([[{"a": 1, "b": "x"}] * 20, odd]):
        lines = [json.dumps({"step": step, "action": one, "reward": 1}) + "\n" for step, one in enumerate(actions)]
        store.ingest(write(f"r{number}/trajectory.jsonl", "".join(lines)))
    store._engine.projection.rebuild()
    found = column(store, "SELECT to_json(params) FROM trials WHERE run = 'r1' ORDER BY step")
    odd[0] |= {"a": None, "a#other": 2**53 + 1}
    assert list(map(json.loads, found)) == [{"c": None, "a#other": None} | action for action in odd]


def test_a_short_job_leaves_a_large_slot_alone_and_loads_no_scope(store, monkeypatch):
    store.ingest(write("big/trajectory.csv", HEADER + "".join(map(row, range(30_000)))))
    (large,), (scope,) = slot_files(store.path, "trials"), column(store, "SELECT scope FROM runs")
    monkeypatch.delattr("trajstore.query.cache.stored_trials._WholeScope")
    run = store.trajectory("job", scope)
    assert run.find({"x": 7}).reward == 7
    run.append(action={"new": "key"}, reward=1.0, observation={"first": 1})
    assert column(store, "SELECT count(params.new) + count(params.x) FROM trials") == [30_001]
    assert slot_files(store.path, "trials")[0] == large


def test_a_row_unlike_those_before_it_is_noticed_without_a_survey(store, monkeypatch):
    monkeypatch.setattr(fields, "_MANY_ROWS", 3)
    monkeypatch.setattr("trajstore.projection.resolve.trials._STAGED_BYTES", 0)
    alike, count_alike = [], fields.Fields.count_alike
    monkeypatch.setattr(
        fields.Fields, "count_alike", lambda *given: alike.append(given[1]["param"].total()) or count_alike(*given)
    )
    run, expected = store.trajectory("bulk", cache=False), []
    usual = {"action": {"x": 1}, "observation": {"m": 0.5}, "error": None}
    changes = [{}, {}, {"action": {"x": 1.5}}, {}, {"observation": {"m": 0.5, "n": 2}}, {}, {"error": "late"}, {}, {}]
    for change in changes:
        for trial in (usual, usual, usual, usual | change):
            run.append(**trial, reward=1.0, status="failed" if trial["error"] else "ok")
            expected.append((trial["action"]["x"], trial["observation"].get("n"), trial["error"]))
        store.sql("SELECT 1")
    assert alike == [4, 4, 4]  # The second and the last two.
    assert store.sql("SELECT params.x, results.n, error FROM trials ORDER BY position").fetchall() == expected
    counted = json.loads((store.path / "tables/shell/current/manifest.json").read_bytes())["fields"]["param"]["counts"]
    assert counted == {"x": {"small": 35, "DOUBLE": 1}}


def test_samples_from_the_parser_give_the_columns_and_counts_of_a_survey(store, monkeypatch):
    monkeypatch.setattr(fields, "_MANY_ROWS", 3)
    monkeypatch.setattr("trajstore.projection.resolve.trials._STAGED_BYTES", 0)
    sampled, count_alike = [], fields.Fields.count_alike
    monkeypatch.setattr(fields.Fields, "count_alike", lambda *given: sampled.append(given[1]) or count_alike(*given))
    files = [[1, (1, 2)], [2, (3, 4)], [2**53 + 1, 3], [0.5, 4]]  # The last two each bring a new kind of value.
    for number, (odd, usual) in enumerate(files):
        lines = [row(step, x=odd if step == 7 else usual) for step in range(30)]
        store.ingest(write(f"r{number}/trajectory.csv", HEADER + "".join(lines) + "no row\n"))
    assert [sorted(shapes["param"].values()) for shapes in sampled] == [[1, 29]]
    found = store.sql('SELECT params.x, params."x#other" FROM trials WHERE step IN (7, 8) ORDER BY run, step')
    expected = [(1, None), (None, "[1,2]"), (2, None), (None, "[3,4]")]
    assert found.fetchall() == [*expected, (None, str(2**53 + 1)), (3, None), (0.5, None), (4, None)]
    counted = json.loads((store.path / "tables/shell/current/manifest.json").read_bytes())["fields"]["param"]["counts"]
    assert counted == {"x": {"small": 60, "JSON": 58, "large": 1, "DOUBLE": 1}}
