"""A sweep that is run again in the same folder, which replaces sidecars and rows one after the other."""

import os
import shutil
from pathlib import Path

import pytest
from cloudai_trees import Sweep, toml
from helpers import column, snapshot, write

from trajstore import Store

LATER = "2026-03-01T15:00:00"
LARGE = {"cmd_args": {"model": "large"}}
FACTS = "SELECT (reward, status, elapsed_s, nodes, env_params::VARCHAR, settled) FROM trials ORDER BY attempt, position"
HITS = "SELECT (run, reward, scope, job_key) FROM internal.reusable"

# What the old run has and the new one has instead.
CHANGES = {
    "standalone": ({"system": "standalone"}, {"definition": LARGE}, {}, {}),
    "slurm": ({}, {"nodes": 4}, {}, {}),
    "sbatch": ({"system": "single-sbatch"}, {"definition": LARGE}, {}, {}),
    "partition": ({}, {"partition": "other"}, {}, {}),
    "variable": ({"variables": {"A": "1"}}, {"directives": ("--exclusive",)}, {}, {}),
    "sbatch-partition": ({"system": "single-sbatch"}, {"partition": "other"}, {}, {}),
    "job": ({}, {}, {"state": "FAILED"}, {}),
    "new-job": ({}, {}, {}, {"state": "FAILED"}),
    "sbatch-job": ({"system": "single-sbatch"}, {}, {"state": "TIMEOUT"}, {}),
    "env": ({"system": "standalone", "generation": "legacy"}, {}, {"env": {"s": 1}}, {"env": {"s": 2}}),
    "metadata": ({"system": "standalone"}, {}, {"env": {"s": 1}}, {"env": {"s": 2}}),
    "failure": ({}, {"definition": {"agent_config": {"rewards": {"metric_failure": 0}}}}, {"observation": [-1]}, {}),
}
ORDERS = {
    "run": ("test-run.toml", "*.sh", "node-n01.toml", "slurm-job.toml", "trajectory.csv", "env.csv", "metadata.csv"),
    "copy": ("env.csv", "metadata.csv", "trajectory.csv", "test-run.toml", "slurm-job.toml", "node-n01.toml", "*.sh"),
    "scripts first": ("cloudai*.sh", "trajectory.csv", "*.toml", "env_vars.sh", "*.csv"),
    "nodes last": ("*.csv", "*.sh", "slurm-job.toml", "test-run.toml", "node-n01.toml"),
}


def hits(store):
    return set(column(store, HITS))


def ingested(name, *paths):
    with Store(name) as store:
        store.ingest(*paths, system="alpha")
        return hits(store)


def overwrite(name):
    for path in Path("rerun").rglob(name):
        shutil.copy2(path, "results" / path.relative_to("rerun"))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.many_cases
def test_no_moment_of_a_rerun_gives_a_false_hit(store, order):
    for name, (both, change, old, new) in CHANGES.items():
        Sweep("results", scenario=name, **both).add({"x": 1}, 0.5, **old)
        Sweep("rerun", scenario=name, ended=LATER, **both, **change).add({"x": 1}, 0.75, **new)
    store.ingest("results", system="alpha")
    true = hits(store) | ingested("new", "rerun")
    for name in ORDERS[order]:
        overwrite(name)
        store.ingest("results")
        assert hits(store) <= true, name
    assert hits(store) == true


def test_an_old_row_keeps_its_facts_and_waits_until_it_is_overwritten(store):
    Sweep("results").add({"x": 1}, 0.5, env={"s": 1}, state="FAILED", elapsed=1)
    Sweep("rerun", nodes=4, ended=LATER).add({"x": 1}, 0.75, env={"s": 2}, elapsed=2)
    store.ingest("results")
    old = (0.5, "failed", 1, 2, '{"s":1}')
    for name in ("*.toml", "*.sh", "metadata.csv"):
        overwrite(name)
        store.ingest("results")
        assert column(store, FACTS) == [(*old, False)]
    overwrite("trajectory.csv")
    store.ingest("results")
    assert column(store, FACTS) == [(*old, True), (0.75, "ok", 2, 4, '{"s":2}', True)]


def test_what_is_ambiguous_is_never_a_hit(store):
    def sweep(name, results="results", **options):
        return Sweep(results, system="standalone", scenario=name, **options)

    # First seen when the rerun had already replaced the folder.
    late = sweep("late").add({"x": 1}, 0.5)
    write(late.folder / "1/test-run.toml", toml(sweep("late", definition=LARGE)._test_run({"x": 1}, {})))
    # First seen when a copy had brought the new row, but not yet its folder.
    sweep("early").add({"x": 1}, 0.5)
    # A row that was edited, and whose folder a rerun then replaces.
    edited = sweep("edited").add({"x": 1}, 0.5)
    store.ingest("results", system="alpha")
    for changed in (late, edited):
        write(changed.trajectory, changed.trajectory.read_text().replace("0.5", "0.75"))
    os.utime(edited.trajectory, (1e9, 1e9))
    store.ingest("results")
    for name in ("early", "edited"):
        sweep(name, "rerun", definition=LARGE).add({"x": 1}, 0.5)
    overwrite("test-run.toml")
    store.ingest("results")
    assert hits(store) == set()
    for path in list(Path("results").rglob("test-run.toml")):
        path.unlink()
    store.ingest("results")
    assert hits(store) == set()


