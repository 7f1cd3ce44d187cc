"""Optuna's objectives, attributes, old storages, and tables of every shape."""

import json
import logging
import math
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import write
from tool_files import read

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.ingest import sources
from trajstore.ingest.formats import File
from trajstore.ingest.formats.registry import is_result, runs_in
from trajstore.ingest.options import Options
from trajstore.ingest.resume.chains import BlockReader

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
optuna = pytest.importorskip("optuna")
optuna.logging.set_verbosity(optuna.logging.ERROR)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("optuna") / "store") as store:
        yield store


def run_of(path, **options):
    [run] = runs_in(File(sources.identify(Path(path).absolute())._replace(options=Options(**options))))
    return run


def goals(parser):
    return [(goal.name, goal.direction, goal.assumed) for goal in parser.objectives]


def test_journal_storage_and_table_give_the_same_curves_errors_and_tags(shared, tmp_path):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("j.log"))
    study = optuna.create_study(study_name="kept", storage=storage)
    study.set_user_attr("data", "mnist")
    trial = study.ask()
    trial.suggest_categorical("api_key", ["one-secret-value", "two-secret-value"])
    for step, value in [(0, 0.5), (2, math.nan), (10, math.inf)]:
        trial.report(value, step)
    study.tell(trial, 1.0)
    trial = study.ask()
    storage.set_trial_system_attr(trial._trial_id, "fail_reason", "out of memory")
    study.tell(trial, state=optuna.trial.TrialState.FAIL)
    optuna.copy_study(from_study_name="kept", from_storage=storage, to_storage="sqlite:///s.db", to_study_name="copy")
    attrs = ("number", "value", "params", "state", "system_attrs", "intermediate_values")
    study.trials_dataframe(attrs).to_csv("frame.csv")
    shared.ingest("j.log", "s.db", "frame.csv")

    def of(run, query):
        return shared.sql(f"{query} WHERE run = ? ORDER BY 1", [run]).fetchall()

    curve = [(0, "0.5", 0), (2, "nan", 0), (10, "inf", 0)]
    for run, points in [("kept", curve), ("copy", curve), ("frame", curve[::2])]:  # pandas writes NaN as nothing.
        assert of(run, "SELECT step, value::VARCHAR, trial FROM curves") == points
        assert of(run, "SELECT step, error FROM trials") == [(0, None), (1, "out of memory")]
    assert "secret-value" not in str(shared.sql("SELECT facts FROM internal.records").fetchall())

    study.set_user_attr("gpus", [0, 1])
    optuna.load_study(study_name="copy", storage="sqlite:///s.db").set_user_attr("gpus", [0, 1])
    assert shared.ingest("j.log", "s.db").new_rows == 0
    for run in ("kept", "copy"):
        assert json.loads(of(run, "SELECT tags FROM runs")[0][0]) == {"data": "mnist", "gpus": [0, 1]}


def test_a_studys_objectives_have_the_names_of_its_metrics():
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("j.log"))
    study = optuna.create_study(storage=storage, directions=["maximize", "minimize"])
    study.optimize(lambda trial: (1.0, 2.0), 1)
    assert goals(run_of("j.log").parser) == [("values_0", "maximize", False), ("values_1", "minimize", False)]
    study.set_metric_names(["loss", "score"])
    assert goals(run_of("j.log").parser) == [("values_loss", "maximize", False), ("values_score", "minimize", False)]
    assert list(read("j.log")[0].metrics) == ["values_loss", "values_score"]


@pytest.mark.parametrize(
    ("objectives", "options", "expected", "note"),
    [
        ("value", {}, [("value", "minimize", True)], "minimize, Optuna's default"),
        ("value_foo", {}, [("value_foo", "minimize", True)], "minimize, Optuna's default"),
        ("value_accuracy", {}, [("value_accuracy", "maximize", True)], "maximize, judging by the name"),
        ("value_loss", {"direction": "maximize"}, [("value_loss", "maximize", False)], None),
        (
            "values_time,values_f1",
            {"reward": "values_f1", "direction": "minimize"},
            [("values_f1", "minimize", False), ("values_time", "minimize", True)],
            "assumed: minimize values_time",
        ),
        ("value,user_attrs_acc", {"reward": "user_attrs_acc"}, [("user_attrs_acc", "maximize", True)], "judging"),
    ],
)
def test_a_tables_directions_are_given_or_assumed(objectives, options, expected, note):
    parser = run_of(write("t.csv", f"number,{objectives},params_x,state\n"), **options).parser
    assert (goals(parser), parser.direction) == (expected, expected[0][1])
    assert note in parser.note if note else parser.note is None


