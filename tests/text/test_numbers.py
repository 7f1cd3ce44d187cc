"""Which text is a number, and which only looks like one."""

import json

import pytest
from helpers import write
from tool_files import read

from trajstore.text import numbers


@pytest.mark.parametrize(
    ("spellings", "number"),
    [
        (
            ["0.5", " +.5 ", "5E-1", "0,5", "50%", "50,0 %", "'0.5'", "[0.5]", "[[0.5]]", "(0.5,)", "Decimal('0.5')"],
            0.5,
        ),
        (["tensor(0.5000)", "tensor([0.5000], device='cuda:0', grad_fn=<MeanBackward0>)", "np.float32(0.5)"], 0.5),
        (["Array(0.5, dtype=float32)", "array([0.5])", "tf.Tensor(0.5, shape=(), dtype=float32)"], 0.5),
        (["<tf.Tensor: shape=(), dtype=float32, numpy=0.5>", "tensor(5.0000e-01, dtype=torch.float64)"], 0.5),
        (["-0.5", "\u22120.5", "'-0.5"], -0.5),
        (["1,234.5", "1.234,5", "1 234,5", "1'234.5"], 1234.5),
        (["1,234,567", "1.234.567", "1_234_567", "01234567"], 1234567),
        (["0.07%"], 0.0007),
        (["INF", "\u221e", "tensor(inf)"], float("inf")),
        (["12 ms", "0.5 ± 0.1", "1/2", "tensor([1., 2.])", "[1 2]", "1.2.3", "12,34,56", "%", "1_0", "e5"], None),
    ],
)
def test_spellings(spellings, number):
    assert [repr(numbers.read(text)) for text in spellings] == [repr(number)] * len(spellings)


def test_a_reward_in_any_spelling_is_the_same_in_every_kind_of_file():
    rewards = ["12.5", [12.5], "tensor(12.5000)", "N/A", "1,250", "(12.5)", [1, 2]]
    lines = "".join(json.dumps({"step": "1", "action": {"a": 1}, "reward": one}) + "\n" for one in rewards)
    table = "step,action,reward\n" + "".join(f"1,{{'a': 1}},\"{one}\"\n" for one in rewards if one != "N/A")
    flat = lines.replace('"action"', '"a"')
    for rows in (read(write("trajectory.jsonl", lines)), read(write("t.jsonl", flat), reward="reward", step="step")):
        assert [(row.step, row.reward, row.bad) for row in rows[:4]] == [(1, 12.5, None)] * 3 + [(1, None, None)]
        assert [row.bad[1][:22] for row in rows[4:]] == [
            "reward: the comma in '",
            "reward: the brackets i",
            "reward: expected a num",
        ]
    assert rows[2].metrics == {"reward": 12.5}
    assert [row.reward for row in read(write("trajectory.csv", table))] == [12.5] * 3 + [None] * 3


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("x", "52e1907 4172e093 7310e845 1e999", None),
        ("x", "a1b2c3d 1234567 12e345", None),
        ("x", "007 7 00 0", None),
        ("x", "1.10 1.1 1.2.3", None),
        ("x", "3.9 3.10 3.11", None),
        ("x", "2.3 2.30", None),
        ("x", "warm cold 1e5", None),
        ("cuda", "12.10 12.11", None),
        ("git_commit", "1234567", None),
        ("x", '"12.10" "12.1" "8"', ["12.10", "12.1", "8"]),
        ("x", "1e5 3e-4 25e6 1e300 0.10 0.1 1.50", [1e5, 3e-4, 25e6, 1e300, 0.1, 0.1, 1.5]),
        ("x", "12.10 12.25 12.50", [12.1, 12.25, 12.5]),
        ("gamma", "scale auto 0.5 1e-3", ["scale", "auto", 0.5, 0.001]),
        ("version", "1 2 2.5", [1, 2, 2.5]),
    ],
)
def test_text_stays_text_and_numbers_stay_numbers(name, cells, values):
    rows = read(write("t.csv", f"{name},y\n" + "".join(f"{cell},1\n" for cell in cells.split())), reward="y")
    assert repr([row.action[name] for row in rows]) == repr(values or cells.split())


def test_quotes_mark_text_only_where_numbers_are_bare():
    rows = read(write("all.csv", '"lr","n","y"\n"0.10","8","0.5"\n'), reward="y")
    assert [(row.action, row.reward) for row in rows] == [({"lr": 0.1, "n": 8}, 0.5)]
    rows = read(write("some.csv", '"lib","y"\n"1.5",0.5\n"1.50",""\n'), reward="y")
    assert [row.action for row in rows] == [{"lib": "1.5"}, {"lib": "1.50"}]


def test_an_id_is_text_far_down_a_file_and_in_a_trajectory():
    rows = read(write("t.csv", "x,cuda,y\n" + "1,1,1\n" * 200 + "52e1907,12.10,1\n"), reward="y")
    assert rows[-1].action == {"x": "52e1907", "cuda": "12.10"}
    [row] = read(write("trajectory.csv", "step,action.x,action.cuda,action.lr,reward\n1,52e1907,12.10,0.10,1\n"))
    assert row.action == {"x": "52e1907", "cuda": "12.10", "lr": 0.1}
