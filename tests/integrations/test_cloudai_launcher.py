"""Sweeps through the launcher, against stand-ins for CloudAI. test_cloudai_real.py uses the real one."""

import copy
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cloudai_trees import Sweep, write_config
from helpers import cli, column, write

from trajstore import Store
from trajstore.integrations.cloudai import launcher
from trajstore.integrations.cloudai.live import LiveTrajectory, Reuse
from trajstore.integrations.cloudai.rehearsal import Site, sweep_scope
from trajstore.query.cache.policy import CachePolicy

LATER = "2026-03-02_12-00-00"
PLAIN = Reuse()


class Case:
    """Stands in for a test run and for the strategy that generates its job.

    `fill` gives arguments that the workload adds while its command is generated.
    """

    current_iteration, pre_test, post_test, step = 0, None, None, 0

    def __init__(self, sweep, space, fill=None):
        self.sweep, self.name, self.param_space, self.fill, self.action = sweep, sweep.case, space, fill, {}
        function = sweep.definition.get("agent_reward_function", "identity")
        self.test = SimpleNamespace(agent_metrics=list(sweep.metrics), env_params={}, agent_reward_function=function)

    def apply_params_set(self, action, env_params):
        applied = copy.deepcopy(self)
        applied.action = action
        return applied

    def gen_exec_command(self):
        self.sweep.generate(self.action | (self.fill(self.action) if self.fill else {}), {}, self.output_path)

    store_test_run = gen_srun_command = gen_exec_command


class System(SimpleNamespace):
    def model_dump(self, **_):
        return dict(vars(self))


def environment(sweep, space=None, *, fill=None, mode="run"):
    case = Case(sweep, space or {"tp": [1, 2, 4]}, fill)
    scheduler = "standalone" if sweep.system == "standalone" else "slurm"
    system = System(name=sweep.cluster, scheduler=scheduler, gpus_per_node=8)
    sign = -1 if case.test.agent_reward_function == "negative" else 1
    return SimpleNamespace(
        test_run=case,
        original_test_run=case,
        runner=SimpleNamespace(system=system, mode=mode, shutting_down=False, get_cmd_gen_strategy=lambda _, run: run),
        params=None,
        rewards=SimpleNamespace(metric_failure=-1.0),
        reward_function=lambda metrics: sign * metrics[0],
        iteration_dir=sweep.folder,
        define_action_space=lambda: case.param_space,
    )


def take_step(env, trajectory, action, value=5.0, state="COMPLETED", during_job=None):
    """One step as CloudAI takes it. Returns whether a job ran."""
    case = env.test_run = env.test_run.apply_params_set(action, {})
    step = case.step = len(trajectory) + 1
    with trajectory.taking_step():
        hit = trajectory.find(action=action, env_params={})
        if hit is None:
            case.sweep.step, case.output_path = step, case.sweep.folder / str(step)
            case.sweep._write_folder(action, {}, state, 60)
            case.store_test_run()
            if during_job:
                during_job()
        metrics = {name: value if hit is None else hit[f"observation.{name}"] for name in case.test.agent_metrics}
        reward = env.reward_function(list(metrics.values())) if hit is None else hit["reward"]
        trajectory.append(step=step, action=action, reward=reward, observation=metrics, env_params={})
    return hit is None


def jobs_run(store, sweep, candidates=(1, 2, 4), *, key="tp", reuse=PLAIN, fill=None, **job):
    env = environment(sweep, {key: list(candidates)}, fill=fill)
    trajectory = LiveTrajectory(env, store, reuse)
    return [value for value in candidates if take_step(env, trajectory, {key: value}, **job)]


def later(day=2, **options):
    return Sweep("results", timestamp=f"2026-03-{day:02}_12-00-00", **options)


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
    def scope(space=None, **changes):
        env = environment(Sweep("results", **changes), space)
        return sweep_scope(env, Site.of(env.runner.system, env.test_run, ""))

    changed = [
        scope(definition={"cmd_args": {"model": "large"}}),
        scope(nodes=4),
        scope(definition={"test_template_name": "Server"}),
        scope(metrics=("latency",)),
        scope(definition={"agent_reward_function": "inverse"}),
        scope(cluster="beta"),
        scope(partition="other"),
    ]
    assert len({scope(), *changed}) == 8
    assert scope(scenario="other", case="renamed", timestamp=LATER) == scope()
    assert scope({"tp": [8, 16]}) == scope()


