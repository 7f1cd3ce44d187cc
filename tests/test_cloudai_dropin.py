"""The drop-in for CloudAI's Trajectory, its live scope and its launcher, against stand-ins for CloudAI."""

import copy
import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from cloudai_trees import Sweep, toml, write_config
from helpers import column, write

from trajstore import Store
from trajstore.integrations.cloudai import Trajectory, launcher
from trajstore.integrations.cloudai.live import LiveTrajectory
from trajstore.integrations.cloudai.scope import sweep_scope

LATER = "2026-03-02_12-00-00"


class Case:
    """Stands in for a test run. `fill` changes the definition as a workload may when its command is generated."""

    def __init__(self, sweep, space, fill=None):
        self.sweep, self.param_space, self.fill, self.action = sweep, space, fill, {}
        self.test = SimpleNamespace(agent_metrics=list(sweep.metrics))

    def apply_params_set(self, action, env_params):
        applied = copy.deepcopy(self)
        applied.action = action
        return applied

    def store_test_run(self):
        table = self.sweep._test_run(self.action, {})
        table["test_definition"]["cmd_args"] |= self.fill(self.action) if self.fill else {}
        write(self.output_path / "test-run.toml", toml(table))


def environment(sweep, space=None, *, fill=None, mode="run"):
    case = Case(sweep, space or {"tp": [1, 2, 4]}, fill)
    scheduler = "standalone" if sweep.system == "standalone" else "slurm"
    system = SimpleNamespace(name=sweep.cluster, scheduler=scheduler, gpus_per_node=8)
    return SimpleNamespace(
        test_run=case,
        original_test_run=case,
        runner=SimpleNamespace(system=system, mode=mode, shutting_down=False, get_cmd_gen_strategy=lambda _, run: run),
        params=None,
        rewards=SimpleNamespace(metric_failure=-1.0),
        iteration_dir=sweep.folder,
        define_action_space=lambda: case.param_space,
    )


def take_step(env, trajectory, action, value=5.0, state="COMPLETED"):
    """One step as CloudAI takes it. Returns whether a job ran."""
    case = env.test_run = env.test_run.apply_params_set(action, {})
    step = len(trajectory) + 1
    hit = trajectory.find(action=action, env_params={})
    if hit is None:
        case.sweep.step, case.output_path = step, case.sweep.folder / str(step)
        case.sweep._write_folder(action, {}, state, 60)
        case.store_test_run()
    reward, metric = (value, value) if hit is None else (hit["reward"], hit["observation.throughput"])
    trajectory.append(step=step, action=action, reward=reward, observation={"throughput": metric}, env_params={})
    return hit is None


def jobs_run(store, sweep, candidates=(1, 2, 4), **options):
    env = environment(sweep, **options)
    trajectory = LiveTrajectory(env, store)
    return [tp for tp in candidates if take_step(env, trajectory, {"tp": tp})]


def test_the_class_works_alone_and_writes_both_files(tmp_path):
    trajectory = Trajectory(iteration_dir=tmp_path / "out")
    action, env = {"b.x": 1, "a": "8"}, {"seq": 2048}
    assert trajectory.find(action=action, env_params=env) is None
    row = trajectory.append(
        step=2, action=action, reward=0.5, observation={"z": 1.0, "a": 2.0}, env_params=env, t={"u": 3}
    )
    expected = {"step": 2, "action.b.x": 1, "action.a": "8", "reward": 0.5, "observation.z": 1.0, "observation.a": 2.0}
    assert row == {**expected, "env_params.seq": 2048, "t.u": 3}
    assert (
        trajectory.find(action=action, env_params=env)
        == row
        == trajectory.find(action=action, env_params=env, t={"u": 3})
    )
    assert trajectory.find(action=action, env_params=env, t={"u": 3.0}) is None
    assert trajectory.find(action=action, env_params={}) is None
    assert trajectory.find(action={"b.x": 1}, env_params=env) is None
    assert trajectory.find(action=action | {"a": 8}, env_params=env) is None
    assert len(trajectory) == 1
    assert trajectory.dataframe.to_dict("records") == [row]
    written = pd.read_csv(trajectory.output_path).iloc[0]
    assert (written["step"], written["action"], written["observation"]) == (2, repr(action), "[1.0, 2.0]")
    assert trajectory.metadata_path.read_text() == "step,env_params.seq,t.u\n2,2048,3\n"
    assert column(Store(), "SELECT scope_note FROM runs") == ["it was recorded without a scope"]


