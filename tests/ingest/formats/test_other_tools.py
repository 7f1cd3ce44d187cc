"""Optuna, Ray Tune, Stable-Baselines3, ATIF and flat tables. The tests share a store, but no run names."""

import json
import math
import os
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, write
from tool_files import read
from watching import changed

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.ingest import sources
from trajstore.ingest.formats import File
from trajstore.ingest.formats.optuna import journal as optuna_journal
from trajstore.ingest.formats.registry import is_result, runs_in
from trajstore.ingest.loader import Loader
from trajstore.ingest.options import Options
from trajstore.ingest.summary import IngestSummary
from trajstore.watch.scanner import Scanner


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("other") / "store") as store:
        yield store


@pytest.fixture
def optuna():
    module = pytest.importorskip("optuna")
    module.logging.set_verbosity(module.logging.ERROR)
    return module


def rows(store, columns, run, view="trials"):
    return store.sql(f"SELECT {columns} FROM {view} WHERE run = ? ORDER BY ALL", [run]).fetchall()


def journal(optuna, path):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def test_public_files_give_their_expected_values(shared, corpus):
    shared.ingest(corpus / "public")
    found = shared.sql("""
        SELECT path, count(*), count(value), sum(value), max(value), min(value)
        FROM (
            SELECT run_id, reward AS value FROM trials
            UNION ALL SELECT run_id, total_reward FROM episodes WHERE run LIKE '%monitor'
            UNION ALL SELECT run_id, completion_tokens FROM steps LEFT JOIN llm_steps USING (run_id, position)
        ) JOIN sources USING (run_id) GROUP BY path
    """).fetchall()
    expected = {
        str(file.parent / name): pytest.approx([case[key] for key in ("rows", "values", "sum", "max", "min")])
        for file in (corpus / "public").glob("*/expected.json")
        for name, case in json.loads(file.read_text()).items()
    }
    assert expected
    assert {path: figures for path, *figures in found if path in expected} == expected


def test_a_journal_of_several_studies_as_it_grows(shared, optuna, tmp_path):
    storage = journal(optuna, tmp_path / "j.log")
    low = optuna.create_study(study_name="low", storage=storage)
    high = optuna.create_study(study_name="high", storage=storage, direction="maximize")
    slow = low.ask()
    slow.suggest_int("n", 3, 3)
    for study in (low, high):
        for value in (5.0, 2.0):
            trial = study.ask()
            trial.suggest_categorical("c", ["a"])
            study.tell(trial, value)
    pruned = low.ask()
    pruned.report(-9.0, 1)
    low.tell(pruned, state=optuna.trial.TrialState.PRUNED)
    low.tell(low.ask(), state=optuna.trial.TrialState.FAIL)
    low.enqueue_trial({"n": 3})
    shared.ingest(tmp_path)
    *running, trial_id = rows(shared, "step, status, settled, action, trial_id", "low")[0]
    assert running == [0, "running", False, '{"n":3}']

    slow.suggest_float("x", 0.5, 0.5)
    low.tell(slow, 1.0)
    with closing(Loader(shared._engine, hold_tail=True)) as loader:  # As the watcher loads it.
        source, summary = sources.identify(tmp_path / "j.log"), IngestSummary()
        loader.expect([source], only=True)
        loader.load(source, summary)
        loader.flush()
    assert summary.new_rows == 1
    assert rows(shared, "step, trial_id", "low")[0] == (0, trial_id)
    assert rows(shared, "position, attempt, status, reward, action", "low") == [
        (0, 1, "ok", 1.0, '{"n":3,"x":0.5}'),
        (1, 1, "ok", 5.0, '{"c":"a"}'),
        (2, 1, "ok", 2.0, '{"c":"a"}'),
        (3, 1, "pruned", -9.0, "{}"),
        (4, 1, "failed", None, "{}"),
    ]
    best = shared.sql("SELECT run, reward FROM best_trials WHERE run IN ('low', 'high') ORDER BY run").fetchall()
    assert best == [("high", 5.0), ("low", 1.0)]
    assert shared.ingest(tmp_path / "j.log").new_rows == 0


