"""The job that an ingested CloudAI trial ran: its key, its configuration, its state, and who may reuse it."""

import json
import shutil
from pathlib import Path

import pytest
from cloudai_trees import Sweep, toml, write_config
from helpers import cli, column, write

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.ingest.formats.cloudai.slurm import count_nodes

FIXED = {"cmd_args": {"tp": 2, "pp": 1}}


def keys(store):
    return dict(
        store.sql("SELECT split_part(run, '/', 2), list(job_key ORDER BY step) FROM trials GROUP BY 1").fetchall()
    )


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    write(path, text.replace(old, new))


def look_up(run, action, *more, status=0):
    done = cli("lookup", "--run", run, "--action", json.dumps(action), "--format", "json", *more, status=status)
    return json.loads(done.stdout)


def test_the_corpus_gives_its_jobs_states_and_node_counts(corpus, store):
    store.ingest(corpus / "cloudai_jobs")
    rows = store.sql("SELECT split_part(run, '_', 1), step, job_key, status, nodes FROM trials").fetchall()
    found = {(tree, step): facts for tree, step, *facts in rows}
    expected = json.loads((corpus / "cloudai_jobs/expected.json").read_text())["trials"]
    assert len(found) == len(expected)
    pairs = set()
    for trial in expected:
        key, status, nodes = found[trial["tree"], trial["step"]]
        assert (key is not None, status, nodes) == (True, trial["status"], trial["nodes"])
        pairs |= {(trial["job"], key)} if trial["job"] else set()
    assert len(pairs) == len({job for job, _ in pairs}) == len({key for _, key in pairs})


def test_a_job_has_one_key_however_it_was_asked_for(store):
    Sweep("results", case="tp", definition=FIXED).add({"tp": 2}, 0.5)
    Sweep("results", case="pp", definition=FIXED, scenario="b", install="/opt/cloudai").add({"pp": 1}, 0.5)
    Sweep("results", "legacy", case="sampled", definition=FIXED).add({"pp": 1}, 0.5, env={"tp": 2})
    Sweep("results", case="nodes", definition=FIXED, nodes=9).add({"NUM_NODES": 2}, 0.5)
    reward = FIXED | {"agent_reward_function": "negative", "agent": "bayes", "description": "other"}
    Sweep("results", case="reward", definition=reward, metrics=("a", "b")).add({"tp": 2}, 0.5, [1, 2])
    saved = Sweep("results", case="crlf", definition=FIXED).add({"tp": 2}, 0.5)
    edit(saved.folder / "1/cloudai_sbatch_script.sh", "\n", "\r\n")
    write(saved.folder / "1/made-by-the-job.sh", "echo\n")
    store.ingest("results")
    assert store.sql("SELECT count(*), count(DISTINCT job_key), count(DISTINCT config) FROM trials").fetchall() == [
        (6, 1, 1)
    ]
    config = json.loads(column(store, "SELECT config FROM trials")[0])
    shown = ("tp", "pp", "NUM_NODES", "cloudai.sbatch.partition", "cloudai.system", "cloudai.version")
    assert [config[name] for name in shown] == [2, 1, 2, "main", "alpha", "1.8.0"]


def test_the_users_own_files_in_the_install_folder_count(store):
    for user in ("alice", "bob"):
        Sweep("results", case=user, install=f"/{user}", variables={"LD_PRELOAD": f"/{user}/nccl.so"}).add(
            {"tp": 1}, 0.5
        )
    store.ingest("results")
    assert store.sql("SELECT count(DISTINCT job_key) FROM trials").fetchall() == [(2,)]


def test_a_setting_that_is_new_to_us_counts(store):
    script, variables = "1/cloudai_sbatch_script.sh", "1/env_vars.sh"
    edits = [
        (script, "", ""),
        (script, "#SBATCH -N", "#SBATCH --frobnicate=3\n#SBATCH -N"),
        (script, "#SBATCH -N", "#SBATCH --job-name=x --exclusive\n#SBATCH -N"),
        (script, "\nsrun", "\nmodule load cuda/13\nsrun"),
        (script, "\nsrun", "\nexport A=2\nsrun"),
        (script, "srun ", "srun --new "),
        (script, "\nsrun", "\nsource /scratch/sweep_2026-03-01_12-00-00/{case}/0/1/hook.sh\nsrun"),
        (variables, 'A="1"', 'A="2"'),
        (variables, "\n", "\nulimit -s 9\n"),
        ("1/test-run.toml", "srun ", "srun --new "),
        ("1/test-run.toml", '"step" =', '"priority" = 1\n"step" ='),
    ]
    for index, (name, old, new) in enumerate([*edits, edits[6]]):
        sweep = Sweep("results", case=f"c{index}", variables={"A": "1"}).add({"tp": 1}, 0.5)
        edit(sweep.folder / name, old, new.format(case=sweep.case))
        write(sweep.folder / "1/hook.sh", f"echo {index}\n")
    store.ingest("results")
    query = "SELECT count(DISTINCT job_key), count(DISTINCT scope) FILTER (scope NOT LIKE 'run:%') FROM trials"
    assert store.sql(query).fetchall() == [(len(edits) + 1, len(edits) + 1)]


