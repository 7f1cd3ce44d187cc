"""What the columns and rows of a flat table mean: statuses, totals, parameters and logs."""

import json
from pathlib import Path

import pytest
from helpers import write
from tool_files import read

from trajstore.errors import TrajstoreError
from trajstore.events import Trait
from trajstore.ingest import sources
from trajstore.ingest.formats import File
from trajstore.ingest.formats.registry import runs_in
from trajstore.ingest.formats.shared.statuses import outcome
from trajstore.ingest.options import Options
from trajstore.objectives import Objective


def parser(path, **options):
    [run] = runs_in(File(sources.identify(Path(path).absolute())._replace(options=Options(**options))))
    return run.parser


@pytest.mark.parametrize(
    ("words", "status", "final"),
    [
        ("FINISHED|finished|COMPLETED|TERMINATED|ok|no error|Texas|3|early stopped", "ok", True),
        (
            "FAILED|crashed|ERROR|OUT_OF_ME+|TIMEOUT|TrialState.FAIL|RuntimeError: x|completed with errors",
            "failed",
            True,
        ),
        ("KILLED|CANCELLED by 1001|NODE_FAIL|preempted|not finished", "failed", False),
        ("RUNNING|SCHEDULED|pending|in-progress", "running", False),
        ("PRUNED|stopped", "pruned", True),
    ],
)
def test_the_words_of_a_status(words, status, final):
    found = [outcome({"Job State": word}) for word in words.split("|")]
    assert [(one.status, one.final) for one in found] == [(status, final)] * len(found)


@pytest.mark.parametrize(
    ("row", "status", "error"),
    [
        ({"error": "CUDA out of memory"}, "failed", "CUDA out of memory"),
        ({"error": {"type": "OSError", "message": "full"}}, "failed", "OSError: full"),
        ({"status": "failed", "error_message": "boom"}, "failed", "boom"),
        ({"status": "OOM"}, "failed", "OOM"),
        ({"ExitCode": "0:9"}, "failed", "exit code 0:9"),
        ({"failed": True}, "failed", None),
        ({"status": "ok", "error": "retried once"}, "ok", None),
        *[({"error": value}, "ok", None) for value in (0.03, "3.1 %", "mse", "None", "", False, None, {"x": 1.0})],
        ({"ExitCode": "0:0", "returncode": 0, "params.status": "failed"}, "ok", None),
    ],
)
def test_other_columns_that_tell_of_a_failure(row, status, error):
    assert outcome(row)[:2] == (status, error)


def test_a_status_is_no_parameter_unless_the_user_says_so():
    path = write("t.csv", "lr,state,y\n1,crashed,OOM\n2,TX,1\n")
    assert [(row.action, row.status, row.reward) for row in read(path, reward="y")] == [
        ({"lr": 1}, "failed", None),
        ({"lr": 2, "state": "TX"}, "ok", 1),
    ]
    [row] = read(write("t.csv", "state,y\nrunning,1\n"), reward="y", params=("state",))
    assert (row.action, row.status) == ({"state": "running"}, "ok")


