"""One typed column per parameter and metric, with no value rounded, dropped or taken for another."""

import math

import pytest

from trajstore import Store
from trajstore.errors import QueryError

FIXED = 9  # The columns before the fields. Three more follow them.
ODD_NAMES = ["", "a.b", "it's", 'say "x"', "a/b~0", "*", "{}", "é", "nul\0", "-- x"]
RUNS = {
    "types": [
        {"int": 1, "real": 1, "text": "1", "flag": True, "mixed": 1, "huge": 2**64, "edge": 2**53 + 1, "list": [1]},
        {"int": -(2**63), "real": math.nan, "text": "null", "flag": None, "mixed": "1", "huge": 1, "edge": 0.5},
        {"int": 2**63 - 1, "real": -math.inf, "text": 'a"\n', "flag": False, "mixed": True},
    ],
    "odd": [{name: index for index, name in enumerate(ODD_NAMES)}],
    "bare": [{}],
    "whole": [{"x": 1}],
    "fraction": [{"x": 1.5}],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("flat")) as store:
        for name, actions in RUNS.items():
            run = store.trajectory(name)
            for step, action in enumerate(actions, 1):
                run.append(step=step, action=action, reward=1.0, observation=None)
        store.trajectory("names").append(
            step=1, action={"step": 2, "lr": 3, "LR": 4, "n": 5}, env_params={"n": 6}, reward=1, observation={"n": 7}
        )
        run = store.trajectory("unnamed")
        for step, observation in enumerate([[1.5, math.inf], [], 2.5], 1):
            run.append(step=step, action={}, reward=1.0, observation=observation)
        yield store


def fields(store, run):
    result = store.sql(f"FROM flat_trials('{run}')")
    columns = zip(result.columns, result.types, zip(*result.fetchall(), strict=True), strict=True)
    return {name: (kind, list(cells)) for name, kind, cells in list(columns)[FIXED:-3]}


def test_each_column_has_a_type_that_loses_nothing(store):
    assert repr(fields(store, "types")) == repr(
        {
            "edge": ("JSON", ["9007199254740993", "0.5", None]),
            "flag": ("BOOLEAN", [True, None, False]),
            "huge": ("JSON", ["18446744073709551616", "1", None]),
            "int": ("BIGINT", [1, -(2**63), 2**63 - 1]),
            "list": ("JSON", ["[1]", None, None]),
            "mixed": ("JSON", ["1", '"1"', "true"]),
            "real": ("DOUBLE", [1.0, math.nan, -math.inf]),
            "text": ("VARCHAR", ["1", "null", 'a"\n']),
        }
    )


def test_names_that_collide_are_all_qualified(store):
    assert {name: cells for name, (_, cells) in fields(store, "names").items()} == {
        "action.step": [2],
        "action.lr#2": [3],
        "action.LR#1": [4],
        "action.n": [5],
        "env_params.n": [6],
        "metrics.n": [7],
    }


def test_a_name_may_hold_any_character(store):
    shown = {"": "action.", "nul\0": "nul?"}
    assert fields(store, "odd") == {shown.get(name, name): ("BIGINT", [at]) for at, name in enumerate(ODD_NAMES)}


def test_unnamed_observations_get_columns(store):
    assert fields(store, "unnamed") == {
        "observation": ("DOUBLE", [None, None, 2.5]),
        "observation.0": ("DOUBLE", [1.5, None, None]),
        "observation.1": ("DOUBLE", [math.inf, None, None]),
    }


def test_no_parameters_and_no_runs(store):
    assert fields(store, "bare") == {}
    assert store.sql("FROM flat_trials('nothing')").fetchall() == []


def test_a_filter_never_meets_the_values_of_other_runs(store):
    assert store.sql("SELECT step FROM flat_trials('whole') WHERE x = 1").fetchall() == [(1,)]


def test_a_bound_pattern_gets_the_columns_of_all_runs(store):
    assert store.sql("SELECT x, int FROM flat_trials(?)", ["fraction"]).fetchall() == [(1.5, None)]


@pytest.mark.parametrize(("run", "message"), [("fraction", "does not fit"), ("odd", "has no column")])
def test_the_shape_of_other_runs_is_an_error(store, run, message):
    with pytest.raises(QueryError, match=message):
        store.sql("SELECT x FROM flat_trials('whole') UNION ALL SELECT x FROM flat_trials(?)", [run]).fetchall()