def test_a_damaged_journal_line_never_shifts_trials_or_gives_a_hit(optuna, tmp_path):
    path = tmp_path / "j.log"
    optuna.create_study(storage=journal(optuna, path)).optimize(lambda trial: trial.suggest_float("x", 0, 1), 3)
    lines = path.read_text().splitlines(keepends=True)

    def finals(code):
        index = [n for n, line in enumerate(lines) if json.loads(line)["op_code"] == code][1]
        write(path, "".join([*lines[:index], lines[index][:30] + "\n", *lines[index + 1 :]]))
        [part] = optuna_journal.read(path)
        assert b"unreadable" in part.text.split(b"\n")[index]
        parsed = part.parser.parse([line for line in part.text.split(b"\n") if line])
        return [json.loads(facts)["final"] if facts else "bad" for facts in parsed.facts.splitlines()]

    assert finals(5) == [True, "bad", False, True]
    assert finals(4) == [True, "bad"]
    write(path, "".join([*lines[:4], '{"op_code": 42, "trial_id": 1}\n', *lines[4:]]))
    assert [row.bad for row in read(path) if row.bad] == [(5, "not an operation that Optuna writes")]


@pytest.mark.slow
def test_an_optuna_csv_and_storage_agree_and_are_read_again(shared, optuna, tmp_path):
    url = f"sqlite:///{tmp_path}/s.db"
    study = optuna.create_study(study_name="db", storage=url, direction="maximize")
    slow = study.ask()
    study.optimize(lambda trial: trial.suggest_int("n", 1, 9) + trial.number / 10, 2)
    study.trials_dataframe().to_csv("export.csv")
    [warning] = shared.ingest("export.csv", optuna=url).warnings
    assert "minimize" in warning.message

    slow.suggest_categorical("late", ["yes"])
    study.tell(slow, 50.0)
    study.trials_dataframe().to_csv("export.csv")
    before = Path("s.db").read_bytes()
    assert shared.ingest("export.csv", "s.db", direction="maximize").warnings == []
    assert Path("s.db").read_bytes() == before
    expected = [(trial.number, 1, trial.value, "ok") for trial in study.trials]
    for run in ("db", "export"):
        assert rows(shared, "step, attempt, reward, status", run) == expected
    again = shared.ingest(tmp_path)
    assert (again.files, again.new_rows, again.warnings) == (2, 0, [])
    assert rows(shared, "reward", "export", "best_trials") == [(50.0,)]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_every_form_of_a_study_keeps_its_metric_names_constraints_and_attributes(optuna, tmp_path):
    study = optuna.create_study(study_name="s", storage=journal(optuna, tmp_path / "j.log"))
    study.set_metric_names(["loss"])
    for value, constraint in [(1.0, {"constraints": [-1.0, 0.5]}), (2.0, {"constraints:ram": 3.0}), (3.0, {})]:
        trial = study.ask()
        trial.suggest_categorical("c", ["a,b"])
        trial.set_user_attr("log", 'one\n"two"')
        for name, amount in {"constraints:time": 0.0, **constraint}.items():
            study._storage.set_trial_system_attr(trial._trial_id, name, amount)
        study.tell(trial, value)
    study.enqueue_trial({"c": "a,b"})
    optuna.copy_study(from_study_name="s", from_storage=study._storage, to_storage=f"sqlite:///{tmp_path}/s.db")
    frame = study.trials_dataframe()
    frame.to_csv("s.csv")
    study.trials_dataframe(multi_index=True).to_csv("two.csv")
    frame.to_parquet("s.parquet")
    frame.to_json("s.jsonl", orient="records", lines=True, date_format="iso")
    expected = [
        ({"c": "a,b"}, {"value_loss": value}, status, {"log": 'one\n"two"'})
        for value, status in [(1.0, "rejected"), (2.0, "rejected"), (study.best_value, "ok")]
    ]
    for name in ("j.log", "s.db", "s.csv", "two.csv", "s.parquet", "s.jsonl"):
        assert [(row.action, row.metrics, row.status, row.extra["user_attrs"]) for row in read(name)] == expected, name


def test_a_monitor_that_was_opened_for_appending_has_no_header():
    path = write("0.monitor.csv", '-1.5,10,0.1,"[[1 0]\n [0 1]]"\r\n2.5,20,0.2,x\r\n')
    assert is_result(str(path))
    assert [(row.step, row.reward, row.extra) for row in read(path)] == [
        (10, -1.5, {"t": 0.1, "column4": "[[1 0]\n [0 1]]"}),
        (20, 2.5, {"t": 0.2, "column4": "x"}),
    ]


