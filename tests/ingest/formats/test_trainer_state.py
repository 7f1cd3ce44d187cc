"""The trainer_state.json of Hugging Face's Trainer."""

import json
import os

import pytest
from helpers import column, write
from tracker_files import rows_of, runs_of, trainer_state

from trajstore import Store
from trajstore.errors import InvalidValueError

FILE = "trainer_state.json"


def history(end, start=0, shift=0):
    rows = []
    for step in range(start + 10, end + 1, 10):
        rows.append({"step": step, "epoch": step / 10, "loss": step + shift})
        rows.append({"step": step, "epoch": step / 10, "eval_loss": 100 - step + shift})
    return rows


def closing(step):
    return [{"step": step, "epoch": step / 10, "train_loss": 7, "train_runtime": 1.5}]


def save(folder, rows, written):
    os.utime(write(folder / FILE, trainer_state(rows)), (written, written))


@pytest.mark.slow
def test_the_copies_of_a_training_are_one_run(tmp_path):
    out = tmp_path / "out"
    for name in ("copied", "resumed", "extended"):
        for end in (10, 20, 30):
            save(out / name / f"checkpoint-{end}", history(end), 100 - end if name == "copied" else end)
        save(out / name, history(30) + closing(30), 40)

    def points(run, name="loss"):
        return column(store, "SELECT value FROM curves WHERE run = ? AND name = ? ORDER BY step", [run, name])

    with Store(tmp_path / "store") as store:
        assert store.ingest(out).warnings == []
        assert [points("copied", name) for name in ("loss", "train_loss", "epoch")] == [[10, 20, 30], [7], [1, 2, 3]]

        save(out / "resumed/checkpoint-20", history(10) + history(20, 10, shift=1), 50)
        save(out / "extended/checkpoint-40", history(40), 50)
        store.ingest(out)
        assert (points("resumed"), points("extended")) == ([10, 21], [10, 20, 30, 40])
        assert (
            "checkpoint-20/trainer_state.json tells another history" in runs_of(out / "resumed" / FILE)[0].parser.note
        )

        for reward, best in (("eval_loss", (30, 70)), ("loss", (10, 10))):
            assert store.ingest(out / "copied", reward=reward).bad_lines == 0
            assert store.sql("SELECT step, reward FROM best_trials").fetchall() == [best]
        assert column(store, "SELECT count(*) FROM trials WHERE (metrics ->> 'epoch') IS NOT NULL") == [7]
        assert points("copied") == [10, 20, 30]
        assert column(store, "SELECT kind FROM runs") == ["curve"] * 3


def test_an_entry_without_a_step_is_a_bad_line(tmp_path):
    rows, bad = rows_of(*runs_of(write(tmp_path / FILE, trainer_state([{"loss": 1}, {"step": 1, "loss": 2}]))))
    assert [row["observation"] for row in rows] == [{"loss": 2}]
    assert bad == [(1, "log_history[0]: expected an object with a step")]


def test_a_torn_state_is_called_that(tmp_path):
    with pytest.raises(InvalidValueError, match="the Trainer's state is damaged or incomplete"):
        runs_of(write(tmp_path / FILE, trainer_state(history(20))[:-30]))


def test_a_reward_that_it_lacks_gives_curves_and_a_note(tmp_path):
    [run] = runs_of(write(tmp_path / FILE, trainer_state(history(10))), reward="acc")
    assert (run.parser.kind, "has no acc" in run.parser.note) == ("curves", True)


def test_a_state_on_one_line_is_a_table_if_the_reward_is_its_own_key(tmp_path):
    path = write(tmp_path / FILE, json.dumps({"best_metric": 1, "log_history": history(10)}))
    assert [runs_of(path, reward=name)[0].parser.format for name in ("best_metric", "loss")] == [
        "table-jsonl",
        "trainer-state",
    ]