def test_steps_whose_scripts_differ_share_by_job_and_not_by_scope(store):
    sweep = Sweep("results").add({"tp": 1}, 0.5)
    sweep.variables = {"DERIVED": "2"}
    store.ingest(sweep.add({"tp": 2}, 0.5).root)
    assert None not in keys(store)["train"]
    assert "by job key alone" in column(store, "SELECT scope_note FROM runs")[0]


@pytest.mark.parametrize(
    ("specs", "count"),
    [
        (["n[1-8]"], 8),
        (["n[01-03,7],m5", "n02"], 5),
        (["r[1-2]n[1-3]"], 6),
        (["main:fast:4", "x"], 5),
        (["main:fast:max_avail"], None),
        (["n[1-999999999]"], None),
        (["n[1-"], None),
    ],
)
def test_nodes_are_counted(specs, count):
    assert count_nodes(specs) == count


def test_named_nodes_count_but_those_chosen_from_a_group_do_not(store):
    for case, nodes in {"a": ("n1", "n2"), "b": ("n3", "n4"), "ga": ("n1", "n2"), "gb": ("n3", "n4")}.items():
        sweep = Sweep("results", case=case, nodes=1, node_list=nodes).add({"tp": 1}, 0.5)
        if case.startswith("g"):
            edit(sweep.folder / "1/test-run.toml", json.dumps(list(nodes)), '["main:fast:max_avail"]')
    store.ingest("results")
    found = keys(store)
    assert (found["a"] != found["b"] != found["ga"] == found["gb"] != [None], found["a"] != found["ga"]) == (True, True)
    assert column(store, "SELECT DISTINCT nodes FROM trials") == [2]


def test_without_a_script_only_the_configuration_gives_a_key(store):
    for case in "abc":
        Sweep("results", scenario=case, scripts=False).add({"tp": 1}, 0.5)
    store.ingest("results")
    assert column(store, "SELECT job_key FROM trials") == [None] * 3
    assert "no job script" in cli("runs").stderr
    assert "no job script" in " ".join(look_up("a_", {"tp": 2}, status=1)["reasons"])
    for case, gpus in (("a", 8), ("b", 8), ("c", 4)):
        store.ingest(config=write_config(f"config-{case}", scenario=case, gpus_per_node=gpus, cmd_args={"tp": [1]}))
    a, b, c = store.sql("SELECT job_key, scope FROM trials ORDER BY run").fetchall()
    assert (a == b, a[0] != c[0], a[1] != c[1], None in (a[0], c[0])) == (True, True, True, False)


def test_a_script_that_is_cut_before_its_commands_is_none(store):
    sweep = Sweep("results").add({"tp": 1}, 0.5)
    write(sweep.folder / "1/cloudai_sbatch_script.sh", "#!/bin/bash\n# generated by CloudAI@1.8.0\n")
    store.ingest("results")
    assert keys(store) == {"train": [None]}


def test_each_step_of_a_batch_job_has_its_own_state_and_time(store):
    sweep = Sweep("results", system="single-sbatch", job_id=7)
    for tp in range(1, 13):
        sweep.add({"tp": tp}, 1 / tp, state="OUT_OF_MEMORY" if tp == 1 else "COMPLETED", elapsed=tp)
    store.ingest("results")
    trials = store.sql("SELECT status, elapsed_s, job_id, settled FROM trials ORDER BY step").fetchall()
    assert trials == [("failed" if tp == 1 else "ok", tp, 7, True) for tp in range(1, 13)]
    assert column(store, "SELECT step FROM best_trials") == [2] == column(store, "SELECT min(step) FROM cache")