def test_live_trials_equal_those_that_ingest_makes_of_their_files(store):
    sweep = Sweep("results", job_id=40, node_list=("n1", "n2", "n3"), definition={"cmd_args": {"samples": 1}})
    env = environment(sweep, fill=lambda action: {"samples": 100})
    trajectory = LiveTrajectory(env, store, PLAIN)
    for tp, (value, state) in enumerate([(5.0, "COMPLETED"), (-1.0, "COMPLETED"), (5.0, "TIMEOUT"), (5.0, None)]):
        take_step(env, trajectory, {"tp": tp}, value, state)
    query = """SELECT status, settled, run_id, scope, identity, metrics, elapsed_s, job_state, nodes, gpu,
        job_key, config, path, job_id, node_info
        FROM trials ORDER BY step"""
    live = store.sql(query).fetchall()
    assert [trial[:2] for trial in live] == [("ok", True), ("failed", True), ("failed", True), ("ok", False)]
    assert column(store, "SELECT step FROM cache") == [1]
    with Store("other") as other:
        other.ingest(sweep.root, config=write_config("config", cmd_args={"tp": [1, 2, 4]}))
        assert other.sql(query).fetchall() == live
    assert store.sql(
        "SELECT nodes, job_id, node_info ->> '$.cuda.cuda_driver_version' FROM trials WHERE step = 1"
    ).fetchall() == [(3, 41, "570.86")]
    again = later(3, node_list=sweep.node_list, definition=sweep.definition)
    assert jobs_run(store, again, range(4), fill=lambda action: {"samples": 100}) == [1, 2, 3]


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (lambda action: {"samples": action["tp"] * 10}, "differ from step to step"),
        (lambda action: 1 / 0, "ZeroDivision"),
    ],
)
def test_without_one_scope_the_run_stands_alone_and_says_so(store, capsys, fill, cause):
    LiveTrajectory(environment(Sweep("results"), fill=fill), store, PLAIN)
    assert column(store, "SELECT scope = 'run:' || run_id FROM runs") == [True]
    message = capsys.readouterr().err
    assert "this run alone" in message
    assert cause in message


def test_a_step_with_other_settings_is_another_job_outside_the_scope(store):
    jobs_run(store, Sweep("results"))
    odd = {"fill": lambda action: {"samples": 1} if action["tp"] == 2 else {}}
    assert jobs_run(store, Sweep("results", timestamp=LATER), **odd) == [2]
    assert column(store, "SELECT samples FROM cache WHERE scope NOT LIKE 'run:%'") == [1, 1, 1]
    assert jobs_run(store, later(3), **odd) == []


def test_an_interrupted_job_is_no_hit(store):
    env = environment(Sweep("results", system="standalone"))
    trajectory = LiveTrajectory(env, store, PLAIN)
    assert take_step(env, trajectory, {"tp": 1}, during_job=lambda: setattr(env.runner, "shutting_down", True))
    assert [take_step(env, trajectory, {"tp": 1}) for _ in range(2)] == [True, False]


@pytest.mark.many_cases
def test_a_job_is_found_across_swept_keys_and_reward_functions(store, state):
    fixed = {"cmd_args": {"tp": 2, "pp": 1}}
    assert jobs_run(store, Sweep("results", definition=fixed)) == [1, 2, 4]
    assert jobs_run(store, later(definition=fixed, scenario="other", install="/opt/x"), [1, 3], key="pp") == [3]
    negative = later(3, definition=fixed | {"agent_reward_function": "negative"})
    assert jobs_run(store, negative) == []
    assert column(store, "SELECT reward FROM trials WHERE run = ?", [negative.run]) == [-5.0] * 3
    done = cli("logs", negative.run, "--step", 3)
    assert ("output of step 3" in done.stdout, "step 3 of sweep_2026-03-01" in done.stderr) == (True, True)


@pytest.mark.parametrize(
    "change",
    [
        {"node_list": ("n1", "n2")},
        {"partition": "other"},
        {"variables": {"NCCL_IB_DISABLE": "1"}},
        {"directives": ("--gpus-per-node=4",)},
        {"srun_args": "--mpi=pmix --cpu-bind=none"},
        {"version": "1.9.0"},
    ],
    ids=lambda change: next(iter(change)),
)
@pytest.mark.many_cases
def test_another_job_is_run(store, change):
    assert jobs_run(store, Sweep("results"), [1]) == jobs_run(store, later(**change), [1]) == [1]


def test_a_job_serves_only_the_metrics_that_it_measured(store):
    store.ingest(Sweep("results", metrics=("a", "b")).add({"tp": 1}, 1.0, [1.0, 2.0]).root)
    assert jobs_run(store, later(metrics=("b",)), [1]) == []
    assert column(store, "SELECT reward FROM trials WHERE cached") == [2.0]
    assert jobs_run(store, later(3, metrics=("b", "c")), [1]) == [1]


@pytest.mark.slow
def test_results_without_scripts_are_reused_only_with_their_configuration(store):
    old = Sweep("results", scripts=False).add({"tp": 1}, 1.0).add({"tp": 2}, 2.0)
    store.ingest(old.root)
    assert jobs_run(store, later(), [1]) == [1]
    store.ingest(old.root, config=write_config("config", cmd_args={"tp": [1, 2]}))
    assert jobs_run(store, later(3), [2]) == []
    store.ingest(old.root, config=write_config("config", gpus_per_node=4, cmd_args={"tp": [1, 2]}))
    assert jobs_run(store, later(4), [2]) == [2]


