"""A Harbor job gives one episode for each trial or step, and one experiment for each agent and model."""

import json

import pytest
from helpers import write

from trajstore import Store


def trajectory(folder, name="trajectory.json", agent="codex"):
    steps = [{"step_id": n, "source": source, "message": folder} for n, source in enumerate(["user", "agent"], 1)]
    write(f"{folder}/{name}", json.dumps({"schema_version": "ATIF-v1.8", "agent": {"name": agent}, "steps": steps}))


def graded(reward):
    return {"verifier_result": None if reward is None else {"rewards": {"reward": reward}}}


def result(folder, reward, model="gpt", steps=(), **more):
    found = {
        "task_name": "fix",
        "trial_name": folder,
        "config": {"agent": {"name": "codex"}},
        "agent_info": {"name": "codex", "model_info": {"name": model}},
        "step_results": [{"step_name": f"s{n}"} | graded(step) for n, step in enumerate(steps)] or None,
    }
    write(f"{folder}/result.json", json.dumps(found | graded(reward) | more, indent=4))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("harbor") / "store") as store:
        yield store


def episodes(store, job):
    query = """
        SELECT experiment, run, steps, total_reward, metadata ->> '$.harbor.trial_reward'
        FROM runs LEFT JOIN episodes USING (run_id, run) WHERE starts_with(experiment, ?) ORDER BY ALL
    """
    return store.sql(query, [job]).fetchall()


def test_a_job_counts_each_trial_once_in_its_agents_experiment(shared):
    for folder in ("a/agent", "a/user-agent", "m/steps/s0/agent", "bad/steps/s0/agent"):
        trajectory(f"job/{folder}")
    trajectory("job/a/agent", "trajectory.summary.json")
    result("job/a", 1)
    result("job/silent", 0.5)
    write("job/silent/agent/trajectory.json", "")
    result("job/crashed", None, reward_valid=False, exception_info={"exception_type": "SandboxBuildFailedError"})
    result("job/m", 0.25, "org/big", steps=[1, 0.25])
    result("job/bad", 1, "org/big", steps=[1], reward_valid=False)
    write("job/bad/steps/s0/verifier/reward.txt", "1")
    write("job/result.json", json.dumps({"n_total_trials": 5, "stats": {}}, indent=4))
    summary = shared.ingest("job")
    assert (summary.problems, summary.not_loaded) == ([], [])
    assert episodes(shared, "job") == [
        ("job__codex__gpt", "a", 2, 1, None),
        ("job__codex__gpt", "crashed", 0, 0, None),
        ("job__codex__gpt", "silent", 0, 0.5, None),
        ("job__codex__gpt__parts", "a/summary", 2, 0, None),
        ("job__codex__org_big", "bad/s0", 2, 0, "0.0"),
        ("job__codex__org_big", "m/s0", 2, 1, "0.25"),
        ("job__codex__org_big", "m/s1", 0, 0.25, "0.25"),
    ]
    assert shared.sql("FROM runs WHERE contains(source, 'user-agent')").fetchall() == []


def test_a_late_trajectory_replaces_the_placeholder_and_a_simulated_user_is_no_episode(shared, monkeypatch):
    result("late/t", 1)
    trajectory("late/t/user-agent", agent="simulated")
    with monkeypatch.context() as earlier:  # An earlier version took the user for a trial.
        earlier.setattr("trajstore.ingest.formats.atif.harbor._USER_FOLDER", None)
        earlier.setattr("trajstore.ingest.formats.protocol.Parser.reading", 0)
        shared.ingest("late")
    query = (
        "SELECT run, steps, total_reward FROM runs LEFT JOIN episodes USING (run_id, run) WHERE source LIKE '%/late/%'"
    )
    assert sorted(shared.sql(query).fetchall()) == [("t", 0, 1), ("user-agent", 2, 0)]
    trajectory("late/t/agent")
    shared.ingest("late")
    assert shared.sql(query).fetchall() == [("t", 2, 1)]
    assert shared.sql("FROM episodes WHERE run = 'user-agent'").fetchall() == []