def test_rows_that_did_not_succeed_never_win_and_are_no_hits(store):
    write("a/trajectory.csv", "step,action,reward,status\n1,{'x': 1},9,killed\n2,{'x': 2},1,\n")
    rows = [{"step": 1, "action": {"x": 1}, "reward": 9, "error": "https://me:abcdef123456@hub.example refused"}]
    write("b/trajectory.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    write("c.csv", "x,Status,score\n1,RUNNING,9\n2,FINISHED,1\n3,FAILED,8\nTotal,,18\n")
    write("log.csv", "step,loss,score\n1,0.5,\n2,0.4,3\n")
    summary = store.ingest("a", "b", "c.csv", reward="score")
    store.ingest("log.csv", reward="score", step="step")
    assert "line 5: 'Total' marks a row that sums up others" in summary.first_bad_lines[0].message
    assert store.sql("SELECT run, reward FROM best_trials ORDER BY 1").fetchall() == [("a", 1), ("c", 1), ("log", 3)]
    assert store.sql("SELECT run, reward FROM internal.reusable ORDER BY 1").fetchall() == [("a", 1), ("c", 1)]
    [(status, error)] = store.sql("SELECT status, error FROM trials WHERE run = 'b'").fetchall()
    assert status == "failed" and "refused" in error and "abcdef" not in error
    curves = "SELECT name, step, value FROM curves ORDER BY ALL"
    assert store.sql(curves).fetchall() == [("loss", 1, 0.5), ("loss", 2, 0.4), ("score", 2, 3)]


@pytest.mark.parametrize(
    ("table", "trials"),
    [
        ("name,y a,1 b,2 TOTAL:,3 c,5 Grand_x,6", [1, 2, 5, 6]),
        ("opt,y a,1 b,2 Average,7", [1, 2]),
        ("opt,y a,1 b,2 mean,1.5", [1, 2]),
        ("lr,y 0.1,1 0.2,2 Mean,9 Std,9 Max,9", [1, 2]),
        (",lr,y 0,0.1,1 1,0.2,2 mean,0.15,9", [1, 2]),
        ("a,b,y 1,1,1 ,Sum,9", [1]),
        ("pooling,y Max,1 Cls,2 Mean,4 Sum,5", [1, 2, 4, 5]),
        ("x,y max,1 mean,2 sum,4", [1, 2, 4]),
        ("model,y Mean,1 Linear,2", [1, 2]),
        ("lr,x,y 1,Total,1", [1]),
    ],
)
def test_a_row_that_sums_up_others_is_a_bad_line(table, trials):
    rows = read(write("t.csv", table.replace(" ", "\n") + "\n"), reward="y")
    assert ([row.reward for row in rows if not row.bad], len(rows)) == (trials, table.count(" "))


@pytest.mark.parametrize(
    ("header", "row", "reward", "parameters"),
    [
        (
            "run_id,status,metrics.a,metrics.b,params.lr,tags.mlflow.user",
            "r,FINISHED,1,2,3,u",
            "metrics.a",
            "params.lr",
        ),
        (
            "Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,epochs,loss,acc,epochs.1,kl,team",
            "t,1s,r,n,LOCAL,s,u,FINISHED,9,hinge,0.5,7,'-1,x",
            "acc",
            "epochs loss",
        ),
        (
            "Name,State,Created,Runtime,_wandb,lr,precision,grad_acc,loss_weight,train/epoch,val_loss,acc",
            "n,finished,t,9,,0.1,16,2,0.5,3,0.2,0.9",
            "acc",
            "lr precision grad_acc loss_weight",
        ),
        ("summary,config,name", "{'acc': 1},{'lr': 2},n", "summary.acc", "config"),
        (
            "iter,n_resources,param_C,params,mean_test_score",
            "0,5,1,{'C': 1},1",
            "mean_test_score",
            "n_resources param_C",
        ),
        ("loss,acc,trial_id,config/lr,logdir", "1,2,a,3,b", "loss", "config/lr"),
        ("epoch,lr-Adam,step,train_loss_step,val_loss", "0,0.1,9,1,2", "val_loss", ""),
        ("name,seed,time,loss,acc", "a,1,2,3,4", "acc", "name seed time loss"),
    ],
)
def test_a_known_export_has_only_its_parameters_in_the_action(header, row, reward, parameters):
    path = write("t.csv", f"{header.replace('epochs.1', 'epochs')}\n{row}\n")
    [found] = read(path, reward=reward)
    assert (list(found.action), found.final) == (parameters.split(), bool(parameters))
    assert (f"the parameters are {', '.join(found.action)};" if parameters else "no parameters") in parser(
        path, reward=reward
    ).note


def test_rows_of_an_export_that_may_be_other_jobs_are_not_taken_for_each_other():
    path = write("t.csv", "run_id,experiment_id,params.a,metrics.y\nr,1,0,1\ns,2,0,1\n")
    assert [row.action["experiment_id"] for row in read(path, reward="metrics.y")] == [1, 2]
    mlflow = write("t.jsonl", '{"experiment_id": null}\n{"run_id": "r", "experiment_id": 1, "params.a": 0, "y": 1}\n')
    assert read(mlflow, reward="y")[1].action == {"params.a": 0}
    path = write("t.csv", "y,training_iteration,trial_id,config/a\n1,1,r,0\n1,5,s,1\n")
    assert [row.final for row in read(path, reward="y")] == [False, True]


@pytest.mark.parametrize(
    ("table", "options", "is_log"),
    [
        ("step,loss,y 1,2,3", {"step": "step"}, True),
        ("step,epoch,lr,y 1,0,0.1,3 2,0,0.05,4", {"step": "step"}, True),
        ("step,kl,y 1,2,3", {"step": "step", "params": ("step",)}, True),
        ("step,loss,y 1,2,3", {}, False),
        ("step,lr,y 1,0.1,3 2,0.2,4", {"step": "step"}, False),
        ("step,loss,y 1,hinge,3", {"step": "step"}, False),
        ("epoch,step,y 5,9,3 10,9,4", {}, False),
        ("trial,y 1,3", {"step": "trial"}, False),
    ],
)
def test_a_table_is_a_training_log_only_if_it_has_no_parameters(table, options, is_log):
    path = write("t.csv", table.replace(" ", "\n") + "\n")
    assert parser(path, reward="y", **options).traits == (Trait.OVER_TIME,) * is_log


def test_an_assumed_direction_is_told():
    path = write("t.csv", "lr,val_loss\n1,2\n")
    note = parser(path, reward="val_loss", params=("lr",)).note
    assert note == "the direction of val_loss is assumed to be minimize; --direction maximize changes that"
    assert parser(path, reward="val_loss", params=("lr",), direction="maximize").note is None


def test_a_repeated_column_is_numbered_unless_it_is_the_reward():
    path = write("t.csv", "a,a.1,a,a,y\n1,2,3,4,5\n")
    assert read(path, reward="y")[0].action == {"a": 1, "a.1": 2, "a.2": 3, "a.3": 4}
    assert read(path, reward="a.3", params=("y",))[0].reward == 4
    with pytest.raises(TrajstoreError, match="line 1: the header has the column 'a' twice"):
        read(path, reward="a")
    with pytest.raises(TrajstoreError, match="twice"):
        read(path, reward="y", params=("a",))
    path = write("t.csv", "Run ID,a,a,y\nr,1,2,3\n")
    assert read(path, reward="y", params=("a",))[0].action == {"a": 1}


def test_a_status_that_is_not_understood_is_told():
    path = write("t.csv", "status,state,y\nwobbly,TX,1\nok,TX,1\n")
    assert parser(path, reward="y").note.startswith("rows with the status wobbly count as ok")


def test_a_table_that_arrives_in_pieces_ends_as_if_it_were_read_once(store):
    for piece in ("model,lib,y\nTree,1.10,1\n", "Mean,1.1,5\n", "Linear,1.2.3,3\n"):
        store.ingest(write("t.csv", piece, "a"), reward="y")
    assert store.sql("SELECT attempt, position, action ->> 'lib' FROM trials ORDER BY 2").fetchall() == [
        (1, 0, "1.10"),
        (1, 1, "1.1"),
        (1, 2, "1.2.3"),
    ]


def table(text):
    return write("t.csv", text.replace(" ", "\n").replace("~", " ") + "\n")


@pytest.mark.parametrize(
    "cells", ["success True False", "status True False", "outcome success failed", "result PASS FAIL", "ok 1 0"]
)
def test_a_verdict_is_a_status_unless_it_may_be_that_of_a_task(cells):
    name, good, bad = cells.split()
    rows = read(table(f"lr,{name},time 1,{good},9 2,{bad},0"), reward="time")
    assert [(row.action, row.status) for row in rows] == [({"lr": 1}, "ok"), ({"lr": 2}, "failed")]
    for first, reward in () if name == "status" else [("lr", "return"), ("task_id", "time")]:
        path = table(f"{first},{name},{reward} 1,{good},9 2,{bad},0")
        assert [row.status for row in read(path, reward=reward)] == ["ok", "ok"]
        assert f"the column '{name}' may tell of a task" in parser(path, reward=reward).note


def test_a_success_that_is_the_reward_or_a_rate_is_no_status():
    assert [row.status for row in read(table("x,success 1,True 2,False"), reward="success")] == ["ok", "ok"]
    assert [row.status for row in read(table("success,y 0.4,1 0,2"), reward="y")] == ["ok", "ok"]
    assert "the status 0, 1 count as ok" in parser(table("status,y 0,1 1,2"), reward="y").note


@pytest.mark.parametrize(
    ("row", "reward", "status"),
    [
        ({"fit": {"status": "fail", "y": 0}}, "fit.y", "failed"),
        ({"result": {"error": "boom"}, "y": 0}, "y", "failed"),
        ({"result.status": "running", "y": 0}, "y", "running"),
        ({"config": {"status": "fail"}, "y": 0}, "y", "ok"),
    ],
)
def test_a_nested_status(row, reward, status):
    assert read(write("t.jsonl", json.dumps(row) + "\n"), reward=reward)[0].status == status


@pytest.mark.parametrize(
    ("text", "trials"),
    [
        ("m,seed,y a,0,5 a,1,7 a,mean,6 a,std,1.4 b,0,4 b,1,8 b,mean,6", [5, 7, 4, 8]),
        ("m,set,y a,u,5 a,v,7 a,Average,6 b,u,1 b,v,3 b,Average,2", [5, 7, 1, 3]),
        ("fold,y 0,5 1,6 Standard~deviation,1 Std.~error,1", [5, 6]),
        ("m,x,y a,1,1 b,2,2 Total~(2~runs),,9", [1, 2]),
        ("m,x,y a,1,1 b,2,2 All,,1.6", [1, 2]),
        ("m,x,y a,1,1 b,2,2 ,,3", [1, 2]),
        ("m,y " + "a,1 " * 120 + ",120", [1] * 120),
        ("m,x,y a,1,1 b,2,2 ,,4", [1, 2, 4]),
        ("depth,x,y 1,1,1 2,1,3 ,1,2", [1, 3, 2]),
        ("k,y 1,1 2,2 All,4", [1, 2, 4]),
        ("m,size,y a,1,1 a,max,2 a,mean,7", [1, 2, 7]),
        ("method,y Concat,5 Attention,6 Max,7 Sum,9", [5, 6, 7, 9]),
        ("method,y Concat,5 Attention,6 Average,5.4 Sum,11", [5, 6]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_subtotals_and_margins_are_told_from_values(text, trials):
    assert [row.reward for row in read(table(text), reward="y") if not row.bad] == trials


def test_a_later_header_is_compared_with_the_first():
    agrees_with = parser(table("m,lr,y a,1,2"), reward="y").agrees_with
    lines = [b"m,lr,y", b'"M","lr","y"', b"m,y,lr", b"m;lr;y", b"m,lr,loss", b"y,lr,2", b"y,a,", b""]
    assert list(map(agrees_with, lines)) == [True, True, False, False, False, None, None, None]


@pytest.mark.parametrize(
    ("options", "direction", "assumed"),
    [
        ({"reward": "mean_test_MSE"}, "maximize", False),
        ({"reward": "mean_test_MSE", "params": ("param_C",)}, "maximize", False),
        ({"reward": "mean_test_MSE", "direction": "minimize"}, "minimize", False),
        ({"reward": "rank_test_score"}, "minimize", False),
        ({"reward": "mean_fit_time"}, "minimize", True),
    ],
)
def test_the_direction_of_a_search_by_scikit_learn(options, direction, assumed):
    found = parser(table("n_resources,mean_fit_time,param_C,mean_test_MSE,rank_test_score 9,1,1,-3,1"), **options)
    assert (found.direction, found.objectives) == (direction, (Objective(options["reward"], direction, assumed),))
    assert "may differ from best_params_" in found.note
    assert parser(table("param_C,mean_test_MSE 1,3"), reward="mean_test_MSE").direction is None


def test_a_guess_leaves_out_no_column_that_tells_rows_apart():
    path = write("t.jsonl", '{"m": "a", "results": {"epochs": 3, "loss": 1, "acc": 0.5}}\n')
    assert read(path, reward="results.acc")[0].action == {"m": "a", "results.epochs": 3}
    rows = read(table("_step,m,train/lr,train/epoch,y 1,a,1,5,1 2,a,2,5,2"), reward="y")
    assert [row.action for row in rows] == [{"m": "a", "train/lr": 1}, {"m": "a", "train/lr": 2}]


def test_rows_under_a_header_with_other_columns_are_bad_lines():
    rows = read(table("m,lr,y a,1,2 m,y,lr b,3,4 m,lr,y c,5,6"), reward="y")
    assert [row.bad[0] if row.bad else row.action["m"] for row in rows] == ["a", 3, 4, "c"]
    assert "under the header of line 3" in rows[2].bad[1]