def test_a_refused_append_stores_nothing(store):
    trajectory = Trajectory(iteration_dir="out", store=store)
    result = {"action": {"x": 1}, "reward": 1.0, "observation": {"m": 1.0}}
    trajectory.append(step=2, **result, env_params={"a": 1})
    for step, env, message in [(2, "a", "must increase"), (0, "a", "at least 1"), (3, "b", "expected the header")]:
        with pytest.raises(ValueError, match=message):
            trajectory.append(step=step, **result, env_params={env: 1})
    assert len(trajectory) == len(pd.read_csv(trajectory.output_path)) == 1


def test_folders_that_only_end_alike_are_separate_runs(store):
    first, second = (Trajectory(iteration_dir=Path(top, "sweep/case/0"), store=store) for top in "ab")
    first.append(step=1, action={"x": 1}, reward=1.0, observation={"m": 1.0}, env_params={})
    assert (len(second), second.find(action={"x": 1}, env_params={})) == (0, None)
    assert not first.metadata_path.exists()
    store.ingest("a")
    assert column(store, "SELECT count(*) FROM trials") == [1]


def test_a_dataframe_seeds_memory_only(store):
    row = {"step": 4, "action.x": 1, "reward": 0.5, "observation.m": 2.0}
    trajectory = Trajectory(iteration_dir="out", dataframe=pd.DataFrame([row], dtype=object), store=store)
    assert (len(trajectory), trajectory.find(action={"x": 1})) == (1, row)
    assert not trajectory.output_path.exists()
    with pytest.raises(ValueError, match="must increase"):
        trajectory.append(step=4, action={"x": 2}, reward=1.0, observation={"m": 1.0})


def test_a_hit_from_an_ingested_row_has_named_metrics(store):
    sweep = Sweep("results", metrics=("ttft", "tpot")).add({"tp": 2}, math.nan, [3.0, 4.0], env={"seq": "8"})
    store.ingest(sweep.root)
    trajectory = Trajectory(iteration_dir="out", store=store, scope=column(store, "SELECT scope FROM runs")[0])
    hit = trajectory.find(action={"tp": 2}, env_params={"seq": "8"})
    assert (hit["step"], hit["observation.ttft"], hit["observation.tpot"]) == (1, 3.0, 4.0)
    assert math.isnan(hit["reward"])


@pytest.mark.parametrize("system", ["slurm", "standalone"])
def test_a_sweep_whose_results_were_ingested_runs_no_job(store, system):
    earlier = Sweep("results", system=system).add({"tp": 1}, 1.0).add({"tp": 2}, 2.0).add({"tp": 4}, 3.0)
    store.ingest(earlier.root, config=write_config("config", cmd_args={"tp": [1, 2, 4]}))
    assert jobs_run(store, Sweep("results", system=system, timestamp=LATER)) == []
    assert column(store, "SELECT reward FROM trials WHERE cached ORDER BY step") == [1.0, 2.0, 3.0]
    described = store.sql("SELECT scope, system, space, space_size, gpus_per_node FROM runs").fetchall()
    assert described == [described[0]] * 2
    store.retract(earlier.run, 2, reason="a bad node")
    assert column(store, "SELECT step FROM trials WHERE cached AND retracted") == [2]


def test_a_restart_runs_the_remaining_jobs_and_ingest_doubles_nothing(store):
    assert jobs_run(store, Sweep("results"), [1, 2]) == [1, 2]
    assert jobs_run(store, Sweep("results", timestamp=LATER)) == [4]
    before = store.sql("FROM trials ORDER BY run, step").fetchall()
    store.ingest("results")
    assert store.sql("FROM trials ORDER BY run, step").fetchall() == before
    assert column(store, "SELECT workload FROM runs") == ["Trainer", "Trainer"]
    assert column(store, "SELECT samples FROM cache") == [1, 1, 1]


def test_the_scope_differs_with_each_thing_a_result_depends_on():
    def scope(**changes):
        return sweep_scope(environment(Sweep("results", **changes)))

    changed = [
        scope(definition={"cmd_args": {"model": "large"}}),
        scope(nodes=4),
        scope(definition={"test_template_name": "Server"}),
        scope(metrics=("latency",)),
        scope(definition={"agent_reward_function": "inverse"}),
        scope(cluster="beta"),
    ]
    assert len({scope(), *changed}) == 7
    assert scope(scenario="other", case="renamed", timestamp=LATER) == scope()
    assert sweep_scope(environment(Sweep("results"), {"tp": [8, 16]})) == scope()


