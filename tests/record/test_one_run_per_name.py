"""What is logged, saved and tagged under the name of some rollouts belongs to their run."""

import json

import pytest
from chats import said, user
from helpers import write
from in_process import command

from trajstore import Store

CHAT = [user("1+1?"), said("2")]


def present(store):
    return [
        store.sql(query).fetchall()
        for query in (
            "SELECT run, kind, tags FROM runs",
            "SELECT c.name, c.step, c.retracted FROM curves c JOIN runs USING (run_id) ORDER BY step",
            "SELECT name FROM artifacts JOIN runs USING (run_id)",
            "SELECT key FROM tag_history JOIN runs USING (run_id) ORDER BY key",
        )
    ]


@pytest.mark.parametrize("rollouts_first", [False, True])
def test_one_training_is_one_run(tmp_path, rollouts_first):
    with Store(tmp_path / "store") as store:
        if rollouts_first:
            store.rollouts("m")
        else:
            store.log("m", {"loss": 2.0})
        store.tag("m", lr=1, seed=1)
        store.save("m", write(tmp_path / "model.pt", "weights"))
        store.rollouts("m").add(CHAT, 1.0, "q")
        store.log("m", {"loss": 1.0}, step=1)
        store.tag("m", lr=2)
        points = [("loss", 1, False)] if rollouts_first else [("loss", 0, False), ("loss", 1, False)]
        expected = [[("m", "rollouts", '{"lr":2,"seed":1}')], points, [("model.pt",)], [("lr",), ("lr",), ("seed",)]]
        assert present(store) == expected
        shown = command(store, "show", "m")[0]
        assert "mean reward" in shown
        assert "\nloss " in shown
        store.retract("m", reason="diverged")
        assert store.sql("SELECT DISTINCT retracted FROM curves").fetchall() == [(True,)]


def test_values_join_a_dump_only_if_it_is_clear_which(tmp_path):
    def dump(folder):
        return write(tmp_path / folder / "m.jsonl", json.dumps({"messages": [user(folder), said("2")]}) + "\n")

    owners = "SELECT kind, c.retracted FROM curves c JOIN runs USING (run_id)"
    with Store(tmp_path / "store") as store:
        store.log("m", {"loss": 2.0})
        store.retract("m", reason="a false start")
        store.ingest(dump("first"))
        assert store.sql(owners).fetchall() == [("curve", True)]
        store.retract("m", undo=True)
        assert store.sql(owners).fetchall() == [("rollouts", False)]
        store.ingest(dump("second"))
        assert store.sql(owners).fetchall() == [("curve", False)]


def test_the_name_of_a_trainers_folder_means_its_rollouts(tmp_path):
    state = {"global_step": 1, "max_steps": 1, "log_history": [{"loss": 0.5, "step": 1}]}
    write(tmp_path / "out/checkpoint-1/trainer_state.json", json.dumps(state))
    write(tmp_path / "out/1.jsonl", json.dumps({"input": "q", "output": "a", "score": 1, "step": 1}) + "\n")
    with Store(tmp_path / "store") as store:
        store.ingest(tmp_path / "out")
        assert store.sql("SELECT run, kind FROM runs ORDER BY kind").fetchall() == [
            ("out", "curve"),
            ("out", "rollouts"),
        ]
        store.save("out", write(tmp_path / "model.pt", "weights"))
        assert store.sql("SELECT kind FROM artifacts JOIN runs USING (run_id)").fetchall() == [("rollouts",)]
        shown = command(store, "show", "out")[0]
        assert "mean reward" in shown
        assert "\nloss " in shown
        rows, notes = command(store, "export", "out", "--format", "jsonl")
        assert json.loads(rows)["reward"] == 1
        assert "curves are not rollouts and were left out" in notes