@pytest.mark.slow
def test_a_rerun_that_appends_ends_like_one_ingest(store):
    old = Sweep("results", system="standalone").add({"x": 1}, 0.5).add({"x": 2}, 0.25, cached=True)
    Sweep("results", system="standalone", definition=LARGE).add({"x": 3}, 0.75)
    lines = old.trajectory.read_text().splitlines(keepends=True)
    for count in (3, 4):
        write(old.trajectory, "".join(lines[:count]))
        store.ingest("results", system="alpha")
    assert column(store, "SELECT (settled, scope LIKE 'run:%') FROM trials ORDER BY position") == [
        (False, True),
        (True, True),
        (False, True),
    ]
    assert "reused" in column(store, "SELECT scope_note FROM runs")[0]
    with Store("once") as once:
        once.ingest("results", system="alpha")
        assert snapshot(store) == snapshot(once)


def test_a_further_row_of_a_copied_rerun_does_not_take_the_old_batch_job(store):
    Sweep("results", system="single-sbatch").add({"x": 1}, 0.5)
    Sweep("rerun", system="single-sbatch", ended=LATER).add({"x": 1}, 0.75).add({"x": 2}, 0.25, state="TIMEOUT")
    store.ingest("results")
    shutil.copytree("rerun", "results", dirs_exist_ok=True, ignore=shutil.ignore_patterns("slurm-job.toml"))
    store.ingest("results")
    assert hits(store) == set()
    overwrite("slurm-job.toml")
    store.ingest("results")
    assert [facts[1::4] for facts in column(store, FACTS)] == [("ok", True), ("ok", True), ("failed", True)]


@pytest.mark.parametrize("system", ["slurm", "single-sbatch"])
@pytest.mark.parametrize("job_ids", [(None, None), (7, 7), (7, 90)])
@pytest.mark.many_cases
def test_a_copied_rerun_does_not_take_the_node_metadata_of_another_cluster(store, system, job_ids):
    Sweep("results", system=system, job_id=job_ids[0]).add({"x": 1}, 0.5)
    Sweep("rerun", system=system, job_id=job_ids[1], cluster="beta", ended=LATER).add({"x": 1}, 0.75)
    store.ingest("results")
    shutil.copytree("rerun", "results", dirs_exist_ok=True, ignore=shutil.ignore_patterns("metadata"))
    store.ingest("results")
    assert 0.75 not in [reward for _, reward, _, _ in hits(store)]
    overwrite("node-n01.toml")
    store.ingest("results")
    assert {(reward, scope[:12]) for _, reward, scope, _ in hits(store)} == {
        (0.5, "Trainer@alph"),
        (0.75, "Trainer@beta"),
    }


def test_node_metadata_of_another_job_is_passed_over_even_at_first_sight(store):
    old = Sweep("results", job_id=7).add({"x": 1}, 0.5)
    new = Sweep("rerun", job_id=90, cluster="beta", ended=LATER).add({"x": 1}, 0.75)
    shutil.copytree("rerun", "results", dirs_exist_ok=True, ignore=shutil.ignore_patterns("metadata"))
    store.ingest("results")
    assert hits(store) == set()
    shutil.copy2(new.folder / "1/metadata/node-n01.toml", old.folder / "1/metadata/node-z9.toml")
    store.ingest("results")
    assert [scope[:12] for _, _, scope, _ in hits(store)] == ["Trainer@beta"]


@pytest.mark.parametrize("names_steps", [True, False])
@pytest.mark.many_cases
def test_a_copied_rerun_does_not_take_an_old_batch_job_that_shares_no_step_with_it(store, names_steps):
    old = Sweep("results", system="single-sbatch").add({"x": 1}, 0.5)
    if not names_steps:
        write(old.root / "slurm-job.toml", toml({"state": "COMPLETED", "end_time": old.ended}))
    Sweep("rerun", system="single-sbatch", ended=LATER).reject().add({"x": 2}, 0.75, state="OUT_OF_MEMORY")
    store.ingest("results")
    shutil.copytree("rerun", "results", dirs_exist_ok=True, ignore=shutil.ignore_patterns("slurm-job.toml"))
    store.ingest("results")
    assert column(store, "SELECT settled FROM trials WHERE step = 2") == [False]
    overwrite("slurm-job.toml")
    store.ingest("results")
    assert [facts[1::4] for facts in column(store, FACTS)] == [("ok", True), ("failed", True)]


def test_a_tree_first_seen_while_a_rerun_replaces_its_scripts_has_no_job_keys(store):
    old = Sweep("results").add({"x": 1}, 0.5).add({"x": 2}, 0.25)
    os.utime(old.trajectory, (1e9, 1e9))
    new = Sweep("rerun", partition="other", ended=LATER).add({"x": 1}, 0.75)
    shutil.copytree(new.folder / "1", old.folder / "1", dirs_exist_ok=True)
    store.ingest("results")
    assert column(store, "SELECT job_key FROM trials") == [None, None]