@pytest.mark.slow
def test_sb3_files_as_they_grow_widen_and_restart(shared):
    monitor = '#{"t_start": 1.5, "env_id": "E"}\nr,l,t,won\r\n1.5,10,0.1,True\r\n2,2'
    write("sb/monitor.csv", monitor)
    write("sb/progress.csv", "time/total_timesteps,rollout/ep_rew_mean\n10,1.5\n")
    shared.ingest("sb")
    write("sb/monitor.csv", "0,0.2,False\r\n", "a")
    write("sb/progress.csv", "time/total_timesteps,rollout/ep_rew_mean,train/loss\n10,1.5,\n20,,0.5\n")
    summary = shared.ingest("sb")
    assert (summary.new_rows, summary.bad_lines) == (2, 0)
    write("sb/monitor.csv", '#{"t_start": 9.5, "env_id": "E"}\nr,l,t,won\r\n1.5,10,0.1,True\r\n')
    shared.ingest("sb")
    assert rows(shared, "position, steps, total_reward, terminated, metadata ->> 'won'", "sb/monitor", "episodes") == [
        (0, 10, 1.5, None, "true"),
        (1, 20, 2.0, None, "false"),
        (2, 10, 1.5, None, "true"),
    ]
    assert rows(shared, "step, attempt, reward, settled, metrics ->> 'train/loss'", "sb/progress") == [
        (10, 1, 1.5, False, None),
        (20, 1, None, False, "0.5"),
    ]


def test_a_ray_trial_counts_once_and_only_its_end_is_a_hit(shared):
    write("tune/t1/progress.csv", "loss,acc/top,done,training_iteration\n0.9,0.1,False,1\n")
    shared.ingest("tune")
    write("tune/t1/params.json", '{\n "lr": 0.1\n}')
    shared.ingest("tune")
    assert rows(shared, "action, reward, settled", "t1") == [('{"lr":0.1}', 0.9, False)]
    results = [
        {"loss": loss, "acc": {"top": n / 10}, "done": n == 3, "training_iteration": n, "config": {"lr": 0.1}}
        for n, loss in enumerate([0.9, "null", 0.4], 1)
    ]
    write("tune/t1/result.json", "".join(json.dumps(result) + "\n" for result in results))
    write("tune/t1/params.pkl", b"not a pickle")
    assert shared.ingest("tune").files == 1
    first, second, third = rows(shared, "step, reward", "t1")
    assert (first, math.isnan(second[1]), third) == ((1, 0.9), True, (3, 0.4))
    assert rows(shared, "reward, samples", "t1", "cache") == [(0.4, 1)]
    assert rows(shared, "direction", "t1", "runs") == [("minimize",)]
    shared.ingest("tune", reward="acc/top")
    shared.ingest("tune")
    assert rows(shared, "step, reward", "t1") == [(1, 0.1), (2, 0.2), (3, 0.3)]


def ray_results(*results):
    usual = {"done": False, "config": {"lr": 0.1}}
    return "".join(json.dumps(result | usual | result | {"training_iteration": n}) + "\n" for n, result in results)


def test_a_report_on_a_ray_trial_has_its_true_runtime_and_no_advice_for_cloudai(shared):
    results = [(n, {"reward": n, "time_this_iter_s": 10.0, "time_total_s": 10.0 * n}) for n in (1, 2, 3)]
    shared.ingest(write("timed/result.json", ray_results(*results)))
    (run,) = json.loads(cli("report", "timed", "--store", shared.path, "--format", "json").stdout)["runs"]
    assert (run["savings"]["observed_runtime_sec"], run["missing"]) == (30.0, [])
    assert ["not repeats" in note for note in run["notes"]] == [True]


def test_a_ray_trial_that_goes_on_or_is_perturbed_is_no_hit(shared):
    path = write("later/resumed/result.json", ray_results((1, {"loss": 0.5, "done": True})))
    perturbed = {"loss": 0.2, "done": True, "config": {"lr": 0.3}}
    write("later/perturbed/result.json", ray_results((1, {"loss": 0.5}), (2, perturbed)))

    def hits():
        shared.ingest("later")
        return shared.sql("SELECT run, reward, samples FROM cache WHERE run IN ('resumed', 'perturbed')").fetchall()

    assert hits() == [("resumed", 0.5, 1)]
    write(path, ray_results((2, {"loss": 0.4})), "a")
    assert hits() == []
    write(path, ray_results((3, {"loss": 0.3, "done": True})), "a")
    assert hits() == [("resumed", 0.3, 1)]