@pytest.mark.parametrize(
    ("job", "sruns", "status", "settled"),
    [
        ("COMPLETED", [("COMPLETED", "")], "ok", True),
        ("COMPLETED", [("FAILED", ""), ("COMPLETED", "")], "ok", False),
        ("TIMEOUT", [], "failed", False),
        ("TIMEOUT", [("COMPLETED", 1), ("CANCELLED", 10)], "ok", True),
        ("COMPLETED", [("COMPLETED", 10)], "ok", False),
        ("COMPLETED", [("COMPLETED", 1), ("FAILED", 1)], "failed", True),
        ("COMPLETED", [("CANCELLED by 7", 1)], "failed", True),
        ("COMPLETED", [("CANCELLED by 7", 1), ("COMPLETED", 1)], "ok", False),
    ],
)
def test_a_step_is_settled_only_if_the_batch_job_shows_how_it_went(store, job, sruns, status, settled):
    sweep = Sweep("results", system="single-sbatch").add({"tp": 1}, 0.5)
    steps = [{"state": state, "submit_line": f"srun -o /x/train/0/{step}/out"} for state, step in sruns]
    write(sweep.root / "slurm-job.toml", toml({"state": job, "job_steps": steps}))
    store.ingest("results")
    assert store.sql("SELECT status, settled FROM trials").fetchall() == [(status, settled)]


@pytest.mark.parametrize(("state", "status"), [("OUT_OF_MEMORY", "failed"), ("COMPLETED", "ok")])
def test_a_post_test_hook_does_not_hide_a_failed_workload(store, state, status):
    sweep = Sweep("results").add({"tp": 1}, 0.5)
    sruns = [("FAILED", "probe"), (state, "train"), ("COMPLETED", "-o 1/post_test/nccl/stdout.txt")]
    steps = [{"state": state, "submit_line": f"srun {line}"} for state, line in sruns]
    write(sweep.folder / "1/slurm-job.toml", toml({"state": "COMPLETED", "job_steps": steps}))
    store.ingest("results")
    assert column(store, "SELECT status FROM trials") == [status]


def test_other_trials_have_the_key_of_their_scope_and_identity(store):
    for name, scope in (("a", "s"), ("b", "s"), ("c", "t"), ("d", None)):
        run = store.trajectory(name, scope)
        run.append(action={"x": 2**70, "y": None}, reward=1, observation=[], env_params={"seq": 8})
    run.append(action={"x": 1}, reward=1, observation=[], env_params={"x": 2})
    a, b, c, d, _ = column(store, "SELECT job_key FROM trials ORDER BY run, step")
    assert (a == b != c, d) == (True, None)
    assert list(map(json.loads, column(store, "SELECT config FROM trials WHERE run = 'd' ORDER BY step"))) == [
        {"x": 2**70, "y": None, "seq": 8},
        {"x": 1, "env_params": {"x": 2}},
    ]


@pytest.mark.slow
def test_labels_join_the_key_and_are_not_replaced_by_accident(store):
    old = Sweep("results", case="old").add({"tp": 1}, 0.5)
    cli("ingest", "results", "--label", "driver=570")
    Sweep("results", case="new").add({"tp": 1}, 0.5)
    assert "keeps its labels driver=570" in cli("ingest", "results", "--label", "driver=580").stderr
    assert keys(store)["old"] != keys(store)["new"]
    cli("ingest", old.folder, "--label", "driver=580", "--relabel")
    assert keys(store)["old"] == keys(store)["new"]
    assert "must look like" in cli("ingest", "results", "--label", "driver", status=2).stderr


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlapping")
    Sweep(folder, scenario="tp", definition=FIXED).add({"tp": 2}, 4.0).add({"tp": 4}, 8.0)
    later = {"timestamp": "2026-03-02_12-00-00"}
    Sweep(folder, scenario="pp", definition=FIXED, **later).add({"pp": 1}, 5.0).add({"pp": 2}, 6.0)
    negative = FIXED | {"agent_reward_function": "negative"}
    Sweep(folder, scenario="negative", definition=negative, **later).add({"tp": 2}, -4.0, [4.0])
    custom = FIXED | {"agent_reward_function": "custom"}
    Sweep(folder, scenario="custom", definition=custom, **later).add({"tp": 2}, 0.1, [4.0])
    Sweep(folder, scenario="elsewhere", definition=FIXED, partition="b200", **later).add({"tp": 2}, 3.0)
    Sweep(folder, scenario="metric", definition=FIXED, metrics=("latency",), **later).add({"tp": 2}, 3.0)
    with Store(folder / "store") as store:
        store.ingest(folder)
        yield store


