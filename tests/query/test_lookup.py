"""`trajstore lookup`: a hit, or why there is none."""

import json

import pytest
from helpers import cli

from trajstore import Store
from trajstore.engine import Engine
from trajstore.query.cache.lookup import lookup
from trajstore.query.cache.policy import CachePolicy


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("lookup")) as store:
        run = store.trajectory("a", "h100")
        run.append(action={"tp": 4, "pp": 1}, reward=0.5, observation=[2.0])
        run.append(action={"tp": 8, "pp": 2}, status="failed")
        run.append(action={"ep": 2}, reward=0.1, observation=[], env_params={"seq": 8})
        store.trajectory("b", "b200").append(action={"tp": 4, "pp": 1}, reward=0.9, observation=[])
    return store.path


def test_a_hit_is_printed(path):
    hit = json.loads(
        cli("--store", path, "lookup", "--action", '{"pp": 1, "tp": 4}', "--run", "a", "--format", "json").stdout
    )
    assert [hit[name] for name in ("hit", "run", "step", "reward", "observation")] == [True, "a", 1, 0.5, [2.0]]


def test_two_scopes_are_not_chosen_between(path):
    assert (
        "2 scopes have this trial" in cli("--store", path, "lookup", "--action", '{"pp": 1, "tp": 4}', status=2).stderr
    )


def test_a_miss_exits_1_and_names_the_type_that_differs(path):
    done = cli("--store", path, "lookup", "--action", '{"tp": 4.0, "pp": 1}', "--scope", "h100", status=1)
    assert done.stdout == ""
    assert done.stderr == "miss\n  the nearest trial is step 1 of a: action 'tp' is 4 (int), not 4.0 (float)\n"


@pytest.mark.parametrize(
    ("action", "env", "scope", "reason"),
    [
        ({"tp": 4}, {}, "h100", "the nearest trial is step 1 of a: it also has action 'pp' = 1"),
        ({"ep": 2}, {"seq": 9}, "h100", "the nearest trial is step 3 of a: env_params 'seq' is 8, not 9"),
        ({"tp": 8, "pp": 2}, {}, "h100", "step 2 of a is this trial, but its status is failed"),
        ({"ep": 2}, {"seq": 8}, "b200", "the scope h100 has it: step 3 of a"),
        ({"tp": 4}, {}, "h10", "no run has the scope 'h10'; did you mean 'h100'?"),
    ],
)
def test_a_miss_is_explained(path, action, env, scope, reason):
    found = lookup(Engine(path), action, env, scope, CachePolicy())
    assert (found.hits, found.reasons[0]) == ([], reason)