def test_ray_results_that_are_long_late_or_like_another_tools():
    first = {"history": "x" * 70_000, "time/total_timesteps": 5}
    results = ray_results((1, first), (2, {"env_runners": {"episode_return_mean": 21.5}}))
    path = write("a/result.json", results)
    progress = write("a/progress.csv", "time/total_timesteps,done,training_iteration,trial_id\n5,False,1,1234e999\n")
    assert (is_result(str(path)), is_result(str(progress))) == (True, False)
    assert [(row.step, row.reward) for row in read(path)] == [(1, None), (2, 21.5)]

    write(path, '{"something": "else"}\n')
    assert (is_result(str(path)), is_result(str(progress))) == (False, True)
    assert [(row.format, row.extra["trial_id"]) for row in read(progress)] == [("ray-csv", "1234e999")]

    trials = write("all.csv", "loss,done,training_iteration,config/lr\n0.5,True,3,0.1\n")
    assert not is_result(str(trials))
    assert [row.action for row in read(trials, reward="loss", params=("config/*",))] == [{"config/lr": 0.1}]


def atif(**more):
    steps = [{"step_id": n, "source": source, "message": ""} for n, source in enumerate(["user", "agent", "system"], 1)]
    return json.dumps({"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1"}, "steps": steps} | more)


def harbor_result(rewards, **more):
    return json.dumps({"task_name": "fix", "trial_name": "t", "verifier_result": {"rewards": rewards}} | more, indent=4)


@pytest.mark.slow
def test_harbors_reward_joins_the_episode_whenever_it_arrives(shared):
    def episodes():
        shared.ingest("job", roles={"roles": {"responder": {"restart": {}}}})
        return rows(
            shared,
            "steps, total_reward, joint_reward, finished, metadata ->> '$.harbor.task_name'",
            "fix__1",
            "episodes",
        )

    write("job/fix__1/agent/trajectory.json", atif())
    assert episodes() == [(3, 0, 0, False, None)]
    write("job/fix__1/verifier/reward.txt", "0.5\n")
    assert episodes() == [(3, 0.5, 0.5, True, None)]
    write("job/fix__1/result.json", harbor_result({"style": 0.25, "reward": 1}))
    assert episodes() == [(3, 1, 1, True, "fix")]
    Path("job/fix__1/result.json").unlink()
    reward = write("job/fix__1/verifier/reward.txt", "0.5\n")
    os.utime(reward, (1, 1))
    assert episodes() == [(3, 0.5, 0.5, True, None)]


@pytest.mark.parametrize(
    ("name", "content", "rewards", "note"),
    [
        ("verifier/reward.json", '{"passed": true}', [None, 1.0, None], None),
        ("verifier/reward.json", '{"a": 1, "b": 0}', [None] * 3, "none of a, b is named reward"),
        ("verifier/reward.json", '{"a": "x"}', [None] * 3, "reward.json: a: expected a number, found 'x'"),
        ("verifier/reward.txt", "", [None] * 3, "reward.txt: the reward: expected a number, found nothing"),
        ("result.json", harbor_result({"reward": 0}, reward_valid=False), [None] * 3, None),
        ("result.json", harbor_result({"reward": 1}).replace("1", "?"), [None] * 3, "at line 6, column 23"),
        ("result.json", '{"another": "file"}', [None, 0.75, None], None),
    ],
)
def test_harbors_reward_files(tmp_path, name, content, rewards, note):
    path = write(tmp_path / "t/agent/trajectory.json", atif())
    write("t/verifier/reward.txt", "0.75")
    write(f"t/{name}", content)
    assert [row.reward for row in read(path)[1:]] == rewards
    [(_, parser)] = runs_in(File(sources.identify(path)))
    assert note in parser.note if note else parser.note is None


def test_only_the_last_part_of_the_agents_own_trajectory_is_rewarded(tmp_path):
    write("t/steps/two/verifier/reward.txt", "1")
    found = {}
    for part, more in {
        "": {"continued_trajectory_ref": "trajectory.cont-1.json"},
        ".cont-1": {},
        ".summary": {},
    }.items():
        path = write(tmp_path / f"t/steps/two/agent/trajectory{part}.json", atif(**more))
        found[runs_in(File(sources.identify(path)))[0][0].run] = read(path)[2].reward
    assert found == {"t/two": None, "t/two/cont-1": 1.0, "t/two/summary": None}