def test_rows_without_a_folder_take_nothing_from_a_rerun(store):
    for results, options, state in (("results", {}, "FAILED"), ("rerun", {"ended": LATER}, "COMPLETED")):
        copied = Sweep(results, scenario="copied", **options).add({"x": 1}, 0.5, state=state)
        copied.add({"x": 1}, 0.5, cached=results == "results")
        batch = Sweep(results, system="single-sbatch", scenario="batch", **options).add({"x": 1}, 0.5, state=state)
        shutil.rmtree(batch.folder / "1")
    store.ingest("results")
    shutil.copytree("rerun", "results", dirs_exist_ok=True)
    store.ingest("results")
    assert column(store, "SELECT status FROM trials") == ["failed"] * 3


def test_a_cached_failure_is_not_mended_by_the_job_of_a_rerun(store):
    old = Sweep("results").add({"x": 1}, 0.5, state="FAILED").add({"x": 1}, 0.5, cached=True)
    new = Sweep("rerun", ended=LATER).add({"x": 1}, 0.75).add({"x": 2}, 0.25)
    store.ingest("results")
    shutil.copytree(new.folder / "2", old.folder / "2")
    store.ingest("results")
    assert hits(store) == set()
    shutil.copytree("rerun", "results", dirs_exist_ok=True)
    store.ingest("results")
    assert 0.5 not in [reward for _, reward, _, _ in hits(store)]


def test_a_cached_row_keeps_its_sample_when_a_rerun_makes_it_a_folder(store):
    Sweep("results").add({"x": 1}, 0.5, env={"s": 1}).add({"x": 1}, 0.5, env={"s": 1}, cached=True)
    new = Sweep("rerun").add({"x": 1}, 0.5, env={"s": 1}).add({"x": 1}, 0.75, env={"s": 2})
    store.ingest("results")
    true = hits(store)
    shutil.copytree(new.folder / "2", "results" / new.folder.relative_to("rerun") / "2")
    store.ingest("results")
    overwrite("metadata.csv")
    store.ingest("results")
    assert hits(store) == true


def test_a_new_row_without_its_folder_does_not_trust_the_old_samples(store):
    def sweep(results, reward):
        return Sweep(results, "legacy", "standalone").add({"x": 1}, reward, env={"s": 1})

    sweep("results", 0.5).add({"x": 1}, 0.5, env={"s": 1}, cached=True)
    store.ingest("results", system="alpha")
    new = sweep("rerun", 0.75).add({"x": 2}, 0.25, env={"s": 2})
    true = hits(store) | ingested("new", new.root)
    shutil.copytree("rerun", "results", dirs_exist_ok=True, ignore=shutil.ignore_patterns("2", "env.csv"))
    store.ingest("results")
    assert 0.25 not in [reward for _, reward, _, _ in hits(store)]
    shutil.copytree("rerun", "results", dirs_exist_ok=True)
    store.ingest("results")
    assert hits(store) == true


@pytest.mark.slow
def test_sidecars_that_only_grow_or_are_saved_again_are_no_rerun(store):
    sweep = Sweep("results", system="standalone").add({"x": 1}, 0.5).add({"x": 2}, 0.25)
    text = 'nnodes = 2\n[test_definition]\ntest_template_name = "T"\nagent_metrics = ["m"]\ncmd_args.size = 128\n'
    for size in (-2, None):
        for step in "12":
            write(sweep.folder / step / "test-run.toml", text[:size])
        store.ingest("results", system="alpha")
    whole = ingested("once", "results")
    assert len(whole) == 2
    assert hits(store) == whole
    write(sweep.folder / "1/test-run.toml", "# Checked.\n" + text)
    write(sweep.trajectory, sweep.trajectory.read_text().replace(",0.5,", ",0.50,"))
    store.ingest("results")
    assert hits(store) == whole
    assert column(store, "SELECT settled FROM trials") == [True] * 4


def test_a_line_that_was_cut_is_no_rival_of_the_finished_one(store):
    sweeps = [Sweep("results", case=case).add({"x": 1}, 0.5) for case in "ab"]
    for reward in ("0.5", "0.55\n"):
        for sweep in sweeps:
            write(sweep.trajectory, "step,action,observation,reward\n1,{'x': 1},[1]," + reward)
        store.ingest("results")
    assert column(store, "SELECT reward FROM internal.reusable") == [0.55, 0.55]


@pytest.mark.parametrize("generation", ["legacy", "merged"])
def test_a_sample_that_its_step_contradicts_stays_in_doubt(store, generation):
    sweep = Sweep("results", generation).add({"x": 1}, 0.5, env={"s": "old"})
    Sweep("rerun", generation).add({"x": 1}, 0.5, env={"s": "new"})
    overwrite("test-run.toml")
    store.ingest("results")
    os.remove(sweep.folder / "1/test-run.toml")
    store.ingest("results")
    assert column(store, "SELECT settled FROM trials") == [False]
