"""Real CloudAI output and public fault reports, where they lie beside the project."""

import json
import math

import pytest

from trajstore import Store

WORDS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def exact(value):
    """Text in which 1, 1.0, True and "1" differ and NaN equals NaN."""

    def numbers(item):
        if isinstance(item, dict):
            return {key: numbers(member) for key, member in item.items()}
        if isinstance(item, list):
            return list(map(numbers, item))
        return WORDS.get(item, item)

    return json.dumps(numbers(value), sort_keys=True)


def records(store, query):
    result = store.sql(query)
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


@pytest.fixture(scope="module", params=[False, True], ids=["bare", "configured"])
def ingested(request, corpus, tmp_path_factory):
    """For each iteration folder: what is expected of its tree and of it, and its run, trials and best trial."""
    trees = sorted(path.parent for path in corpus.glob("cloudai/*/expected.json"))
    with Store(tmp_path_factory.mktemp("corpus")) as store:
        summary = store.ingest(tree / "results" for tree in trees)
        assert (summary.bad_lines, summary.problems, summary.warnings) == (0, [], [])
        for tree in trees if request.param else []:
            summary = store.ingest(tree / "results", config=tree / "config")
            assert (summary.new_rows, summary.warnings) == (0, [])
        runs = {run["source"].rpartition("/")[0]: run for run in records(store, "FROM runs")}
        trials = records(store, "FROM trials ORDER BY position")
        best = {trial["run_id"]: trial for trial in records(store, "FROM best_trials")}
    cases = []
    for tree in trees:
        about = json.loads((tree / "expected.json").read_text())
        for expected in about["trajectories"]:
            run = runs.pop(str(tree / expected["dir"]))
            own = [trial for trial in trials if trial["run_id"] == run["run_id"]]
            cases.append((about, expected, run, own, best.get(run["run_id"])))
    assert len(cases) >= 12
    assert runs == {}
    return request.param, cases


def steps(ingested):
    for about, expected, _, trials, _ in ingested[1]:
        for step, trial in zip(expected["steps"], trials, strict=True):
            yield about, expected, step, trial


def test_values_keep_their_types(ingested):
    for about, _, step, trial in steps(ingested):
        reward = None if about["generation"] == "merged" and step["reward"] == "NaN" else step["reward"]
        assert (trial["step"], exact(trial["reward"])) == (step["step"], exact(reward))
        for name in ("action", "env_params", "observation"):
            assert exact(json.loads(trial[name])) == exact(step[name]), (trial["run"], step["step"])


def test_cache_hits_times_and_metrics(ingested):
    for _, expected, step, trial in steps(ingested):
        where = (trial["run"], step["step"])
        assert trial["cached"] == (step.get("cache_hit_of") is not None), where
        assert trial["elapsed_s"] == step.get("elapsed_sec"), where
        metrics = dict(zip(expected["metrics"], step["observation"], strict=True)) if "metrics" in expected else None
        assert exact(json.loads(trial["metrics"] or "null")) == exact(metrics), where
        assert trial["settled"], where


def test_best_step(ingested):
    for _, expected, run, _, best in ingested[1]:
        if expected["best_step"] is not None:
            assert (best["step"], best["reward"]) == (expected["best_step"], expected["best_reward"]), run["run"]


def test_space_and_gpus_come_from_the_configuration_alone(ingested):
    configured, cases = ingested
    for about, expected, run, _, _ in cases:
        assert run["run"] == expected["dir"].removeprefix("results/")
        assert run["gpus_per_node"] == (about["gpus_per_node"] if configured else None), run["run"]
        if "space_size" in expected:
            assert run["space_size"] == (expected["space_size"] if configured else None), run["run"]
            assert exact(json.loads(run["space"] or "null")) == exact(expected["param_space"] if configured else None)
            assert (run["scope_note"] is None) == configured, run["run"]  # These trees have no job scripts.


def test_fault_cases(corpus, store):
    files = sorted(corpus.glob("faults/*/trajectory.*"))
    store.ingest(files)
    trials = records(store, "FROM trials ORDER BY position")
    bad_lines = records(store, "FROM bad_lines ORDER BY line")
    assert len(files) >= 10
    for file in files:
        expected = json.loads(file.with_name("expected.json").read_text())
        own = [trial for trial in trials if trial["run"] == file.parent.name]
        assert [trial["step"] for trial in own] == expected["steps"], file
        assert exact([trial["reward"] for trial in own]) == exact(expected["rewards"]), file
        assert len({trial["identity"] for trial in own}) == expected["distinct_identities"], file
        assert [bad["line"] for bad in bad_lines if bad["path"] == str(file)] == expected["rejected_lines"], file