def test_live_trials_equal_those_that_ingest_makes_of_their_files(store):
    sweep = Sweep("results")
    env = environment(sweep, fill=lambda action: {"samples": 100})
    trajectory = LiveTrajectory(env, store)
    for tp, (value, state) in enumerate([(5.0, "COMPLETED"), (-1.0, "COMPLETED"), (5.0, "TIMEOUT"), (5.0, None)]):
        take_step(env, trajectory, {"tp": tp}, value, state)
    assert [trajectory.find(action={"tp": tp}) is not None for tp in range(4)] == [True, False, False, False]
    query = """SELECT status, settled, run_id, scope, identity, metrics, elapsed_s, job_state, nodes, gpu
        FROM trials ORDER BY step"""
    live = store.sql(query).fetchall()
    assert [trial[:2] for trial in live] == [("ok", True), ("failed", True), ("failed", True), ("ok", False)]
    assert column(store, "SELECT step FROM cache") == [1]
    with Store("other") as other:
        other.ingest(sweep.root, config=write_config("config", cmd_args={"tp": [1, 2, 4]}))
        assert other.sql(query).fetchall() == live


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (lambda action: {"samples": action["tp"] * 10}, "differ from step to step"),
        (lambda action: 1 / 0, "ZeroDivision"),
    ],
)
def test_without_one_scope_the_run_stands_alone_and_says_so(store, capsys, fill, cause):
    LiveTrajectory(environment(Sweep("results"), fill=fill), store)
    assert column(store, "SELECT scope = 'run:' || run_id FROM runs") == [True]
    message = capsys.readouterr().err
    assert "this run alone" in message
    assert cause in message


def test_a_step_with_other_settings_neither_gets_a_hit_nor_becomes_one(store):
    jobs_run(store, Sweep("results"))
    odd = {"fill": lambda action: {"samples": 1} if action["tp"] == 2 else {}}
    assert jobs_run(store, Sweep("results", timestamp=LATER), **odd) == [2]
    assert column(store, "SELECT samples FROM cache") == [1, 1, 1]


def test_an_interrupted_job_is_no_hit(store):
    env = environment(Sweep("results", system="standalone"))
    env.runner.shutting_down = True
    trajectory = LiveTrajectory(env, store)
    assert [take_step(env, trajectory, {"tp": 1}) for _ in range(2)] == [True, True]


def test_a_sweep_started_elsewhere_in_the_same_second_is_not_resumed(store):
    assert jobs_run(store, Sweep("here"), [1]) == [1]
    assert jobs_run(store, Sweep("there", cluster="beta"), [1]) == [1]
    assert column(store, "SELECT step FROM trials") == [1, 1]


def test_a_dry_run_touches_no_store():
    env, sweeps = environment(Sweep("results"), mode="dry-run"), launcher._Sweeps()
    stock = env.trajectory = object()
    sweeps.adopt(env)
    sweeps.finish()
    assert env.trajectory is stock
    assert os.listdir() == []


def test_a_single_sbatch_sweep_is_stored_once_its_job_state_is_known(store):
    sweep = Sweep("results", system="single-sbatch", cluster="as-slurm-has-it")
    env, sweeps = environment(sweep), launcher._Sweeps()
    env.runner = type("SingleSbatchRunner", (SimpleNamespace,), {})(**vars(env.runner))
    env.runner.system.name, env.trajectory = "alpha", SimpleNamespace(output_path=sweep.trajectory)
    sweeps.adopt(env)
    sweep.add({"tp": 1}, 1.0).add({"tp": 2}, 2.0)
    sweeps.finish()
    assert jobs_run(store, Sweep("results", timestamp=LATER)) == [4]


GYM = """
class Trajectory:
    def __init__(self, *, %s): ...
    def find(self, **values): ...
class CloudAIGymEnv:
    iteration_dir = None
"""


@pytest.mark.parametrize(
    ("gym", "status", "message"),
    [
        (None, 1, "CloudAI is not installed"),
        ("class CloudAIGymEnv: ...", 1, "this version of CloudAI is not supported"),
        (GYM % "entries, iteration_dir", 1, "this version of CloudAI is not supported"),
        (GYM % "iteration_dir, dataframe", 7, "['run', '--help']"),
    ],
)
def test_the_launcher_runs_only_a_cloudai_that_it_knows(gym, status, message):
    if gym is None:
        code = "import sys; sys.modules['cloudai'] = None; import trajstore.integrations.cloudai.__main__"
        command = ["-c", code]
    else:
        write("cloudai/__init__.py", "")
        write("cloudai/configurator/cloudai_gym.py", gym)
        write("cloudai/cli.py", "import sys\ndef main(args, prog_name):\n print(args, file=sys.stderr)\n sys.exit(7)")
        command = ["-m", "trajstore.integrations.cloudai", "run", "--help"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    assert message in done.stderr