def test_lookup_matches_by_job(overlapping, monkeypatch):
    monkeypatch.setenv("TRAJSTORE_DIR", str(overlapping.path))
    hit = look_up("tp_", {"tp": 2, "pp": 2})
    assert (hit["run"][:3], hit["step"], hit["reward"]) == ("pp_", 2, 6.0)
    assert [look_up("negative", {"tp": 4})[name] for name in ("reward", "metrics")] == [-8.0, {"throughput": 8.0}]
    assert look_up("custom", {"tp": 4})["reward"] is None
    assert look_up("pp_", {"pp": 1})["samples"] == 4
    assert "too few samples" in look_up("pp_", {"pp": 1}, "--min-samples", 5, status=1)["reasons"][0]


def test_lookup_explains_a_miss_by_the_settings_that_differ(overlapping, monkeypatch):
    monkeypatch.setenv("TRAJSTORE_DIR", str(overlapping.path))
    reasons = look_up("elsewhere", {"tp": 4}, status=1)["reasons"]
    assert reasons[-1].endswith('ran another job: cloudai.sbatch.partition is "main", not "b200"')
    assert "did not measure latency" in look_up("metric", {"tp": 4}, status=1)["reasons"][0]
    assert not look_up("tp_", {"pp": 2}, status=1)["hit"]


def test_lookup_tells_a_missing_store_from_a_miss():
    Path("empty").mkdir()
    for path in ("empty", "missing"):
        message = cli("lookup", "--store", path, "--action", "{}", status=1).stderr
        assert message.startswith("error: there is no store at")


def test_compare_matches_by_job_and_else_by_action(overlapping):
    def verdicts(first, second):
        query = "SELECT verdict, first, second FROM compare_runs(?, ?) ORDER BY 1"
        return overlapping.sql(query, [f"{first}_*", f"{second}_*"]).fetchall()

    assert verdicts("tp", "pp") == [("gain", 4, 5), ("only_first", 8, None), ("only_second", None, 6)]
    assert verdicts("tp", "elsewhere") == [("only_first", 8, None), ("regression", 4, 3)]
    assert verdicts("negative", "tp") == [("only_second", None, -8), ("same", -4, -4)]
    assert verdicts("custom", "negative") == [("no_result", 0.1, None)]


@pytest.mark.many_cases
def test_a_retraction_from_the_cache_keeps_the_results(store, state):
    sweep = Sweep("results").add({"tp": 1}, 0.5).add({"tp": 2}, 0.75)
    store.ingest("results")
    run = store.trajectory("recorded", column(store, "SELECT scope FROM runs")[0])
    assert "from the cache" in cli("retract", sweep.run, "--step", 2, "--cache-only", "--reason", "drift").stdout
    run.append(action={"tp": 4}, reward=1.0, observation=[1.0])
    store.retract("recorded", reason="drift HF_TOKEN=abcdef", cache_only=True)
    assert run.find({"tp": 4}) is None
    run.append(action={"tp": 8}, reward=0.25, observation=[1.0])  # A job that runs afterwards is cached as usual.
    assert [run.find({"tp": tp}) is not None for tp in (1, 2, 4, 8)] == [True, False, False, True]
    look_up("recorded", {"tp": 8})
    look_up("recorded", {"tp": 4}, status=1)
    assert column(store, "SELECT reason FROM retractions ORDER BY 1") == ["drift", "drift HF_TOKEN=***"]
    assert column(store, "SELECT reward FROM best_trials ORDER BY 1") == [0.75, 1.0]
    assert column(
        store, "SELECT bool_or(retracted) FROM (SELECT retracted FROM runs UNION SELECT retracted FROM trials)"
    ) == [False]
    store.retract(sweep.run, 2, undo=True)
    assert run.find({"tp": 2}) is not None
    store.retract(sweep.run, reason="wrong")
    with pytest.raises(TrajstoreError, match="rankings too"):
        store.retract(sweep.run, reason="drift", cache_only=True)


@pytest.mark.slow
def test_logs_follows_a_hit_and_a_move_and_keeps_output_inert(store):
    sweep = Sweep("results").add({"tp": 1}, 0.5).add({"tp": 1}, 0.5, cached=True)
    write(sweep.folder / "1/stderr.txt", b"a\tb \x1b[2J \xff\n")
    store.ingest("results")
    shutil.move("results", "moved")
    assert "ingest them in their new place" in cli("logs", "sweep", "--step", 2, status=1).stderr
    store.ingest("moved")
    printed = cli("logs", "sweep", "--step", 2).stdout.splitlines()
    assert printed[1::2] == ["output of step 1", "a\tb \\x1b[2J \\xff"]
    assert "has no step 3" in cli("logs", "sweep", "--step", 3, status=1).stderr
