"""Where an ingested result may be reused, and what `--config` and `--system` add."""

import json

import pytest
from cloudai_trees import Sweep, write_config
from helpers import column, write

from trajstore.errors import TrajstoreError


def script(path):
    return {"script": {"src": f"PosixPath('{path}')", "_installed_path": f"PosixPath('/install{path}')"}}


def repository(commit, place):
    return {"git_repos": [{"url": "repo.git", "commit": commit, "installed_path": place}]}


def scopes(store):
    return dict(store.sql("SELECT split_part(run, '/', 2), scope FROM runs").fetchall())


def test_everything_that_can_change_a_result_changes_the_scope(store):
    definitions = [
        {},
        {"test_template_name": "Other"},
        *({"cmd_args": {"model": "small", "size": size}} for size in (1, 1.0, "1", [1], {"inner": 1})),
        *({"cmd_args": {"venv_path": path}} for path in ("/a", "/b")),
        *({"cmd_args": script(path)} for path in ("/a/run.py", "/b/run.py")),
        {"extra_env_vars": {"DEBUG": "1"}},
        {"extra_cmd_args": {"--fast": ""}},
        *(repository(commit, "/a") for commit in ("abc", "def")),
        {"agent_reward_function": "inverse"},
        {"agent_config": {"rewards": {"metric_failure": -2.0}}},
        {"a_field_of_the_future": 1},
    ]
    options = [{"definition": definition} for definition in definitions]
    options += [{"partition": "b"}, {"variables": {"A": "1"}}, {"node_list": ("n1", "n2")}, {"version": "1.9"}]
    options += [{"srun_args": "--mpi=none"}, {"directives": ("--new-option=1",)}]
    options += [{"nodes": 4}, {"cluster": "beta"}, {"metrics": ("a", "b")}, {"metrics": ("b", "a")}]
    for index, option in enumerate(options):
        Sweep("results", case=f"case{index}", **option).add({"tp": 1}, 0.5)
    store.ingest("results")
    assert len({scope for scope in scopes(store).values() if not scope.startswith("run:")}) == len(options)


def test_nothing_else_does(store):
    pairs = {
        "search": ({}, {"name": "n", "agent": "bayes", "agent_steps": 9, "agent_config": {"random_seed": 1}}),
        "default": ({}, {"agent_config": {"rewards": {"metric_failure": -1}}, "git_repos": []}),
        "repository": (repository("abc", "/a"), repository("abc", "/b")),
        "shipped": tuple({"cmd_args": script(f"/{place}/cloudai/workloads/x/run.py")} for place in "ab"),
    }
    for name, (one, other) in pairs.items():
        action = {"a.tp": 1, "extra_env_vars.X": "1", "NUM_NODES": 1}
        Sweep("results", case=f"{name}1", definition=one).add(action, 0.5, env={"seq": 1})
        action = {"a.tp": 2, "extra_env_vars.X": "2", "NUM_NODES": 2}
        Sweep("results", "legacy", "slurm", "b", case=f"{name}2", definition=other, install="/opt/cloudai").add(
            action, 1, env={"seq": 2}
        )
    store.ingest("results")
    found = scopes(store)
    assert [found[f"{name}1"] for name in pairs] == [found[f"{name}2"] for name in pairs]


def test_an_unknown_part_confines_results_to_their_run(store):
    Sweep("results", system="standalone", case="a").add({"tp": 1}, 0.5)
    Sweep("results", "v1.2", case="b").add({"tp": 1}, 0.5)
    Sweep("results", case="c", metrics=()).add({"tp": 1}, 0.5)
    store.ingest("results")
    notes = column(store, "SELECT scope_note FROM runs WHERE scope = 'run:' || run_id ORDER BY split_part(run, '/', 2)")
    for note, cause in zip(notes, ["--system", "no test-run.toml", "the metrics"], strict=True):
        assert cause in note


def test_system_names_a_run_ingested_earlier(store):
    standalone = Sweep("results", system="standalone", case="a").add({"tp": 1}, 0.5)
    named = Sweep("results", system="standalone", case="b").add({"tp": 1}, 0.5)
    store.ingest(named.folder, system="alpha")
    store.ingest("results")
    assert [store.ingest(standalone.folder, system="alpha").configured_runs for _ in range(2)] == [1, 0]
    assert scopes(store)["a"] == scopes(store)["b"]


def test_config_describes_runs_ingested_earlier(store):
    Sweep("results", system="standalone").add({"a.tp": 1, "ab": 1, "extra_env_vars.X": "1", "NUM_NODES": 1}, 0.5)
    Sweep("results", system="standalone", scenario="unrelated").add({"tp": 1}, 0.5)
    store.ingest("results")
    config = write_config(
        "config",
        cmd_args={"a": {"tp": [1, 2], "t": {"deep": [1, 2]}}, "ab": [1], "list": [1, 2], "seq": [1, 2], "fixed": 1},
        dse_excluded_args=["cmd_args.a.t", "cmd_args.list"],
        env_params={"seq": {}},
        extra_env_vars={"X": ["1", "2"]},
        case={"num_nodes": [1, 2], "cmd_args": {"a": {"tp": [1, 2, 4]}}},
    )
    assert store.ingest(config=config).configured_runs == 1
    ours, unrelated = store.sql("SELECT space, space_size, gpus_per_node, system FROM runs ORDER BY run").fetchall()
    assert json.loads(ours[0]) == {"a.tp": [1, 2, 4], "ab": [1], "extra_env_vars.X": ["1", "2"], "NUM_NODES": [1, 2]}
    assert (ours[1:], unrelated) == ((12, 8, "alpha"), (None,) * 4)
    assert column(store, "SELECT settled FROM trials ORDER BY run") == [False, True]  # Its `seq` has not arrived.


def test_a_config_that_does_not_fit_is_not_applied(store):
    Sweep("results", system="standalone").add({"tp": 1}, 0.5)
    summary = store.ingest("results", config=write_config("config", cmd_args={"pp": [1, 2]}))
    assert "does not describe this run" in summary.warnings[0].message
    assert store.sql("SELECT system, space FROM runs").fetchall() == [(None, None)]


def test_several_systems_need_a_choice(store):
    Sweep("results", system="standalone").add({"tp": 1}, 0.5)
    write(write_config("config") / "beta.toml", 'name = "beta"\nscheduler = "slurm"\ngpus_per_node = 4\n')
    with pytest.raises(TrajstoreError, match="alpha, beta; choose one with --system"):
        store.ingest("results", config="config")
    store.ingest("results", config="config", system="beta")
    assert store.sql("SELECT system, gpus_per_node FROM runs").fetchall() == [("beta", 4)]
