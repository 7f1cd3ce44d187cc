"""Optuna, Ray Tune, Stable-Baselines3, ATIF and flat tables. The tests share a store, but no run names."""

import json
import math
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, write

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.ingest import sources
from trajstore.ingest.formats import optuna_journal
from trajstore.ingest.options import Options
from trajstore.ingest.recognition import is_result, runs_in
from trajstore.ingest.session import IngestSession
from trajstore.ingest.summary import IngestSummary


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
    with closing(IngestSession(shared._engine, hold_tail=True)) as session:  # As the watcher loads it.
        source, summary = sources.identify(tmp_path / "j.log"), IngestSummary()
        session.narrow([source])
        session.load(source, summary)
        session.flush()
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

    def read(code):
        index = [n for n, line in enumerate(lines) if json.loads(line)["op_code"] == code][1]
        write(path, "".join([*lines[:index], lines[index][:30] + "\n", *lines[index + 1 :]]))
        [part] = optuna_journal.read(path)
        assert b"unreadable" in part.text.split(b"\n")[index]
        parsed = part.parser.parse([line for line in part.text.split(b"\n") if line])
        return [json.loads(facts)["final"] if facts else "bad" for facts in parsed.facts.splitlines()]

    assert read(5) == [True, "bad", False, True]
    assert read(4) == [True, "bad"]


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


def test_a_table_is_not_guessed_at(tmp_path):
    path = write(tmp_path / "t.csv", "lr,score\n0.1,3\n")
    assert not is_result(str(path))
    with pytest.raises(TrajstoreError, match="no column 'rl'; its columns are lr, score"):
        runs_in(sources.identify(path)._replace(options=Options("score", params=("rl",))))
    assert "its columns are lr, score" in (message := cli("ingest", "--dry-run", path, status=1).stderr)
    assert "--reward COLUMN" in message
    assert cli("ingest", "--dry-run", path, "--reward", "score").stdout == f"{path}: table-csv, run t, 1 row\n"
    assert list(tmp_path.iterdir()) == [path]