@pytest.mark.slow
def test_labels_age_samples_and_failures(store):
    days = iter(range(2, 30))

    def run(labels="", state="COMPLETED", tp=1, **policy):
        return len(jobs_run(store, later(next(days)), [tp], reuse=Reuse(CachePolicy(**policy), labels), state=state))

    store.ingest(Sweep("results").add({"tp": 1}, 1.0).root, labels=["driver=570"])
    assert [run("driver=570"), run("driver=580"), run("driver=580"), run()] == [0, 1, 0, 1]
    assert [run("driver=570", max_age_s=3600), run("driver=570", max_age_s=3600)] == [1, 0]
    assert [run(min_samples=3) for _ in range(3)] == [1, 1, 0]
    assert [run(tp=8, state="OUT_OF_MEMORY"), run(tp=8, reuse_failures=True), run(tp=8)] == [1, 0, 1]
    assert store.sql("SELECT status, reward FROM trials WHERE cached AND status <> 'ok'").fetchall() == [("failed", -1)]
    ((repeat,),) = store.sql("SELECT run FROM trials WHERE cached AND status <> 'ok'").fetchall()
    with Store("other") as other:
        other.ingest(*Path().glob(f"**/{repeat}"))
        assert column(other, "SELECT status FROM trials") == ["failed"]
    assert [run(tp=16, state="NODE_FAIL"), run(tp=16, reuse_failures=True)] == [1, 1]


def test_two_equal_sweeps_at_once_run_each_job_once(store):
    ran = []

    def sweep(day):
        ran.extend(jobs_run(store, later(day), during_job=lambda: time.sleep(0.2)))

    threads = [threading.Thread(target=sweep, args=[day]) for day in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(ran) == [1, 2, 4]
    assert column(store, "SELECT count(*) FROM trials") == [6]


def test_a_sweep_started_elsewhere_in_the_same_second_is_not_resumed(store):
    assert jobs_run(store, Sweep("here"), [1]) == [1]
    assert jobs_run(store, Sweep("there", cluster="beta"), [1]) == [1]
    assert column(store, "SELECT step FROM trials") == [1, 1]


def test_a_dry_run_touches_no_store():
    env, sweeps = environment(Sweep("results"), mode="dry-run"), launcher._Sweeps(None, None, PLAIN)
    stock = env.trajectory = object()
    sweeps.adopt(env)
    sweeps.finish()
    assert env.trajectory is stock
    assert os.listdir() == []


def test_a_single_sbatch_sweep_is_stored_once_its_job_state_is_known(store):
    sweep = Sweep("results", system="single-sbatch", cluster="as-slurm-has-it")
    env, sweeps = environment(sweep), launcher._Sweeps(None, None, Reuse(labels="driver=570"))
    scenario = SimpleNamespace(test_runs=[env.test_run])
    env.runner = type("SingleSbatchRunner", (SimpleNamespace,), {})(**vars(env.runner), test_scenario=scenario)
    env.runner.system.name = "alpha"
    sweeps.adopt(env)
    sweep.add({"tp": 1}, 1.0, state="OUT_OF_MEMORY").add({"tp": 2}, 2.0)
    sweeps.finish()
    assert column(store, "SELECT status FROM trials ORDER BY step") == ["failed", "ok"]
    assert column(store, "SELECT scope LIKE 'Trainer@alpha:%+driver=570' AND space_size = 3 FROM runs") == [True]


GYM = """
class Trajectory:
    def __init__(self, *, %s): ...
    def find(self, **values): ...
class CloudAIGymEnv:
    iteration_dir = None
"""


RELEASE = """
def TrajectoryEntry(step, action, reward, observation, env_params): ...
class CloudAIGymEnv:
    iteration_dir = None
    def get_cached_trajectory_result(self, %s): ...
    def write_trajectory(self, entry): ...
"""


@pytest.mark.parametrize(
    ("gym", "status", "message"),
    [
        (None, 1, "CloudAI is not installed"),
        ("class CloudAIGymEnv: ...", 1, "this version of CloudAI is not supported"),
        (GYM % "entries, iteration_dir", 1, "this version of CloudAI is not supported"),
        (GYM % "iteration_dir, dataframe", 7, "['run', '--help']"),
        (RELEASE % "action", 1, "this version of CloudAI is not supported"),
        (RELEASE % "action, env_params", 7, "['run', '--help']"),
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
        command = ["-m", "trajstore.integrations.cloudai", "--label", "a=1", "run", "--max-age=7d", "--help"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    assert message in done.stderr