@pytest.mark.parametrize(
    "text",
    [
        "number,value,params_x\n0,0.5,1\n1,n/a,2\n",
        "value,params_x,state\n0.5,1,COMPLETE\n,2,FAIL\n",
        '{"number":{"0":0,"1":1},"value":{"0":0.5,"1":null},"params_x":{"0":1,"1":2}}',
        '{"columns":["number","value","params_x"],"index":[0,1],"data":[[0,0.5,1],[1,null,2]]}',
        ",value,params_x\n0,0.5,1\n1,,2\n",
        "trial_id,state,value,params_x\n0,TrialState.COMPLETE,0.5,1\n1,TrialState.FAIL,,2\n",
        "number,value,datetime_start,params_x\n0,0.5,2026-01-01,1\n1,,2026-01-02,2\n2,,,\n",
        ",number,state,value,params,user_attrs\n,,,,x,a\n0,0,TrialState.COMPLETE,0.5,1,\n1,1,TrialState.FAIL,,2,\n",
        "number;value;params;state\r\nUnnamed: 0_level_1;;x\r\n0;0,5;1;COMPLETE\r\n1;;2;FAIL\r\n",
        """{"('number', '')":0,"('value', '')":0.5,"('params', 'x')":1}\n{"('number', '')":1,"('params', 'x')":2}\n""",
    ],
)
def test_tables_with_fewer_or_older_columns(text):
    path = write("t.csv", text)
    assert is_result(str(path))
    found = [
        (at if row.step is None else row.step, row.action, row.reward, row.status) for at, row in enumerate(read(path))
    ]
    assert found == [(0, {"x": 1}, 0.5, "ok"), (1, {"x": 2}, None, "failed")]


@pytest.mark.parametrize(
    "text",
    ["model,params_m,value\nbert,110,3\n", "trial_id,params_x,value\nab12,1,3\n", "state,params_x,value\nOhio,1,3\n"],
)
def test_a_table_that_only_resembles_optunas_stays_flat(text):
    path = write("t.csv", text)
    assert not is_result(str(path))
    [row] = read(path, reward="value")
    assert (row.reward, any(name.startswith("params_") for name in row.action)) == (3, True)


def test_a_table_that_was_stored_as_flat_keeps_its_lines():
    path = write("t.csv", "number,value,params_x\n0,0.5,1\n")
    flat, own = run_of(path, reward="value", params=("*",)), run_of(path, reward="value")
    assert [block.chains for block in BlockReader(*flat)] == [block.chains for block in BlockReader(*own)]
    assert read(path, reward="value")[0].action == {"x": 1}


