"""What the files beside a trajectory add to its rows."""

import math
import os
import random
import shutil
from pathlib import Path

import pytest
from cloudai_trees import Sweep, every_kind
from helpers import column, snapshot, write

from trajstore import Store
from trajstore.ingest.resume.versions import Reading


def by_run(store, expression):
    return dict(
        store.sql(f"SELECT run, list({expression} ORDER BY attempt, position) FROM trials GROUP BY run").fetchall()
    )


def test_every_generation_and_system_gives_the_same_trials(store):
    sweeps = every_kind("results")
    store.ingest("results")
    found = by_run(store, "(step, env_params::VARCHAR, metrics::VARCHAR, cached, settled, status)")
    jobs = by_run(store, "(elapsed_s, nodes, gpu)")
    for sweep in sweeps:
        assert found[sweep.run] == [
            (1, '{"seq":"8"}', '{"throughput":0.5}', False, True, "ok"),
            (3, '{"seq":8}', '{"throughput":0.25}', False, True, "ok"),
            (4, '{"seq":"16"}', '{"throughput":0.75}', False, True, "ok"),
            (5, '{"seq":"16"}', '{"throughput":0.75}', True, True, "ok"),
        ]
        first = {
            "slurm": (30, 2, "NVIDIA H100"),
            "single-sbatch": (30, 2, "NVIDIA H100"),
            "standalone": (None, 2, None),
        }
        assert jobs[sweep.run][0] == first[sweep.system]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.many_cases
def test_any_order_and_chunking_ends_equal_to_one_ingest(store, seed):
    every_kind("finished")
    chance = random.Random(seed)
    plans = {}
    for path in sorted(filter(Path.is_file, Path("finished").rglob("*"))):
        data, start = path.read_bytes(), chance.randrange(5)
        sizes = sorted(chance.choice([len(data), chance.randint(0, len(data))]) for _ in range(4 - start))
        plans["results" / path.relative_to("finished")] = [None] * start + [data[:size] for size in sizes] + [data]
    for turn in range(5):
        for path, plan in plans.items():
            if plan[turn] is not None:
                write(path, plan[turn])
        store.ingest("results")
    with Store("once") as once:
        once.ingest("results")
        assert snapshot(store) == snapshot(once)


def test_deleting_sidecars_loses_nothing(store):
    sweeps = every_kind("results")
    store.ingest("results")
    before = snapshot(store)
    for pattern in (
        "*/train/0/1",
        "*/train/0/3/*.sh",
        "*/*.sh",
        "*/train/0/4/test-run.toml",
        "*/train/0/[0-9]",
        "*/slurm-job.toml",
        "*/*/0/[em]*.csv",
    ):
        for path in list(Path("results").glob(pattern)):
            (shutil.rmtree if path.is_dir() else os.remove)(path)
        assert store.ingest("results").files == len(sweeps)
        assert snapshot(store) == before, pattern


def test_a_stale_copy_takes_nothing_back(store):
    sweep = Sweep("results").add({"tp": 1}, 0.5, env={"seq": 2048})
    shutil.copytree("results", "stale")
    metadata = next(Path("stale").rglob("metadata.csv"))
    write(metadata, metadata.read_bytes()[:-3])
    sweep.definition = {"cmd_args": {"model": "large"}}
    store.ingest(sweep.add({"tp": 2}, 0.5, env={"seq": 2048}).root)
    before = snapshot(store)
    store.ingest("stale")
    assert snapshot(store) == before
    assert "disagree" in column(store, "SELECT scope_note FROM runs")[0]


def test_failure_rules(store):
    default = Sweep("results", case="default", metrics=("a", "b"))
    default.add({"x": 1}, 9.0, [1.0, 2.0], state="TIMEOUT").add({"x": 2}, 8.0, [1.0, -1.0]).add({"x": 3}, -1.0, [1, 2])
    default.add({"x": 1}, 9.0, [1.0, 2.0], cached=True).add({"x": 4}, math.nan, [1, 2]).add({"x": 5}, -1.0, [1, 2])
    custom = Sweep("results", case="custom", definition={"agent_config": {"rewards": {"metric_failure": 0}}})
    custom.add({"x": 1}, 0.0).add({"x": 2}, -1.0)
    bare = Sweep("results", "v1.2", "standalone").add({"x": 1}, -1.0)
    batch = Sweep("results", system="single-sbatch", scenario="batch").add({"x": 1}, 1.0, state="CANCELLED")
    store.ingest("results")
    assert by_run(store, "status") == {
        default.run: ["failed", "failed", "ok", "failed", "ok", "ok"],
        custom.run: ["failed", "ok"],
        bare.run: ["ok"],
        batch.run: ["failed"],
    }
    assert dict(store.sql("SELECT run, step FROM best_trials").fetchall()) == {
        default.run: 3,
        custom.run: 2,
        bare.run: 0,
    }
    assert by_run(store, "reward")[default.run][4] is None


