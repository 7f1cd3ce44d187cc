"""Trials that were stored before there were job keys: whole, masked, and reused only once they are completed."""

import shutil

import pytest
from cloudai_trees import Sweep
from helpers import PROJECT, cli, column

from trajstore import Store, events, identity, values

OLD_SCOPE = "Trainer@alpha:" + "0" * 20
SECRET = "s3cr3t-made-up-value"
TRIALS_AS_RELEASED = "SELECT * EXCLUDE (config) FROM trials"  # No earlier version stored a configuration.
WHOLE = "SELECT run, step, trial_id, action, reward, status, cached FROM trials ORDER BY run, position"


def test_ingested_trials_are_shared_again_once_their_folders_are_ingested():
    with Store(shutil.copytree(PROJECT / "tests/stores/format-1", ".trajstore")) as store:
        sweeps = "SELECT {} FROM trials WHERE run LIKE 'llama-sweep%' GROUP BY ALL"
        before = store.sql(WHOLE).fetchall()
        assert store.sql(sweeps.format("job_key, scope = 'run:' || run_id")).fetchall() == [(None, True)]
        assert "ingest its folder again" in cli("runs").stderr
        assert store.ingest(PROJECT / "examples/results", config=PROJECT / "examples/config").new_rows == 0
        assert store.sql(WHOLE).fetchall() == before
        assert store.sql(sweeps.format("job_key IS NULL, scope LIKE 'run:%'")).fetchall() == [(False, False)]


def record_as_the_first_launcher(store, sweep, action):
    run = {"time_ns": 1, "run_id": identity.run_id("name", sweep.run), "run": sweep.run, "scope": OLD_SCOPE}
    trial = {"action": values.to_json(action), "action_digest": identity.digest(action), "reward": 0.5, "nodes": 1}
    opened = events.RunOpened(**run, mirror=run["run_id"])
    recorded = events.TrialRecorded(**run, trial=7, step=1, observation='{"throughput":0.5}', **trial)
    store._engine.writer.append([opened, recorded])


@pytest.mark.many_cases
def test_the_launchers_trials_are_completed_by_their_folder(store, state):
    sweep = Sweep("results", nodes=1, node_list=("n1", "n2"), job_id=40).add({"tp": 1}, 0.5)
    record_as_the_first_launcher(store, sweep, {"tp": 1})
    assert store.trajectory("asks", OLD_SCOPE).find({"tp": 1}) is None
    assert column(store, "SELECT job_key FROM trials") == [None]
    assert "ingest its folder" in column(store, "SELECT scope_note FROM runs WHERE run <> 'asks'")[0]
    before = store.sql(WHOLE).fetchall()
    for _ in range(2):
        store.ingest("results")
    assert column(store, "SELECT count(*) FROM internal.completions") == [1]
    assert store.sql(WHOLE).fetchall() == before
    facts = (
        "SELECT job_key, config, t.scope, r.scope, nodes, job_id, path, node_info FROM trials t JOIN runs r USING (run)"
    )
    with Store("fresh") as fresh:
        fresh.ingest("results")
        (expected,) = fresh.sql(facts).fetchall()
    assert store.sql(facts).fetchall() == [expected]
    assert store.trajectory("asks again", expected[2]).find({"tp": 1}).run == sweep.run


def test_stored_credentials_are_masked_in_the_tables(store, monkeypatch):
    test = {"extra_env_vars": {"HF_TOKEN": SECRET}}
    sweep = Sweep("results", definition=test).add({"extra_env_vars.DB_PASSWORD": SECRET}, 0.5)
    with open(sweep.trajectory, "a") as file:
        file.write(f"2,\"{{'api_key': '{SECRET}',\n")
    with monkeypatch.context() as unmasked, Store("old") as old:
        unmasked.setattr("trajstore.credentials.mask", lambda value, *_: value)
        unmasked.setattr("trajstore.credentials.mask_text", lambda text, *_: text)
        unmasked.setattr("trajstore.credentials.mask_rows", lambda rows: rows)
        old.ingest("results")
        old.trajectory("recorded").append(action={"api_key": SECRET}, status="failed", error=f"HF_TOKEN={SECRET}")
        assert SECRET in column(old, "SELECT settings FROM runs WHERE settings IS NOT NULL")[0]
    shutil.copytree("old/log", store.path / "log", dirs_exist_ok=True)
    shown = [store.sql(query).fetchall() for query in ("FROM runs", TRIALS_AS_RELEASED, "FROM bad_lines")]
    assert [len(rows) for rows in shown] == [2, 2, 1]
    assert SECRET not in repr(shown)