def test_rows_that_share_a_number_are_kept_and_a_trial_exported_again_is_one(shared):
    plain, timed = "number,value,params_x,state\n", "number,value,params_x,state,datetime_start\n"
    before_and_after = {
        "joined": (
            f"{plain}0,5,1,COMPLETE\n1,,2,RUNNING\n0,5,1,COMPLETE\n1,9,3,COMPLETE",
            f"{plain}0,5,1,COMPLETE\n1,6,2,COMPLETE\n2,7,4,COMPLETE\n0,5,1,COMPLETE\n1,9,3,COMPLETE\n",
            [(0, 5), (0, 5), (1, 6), (1, 9), (2, 7)],
        ),
        "same-minute": (
            f"{timed}0,5,1,COMPLETE,2026-01-01 10:00\n0,,2,RUNNING,2026-01-01 10:00\n",
            f"{timed}0,5,1,COMPLETE,2026-01-01 10:00\n0,6,2,COMPLETE,2026-01-01 10:00\n0,5,1,COMPLETE,2026-01-02\n",
            [(0, 5), (0, 5), (0, 6)],
        ),
        "appended": (
            f"{plain}0,5,1,COMPLETE\n1,,2,RUNNING\n",
            f"{plain}0,5,1,COMPLETE\n1,,2,RUNNING\n{plain}0,5,1,COMPLETE\n1,6,2,COMPLETE\n",
            [(0, 5), (1, 6)],
        ),
        "labelled": ("", "number,value,params_x,state,model\n0,5,1,COMPLETE,a\n0,5,1,COMPLETE,b\n", [(0, 5), (0, 5)]),
        "unnumbered": (
            "value,params_x,state\n,1,RUNNING\n6,2,COMPLETE\n",
            "value,params_x,state\n5,1,COMPLETE\n6,2,COMPLETE\n",
            [(0, 5), (1, 6)],
        ),
    }
    for stage in (0, 1):
        for name, texts in before_and_after.items():
            write(f"tables/{name}.csv", texts[stage])
        assert shared.ingest("tables").bad_lines == 0
    for name, (*_, expected) in before_and_after.items():
        assert shared.sql("SELECT step, reward FROM trials WHERE run = ? ORDER BY ALL", [name]).fetchall() == expected


_OPTUNA_2_3 = """
    CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY);
    CREATE TABLE version_info (version_info_id INTEGER PRIMARY KEY, schema_version INTEGER, library_version TEXT);
    CREATE TABLE studies (
        study_id INTEGER PRIMARY KEY, study_name TEXT, direction VARCHAR(8),
        CONSTRAINT studydirection CHECK (direction IN ('NOT_SET', 'MINIMIZE', 'MAXIMIZE'))
    );
    CREATE TABLE trials (
        trial_id INTEGER PRIMARY KEY, number INTEGER, study_id INTEGER, state VARCHAR(8), value FLOAT,
        datetime_start DATETIME, datetime_complete DATETIME
    );
    CREATE TABLE trial_params (
        param_id INTEGER PRIMARY KEY, trial_id INTEGER, param_name TEXT, param_value FLOAT, distribution_json TEXT
    );
    CREATE TABLE trial_values (trial_value_id INTEGER PRIMARY KEY, trial_id INTEGER, step INTEGER, value FLOAT);
    INSERT INTO alembic_version VALUES ('v1.3.0.a');
    INSERT INTO version_info VALUES (1, 12, '2.3.0');
    INSERT INTO studies VALUES (1, 'old', 'MAXIMIZE');
    INSERT INTO trials VALUES (1, 0, 1, 'COMPLETE', 0.75, '2020-01-01 10:00:00', '2020-01-01 10:00:30');
    INSERT INTO trial_params
        VALUES (1, 1, 'x', 2, '{"name": "UniformDistribution", "attributes": {"low": 1, "high": 3}}');
    INSERT INTO trial_values VALUES (1, 1, 4, 0.5);
""" + "".join(
    f"CREATE TABLE {of}_{kind}_attributes "
    f"({of}_{kind}_attribute_id INTEGER PRIMARY KEY, {of}_id INTEGER, key TEXT, value_json TEXT);"
    for of in ("study", "trial")
    for kind in ("user", "system")
)


def test_an_old_storage_is_read_from_a_copy(tmp_path, monkeypatch):
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript(_OPTUNA_2_3)
    before = Path("old.db").read_bytes()
    monkeypatch.setattr(logging.root, "handlers", [])
    [row] = read("old.db")
    assert (row.action, row.reward, row.extra["intermediate_values"]) == ({"x": 2.0}, 0.75, {"4": 0.5})
    assert (Path("old.db").read_bytes(), list(tmp_path.iterdir())) == (before, [tmp_path / "old.db"])
    assert logging.root.handlers == []

    with closing(sqlite3.connect("old.db", isolation_level=None)) as database:
        database.execute("UPDATE alembic_version SET version_num = 'v99.0.0.a'")
    with pytest.raises(TrajstoreError, match="updating optuna"):
        read("old.db")