@pytest.mark.parametrize(
    ("name", "content", "companion"),
    [
        ("agent/trajectory.json", atif(), "verifier/reward.txt"),
        ("agent/trajectory.json", atif(), "result.json"),
        ("progress.csv", "done,training_iteration\nTrue,1\n", "params.json"),
    ],
    ids=["reward", "result", "params"],
)
def test_the_watcher_notices_a_companion_that_arrives_late(tmp_path, monkeypatch, name, content, companion):
    monkeypatch.setattr("trajstore.watch.scanner.may_change_unseen", lambda *_: False)
    path = write(tmp_path / "t" / name, content)
    scanner = Scanner([tmp_path], tmp_path / "store", pytest.fail, pytest.fail)
    assert (changed(scanner), changed(scanner)) == ([str(path)], [])
    write(tmp_path / "t" / companion, "{}")
    os.utime(tmp_path / "t", (1, 1))
    assert changed(scanner) == [str(path)]


def test_an_atif_document_that_grows_is_one_episode(shared):
    call = {"tool_call_id": "c1", "function_name": "ls", "arguments": {"path": "/"}}
    steps = [
        {"step_id": 1, "source": "user", "message": "go"},
        {"step_id": 2, "source": "agent", "message": "", "tool_calls": [call], "metrics": {"cost_usd": 0.5}},
    ]
    steps[1]["observation"] = {"results": [{"source_call_id": "c1", "content": "bin"}]}
    document = {"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1", "model_name": "m"}}
    for more in ({"steps": steps[:1]}, {"steps": steps, "final_metrics": {}}):
        shared.ingest(write("task-7/agent/trajectory.json", json.dumps(document | more, indent=1)))
    joined = "episodes e JOIN tool_calls USING (episode_id) JOIN llm_steps USING (episode_id)"
    assert rows(shared, "e.steps, finished, function_name, arguments, result, model, cost_usd", "task-7", joined) == [
        (2, True, "ls", '{"path":"/"}', '"bin"', "m", 0.5)
    ]


@pytest.mark.slow
def test_flat_tables_give_the_same_trials_in_every_form(shared):
    table = [
        {"i": 7, "p_a": 1, "p_b": "x", "y": 0.5, "note": "n"},
        {"i": 8, "p_a": 2, "p_b": "z", "y": 1.5, "note": "n"},
    ]
    write("a.csv", "i;p_a;p_b;y;note\r\n7;1;x;0,5;n\r\n8;2;z;1,5;n\r\n9;3;z;oops;n\r\n")
    write("b.jsonl", "".join(json.dumps(row) + "\n" for row in table))
    pq.write_table(pa.Table.from_pylist(table), "c.parquet")
    summary = shared.ingest("a.csv", "b.jsonl", "c.parquet", reward="y", step="i", params=["p_*"])
    assert (summary.new_rows, [notice.message[:14] for notice in summary.first_bad_lines]) == (6, ["line 4: reward"])
    query = "SELECT step, action, reward, count(*) FROM trials WHERE run IN ('a', 'b', 'c') GROUP BY ALL ORDER BY 1"
    assert shared.sql(query).fetchall() == [(7, '{"p_a":1,"p_b":"x"}', 0.5, 3), (8, '{"p_a":2,"p_b":"z"}', 1.5, 3)]

    pq.write_table(pa.Table.from_pylist([table[0] | {"new": None}, table[1], table[1] | {"new": 1}]), "c.parquet")
    assert shared.ingest("c.parquet").new_rows == 1
    shared.ingest("c.parquet", reward="p_a")
    shared.ingest("c.parquet", reward="y")
    assert rows(shared, "reward", "c") == [(0.5,), (1.5,), (1.5,)]


def test_a_record_of_several_lines_is_one_row_wherever_its_writing_paused(shared):
    for piece in ('x,y\nd,2\n"a\nb', '\nc",1', "5\n"):
        shared.ingest(write("paused.csv", piece, "a"), reward="y")
    assert rows(shared, "position, attempt, action, reward", "paused") == [
        (0, 1, '{"x":"d"}', 2),
        (1, 1, '{"x":"a\\nb\\nc"}', 15),
    ]
    assert rows(shared, "bad_lines", "paused", "sources") == [(0,)]


def test_a_table_is_not_guessed_at(tmp_path):
    path = write(tmp_path / "t.csv", "lr,score\n0.1,3\n")
    assert not is_result(str(path))
    with pytest.raises(TrajstoreError, match="no column 'rl'; its columns are lr, score"):
        runs_in(File(sources.identify(path)._replace(options=Options("score", params=("rl",)))))
    assert "its columns are lr, score" in (message := cli("ingest", "--dry-run", path, status=1).stderr)
    assert "--reward COLUMN" in message
    assert cli("ingest", "--dry-run", path, "--reward", "score").stdout == f"{path}: table-csv, run t, 1 row\n"
    assert list(tmp_path.iterdir()) == [path]
