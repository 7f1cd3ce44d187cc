"""TRL's completions, with advantages worked out as its trainers do."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, write

from trajstore import Store
from trajstore.ingest.formats.dumps import trl_rewards

RANDOM = np.random.default_rng(0)
RIGHT = np.tile([1.0, 0.0, 0.0, 1.0, 0.0, 0.0], 4)
STYLE = np.where(np.arange(24) % 5, RANDOM.random(24, np.float32), np.nan).astype(float)
LENGTH = RANDOM.integers(50, size=24).astype(float)


def batch(weights, step=1, scaled=True, **columns):
    """Four prompts with six completions each."""
    totals = np.nansum([columns[name] * weight for name, weight in weights.items()], axis=0).reshape(4, 6)
    centred = totals - totals.mean(axis=1, keepdims=True)
    advantages = (centred / (totals.std(axis=1, keepdims=True) + 1e-4) if scaled else centred).astype(np.float32)
    prompts, answers = [f"q{index // 6}" for index in range(24)], list(map(str, range(24)))
    table = {"step": [step] * 24, "prompt": prompts, "completion": answers}
    return pa.table(table | columns | {"advantage": advantages.ravel().astype(float)})


def chosen(table, log=()):
    kinds = {field.name: {pa.float64(): float, pa.int64(): int}.get(field.type, object) for field in table.schema}
    return trl_rewards.choose(kinds, [table.to_pylist()], log)


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize(
    ("weights", "others", "said"),
    [
        ({"right": 1}, {}, None),
        ({"right": 1, "style": 1}, {}, "the reward is right + style; TRL does not write the weights"),
        ({"right": 1}, {"length": LENGTH}, "taken for logged values, and not for rewards: length"),
        ({"right": 1}, {"level": np.full(24, 0.1)}, "not for rewards: level"),
        ({"right": 1}, {"tokens": np.full(24, 3), "note": ["a"] * 24}, "not for rewards: tokens"),
        ({"right": 1, "style": 0.25}, {"length": LENGTH}, "right + 0.25 * style"),
        ({"right": 1, "style": -0.5}, {}, "leave a common factor open"),
    ],
)
def test_rewards_are_told_from_logged_values(weights, others, said, scaled):
    rewards = {name: {"right": RIGHT, "style": STYLE}[name] for name in weights}
    found = chosen(batch(weights, scaled=scaled, **rewards, **others))
    assert found.weights == weights
    assert said in found.note if said else found.note is None


def test_advantages_that_nothing_explains_leave_the_plain_sum():
    table = batch({"right": 1}, right=RIGHT, style=STYLE)
    found = chosen(table.drop_columns("advantage").append_column("advantage", [RANDOM.random(24)]))
    assert found.weights == {"right": 1, "style": 1}
    assert "combined these columns otherwise" in found.note


def test_a_training_is_one_run_whose_rewards_a_later_checkpoint_corrects(tmp_path):
    folder = tmp_path / "in/grpo/completions"
    folder.mkdir(parents=True)
    style = np.nan_to_num(STYLE)
    for step in (1, 2):
        table = batch({"right": 2, "style": 1}, step, right=RIGHT, style=style, level=np.ones(24))
        pq.write_table(table, folder / f"completions_{step:05d}.parquet")
    log = [{"step": n, "rewards/right/mean": 0.5, "rewards/style/mean": n, "reward": 1 + n} for n in (1, 2)]
    rewards = "SELECT reward FROM rollouts WHERE step = 1 ORDER BY (messages ->> '$[1].content')::INT"
    with Store(tmp_path / "store") as store:
        assert "those of the file before it" in str(store.ingest(folder).warnings)
        uids = sorted(column(store, "SELECT uid FROM rollouts"))
        write(folder.parent / "checkpoint-2/trainer_state.json", json.dumps({"log_history": log}))
        summary = store.ingest(folder)
        assert (summary.new_rows, summary.corrected_rows) == (
            0,
            2 * np.count_nonzero(RIGHT + style / 2 + 1 != 2 * RIGHT + style),
        )
        assert column(store, rewards) == pytest.approx(2 * RIGHT + style)
        assert sorted(column(store, "SELECT uid FROM rollouts")) == uids
        query = "SELECT run, step, extra_info ->> 'repeats_step', count(DISTINCT instance_id) FROM rollouts"
        assert list(store.sql(query + " GROUP BY ALL ORDER BY ALL")) == [("grpo", 1, None, 4), ("grpo", 2, "1", 4)]


def test_conversations_with_mixed_types_and_a_completion_without_a_reward(tmp_path):
    prompt = [{"role": "system", "content": "s"}, {"role": "user", "content": "12"}]
    answer = [{"role": "assistant", "content": [{"type": "text", "text": "a"}]}]
    as_json = pa.ListArray.from_arrays([0, 1, 2], pa.array([json.dumps(answer[0])] * 2, pa.json_()))
    columns = {"step": [3, 3], "prompt": [prompt] * 2, "completion": as_json, "right": [np.nan, 1.0]}
    pq.write_table(pa.table(columns | {"advantage": [0.0, 0.0]}), tmp_path / "completions_00003.parquet")
    with Store(tmp_path / "store") as store:
        store.ingest(tmp_path / "completions_00003.parquet")
        found = store.sql("SELECT reward, extra_info, messages FROM rollouts ORDER BY reward").fetchall()
    assert [(reward, *map(json.loads, texts)) for reward, *texts in found] == [
        (reward, {"right": reward, "advantage": 0}, prompt + answer) for reward in (1, None)
    ]