def test_a_row_is_unsettled_while_its_facts_are_missing_or_in_doubt(store):
    def sweep(case, **options):
        return Sweep("results", case=case).add({"x": 1}, 0.5, env={"seq": "a"}, **options)

    sweep("no-job", state=None)
    os.remove(sweep("no-env").folder / "metadata.csv")
    write(sweep("cut").folder / "metadata.csv", "step,env_params.seq\n1,a")
    write(sweep("contradicted").folder / "metadata.csv", "step,env_params.seq\n1,b\n")
    write(sweep("renamed").folder / "metadata.csv", "step,env_params.len\n1,a\n")
    dangling = Sweep("results", system="standalone", case="dangling").add({"x": 1}, 0.5, cached=True).folder / "env.csv"
    os.symlink("nowhere", dangling)
    summary = store.ingest("results")
    assert column(store, "SELECT settled FROM trials") == [False] * 6
    assert [notice.path for notice in summary.problems] == [str(dangling.absolute())]


def test_an_unreadable_sidecar_is_named_until_it_is_mended(store):
    sweep = Sweep("results").add({"x": 1}, 0.5).add({"x": 2}, 0.5)
    job = write(sweep.folder / "1" / "slurm-job.toml", 'state = "COMP')
    assert [[notice.path for notice in store.ingest("results").problems] for _ in range(2)] == [
        [str(job.absolute())]
    ] * 2
    assert by_run(store, "settled") == {sweep.run: [False, True]}
    write(job, 'state = "COMPLETED"')
    assert store.ingest("results").problems == []
    assert by_run(store, "settled") == {sweep.run: [True, True]}


def test_attempts_keep_their_own_facts(store):
    store.ingest(Sweep("results").add({"x": 1}, 0.5, env={"s": 1}, state="FAILED", elapsed=1).root)
    shutil.rmtree("results")
    sweep = Sweep("results", nodes=4).add({"x": 1}, 0.75, env={"s": 2}, elapsed=2)
    store.ingest("results")
    expected = [("failed", 1, '{"s":1}'), ("ok", 2, '{"s":2}')]
    assert by_run(store, "(status, elapsed_s, env_params::VARCHAR)") == {sweep.run: expected}
    assert column(store, "SELECT count(DISTINCT scope) FROM trials") == [2]


def test_rows_shared_with_an_undescribed_attempt_get_their_status_but_no_scope(store):
    store.ingest(Sweep("early").add({"x": 1}, -1.0, cached=True).add({"x": 2}, 0.5, cached=True).root)
    sweep = Sweep("late").add({"x": 1}, -1.0).add({"x": 3}, 0.5)
    store.ingest("late")
    expected = [(1, "failed", True, True), (1, "ok", False, True), (2, "ok", True, False)]
    assert by_run(store, "(attempt, status, settled, scope LIKE 'run:%')") == {sweep.run: expected}


def test_a_rewrite_between_reading_and_annotating_does_not_lend_the_new_scope_to_old_rows(store, monkeypatch):
    sweep, read = Sweep("results").add({"x": 1}, 0.5), Reading.run

    def read_then_rewrite(*arguments):
        read(*arguments)
        monkeypatch.setattr(Reading, "run", read)
        os.remove(sweep.trajectory)
        Sweep("results", nodes=4).add({"x": 2}, 0.5)

    monkeypatch.setattr(Reading, "run", read_then_rewrite)
    store.ingest("results")
    assert by_run(store, "(attempt, settled, scope LIKE 'run:%')") == {sweep.run: [(1, False, True), (2, True, False)]}
