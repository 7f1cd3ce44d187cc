"""The bulk decoders must give exactly what the exact parsers give, for sound and for garbled lines."""

import json
import math
from random import Random

import pytest
from cloudai_trees import csv_line
from helpers import HEADER, column, row, write
from hypothesis import given, settings
from hypothesis import strategies as st
from parser_checks import CSV, JSONL, PIECES, assert_paths_agree, garbled

from trajstore.errors import InvalidValueError
from trajstore.text.literals import parse_literal

TEXT = st.text(max_size=4) | st.lists(st.sampled_from(PIECES), max_size=3).map("".join) | st.sampled_from(["a", "b"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT


def trees(scalars, keys):
    return st.recursive(scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x, max_size=3), max_leaves=5)


MAPPINGS = st.dictionaries(TEXT, trees(SCALARS, TEXT), max_size=3)
RECORDS = st.fixed_dictionaries(
    {
        "step": st.integers(0, 2**63),
        "action": MAPPINGS,
        "reward": st.floats() | st.integers() | st.none(),
        "observation": st.lists(st.floats(), max_size=2) | MAPPINGS,
        "env_params": MAPPINGS,
    }
)


@settings(max_examples=120)
@given(RECORDS, st.randoms(use_true_random=True))
def test_bulk_equals_exact(record, random):
    for parser, line in [(CSV, csv_line(*record.values(), end="")), (JSONL, json.dumps(record))]:
        assert_paths_agree(parser, [text.encode() for text in [line, *(garbled(line, random) for _ in range(30))]])


@pytest.mark.parametrize(
    ("parser", "line"),
    [
        (CSV, """1,"{'a': True, 'b': [np.int64(4), None], 'c': 'x,y'}",0.5,[np.float64(2.0)],{'e': 1}"""),
        (CSV, """1,"{'a': (1, 'x'), 'b': [(2, None)], 'c': 'y'}",0.5,[2.0],{}"""),
        (JSONL, '{"step": 1, "action": {"a": "x", "b": [4, null]}, "reward": 0, "observation": [2.0]}'),
    ],
    ids=["csv", "tuples", "jsonl"],
)
@pytest.mark.many_cases
def test_bulk_equals_exact_for_every_single_edit(parser, line):
    edits = [
        line[:at] + piece + line[at + cut :] for at in range(len(line)) for piece in ["", *PIECES] for cut in (0, 1)
    ]
    assert_paths_agree(parser, [edit.encode() for edit in edits])


@pytest.mark.parametrize(
    "action",
    [
        "{'tp': %s, 'lr': %s.5, 'name': 'v%s', 'on': True}",
        "{'beta%s': 1, 'beta%s': 0.5, 'x': %s}",
        "{'k%s': -%s.0, 'shape': [%s, 2], 'none': None}",
        "{'lr': 1e%s, 'password': %s, 'token': 'a%s'}",
    ],
)
def test_lines_that_differ_only_in_digits_are_each_read_exactly(action):
    random, numbers = Random(0), ["0", "1", "2", "07", "", "400", "9" * 14, "9" * 16, "9" * 19, "9" * 30]
    actions = [action % (1, 2, 3)] * 900 + [action % tuple(random.choices(numbers, k=3)) for _ in range(100)]
    actions += actions[:2]  # The last line of a shape is the one that is learned from.
    results = [("0.5", "[1.5]"), ("nan", "[nan, -inf]")] * 501
    csv = [f'1,"{one}",{reward},"{seen}",{{}}' for one, (reward, seen) in zip(actions, results, strict=False)]
    jsonl = [f'{{"step": 1, "action": {one}, "reward": NaN}}'.replace("'", '"') for one in actions]
    rows = assert_paths_agree(CSV, [line.encode() for line in csv])
    assert_paths_agree(JSONL, [line.replace("True", "true").replace("None", "null").encode() for line in jsonl])
    # Keys that differ only in digits could change places unseen, and masking changes the kinds of values.
    assert bool(rows.alike) == ("beta" not in action and "password" not in action)


def test_tuples_and_nonfinite_results_need_no_exact_parser(monkeypatch):
    monkeypatch.setattr(CSV, "fields", None)
    rows = CSV.parse([b"""1,"{'a': (1, 'x'), 'b': [(2.5, None)]}",-inf,"[np.float64(nan), inf]",{}"""])
    assert rows.action == b'{"a":[1,"x"],"b":[[2.5,null]]}\n'
    assert (rows.reward, rows.observation) == ([-math.inf], b"[NaN,Infinity]\n")


@settings(max_examples=200)
@given(trees(SCALARS | st.binary(max_size=4) | st.just("'\ud800"), TEXT | st.integers()))
def test_a_repr_reads_back(value):
    assert repr(parse_literal(repr(value))) == repr(value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[np.int64(4), np.float32(0.1), np.float64(nan), np.float64(-inf), np.False_]", "[4, 0.1, nan, -inf, False]"),
        ("{'np.int64(4)': np.str_('True')}", "{'np.int64(4)': 'True'}"),
        ("((1,), (), {(1, 2): 3})", "[[1], [], {(1, 2): 3}]"),
        ("array([1., 2.], shape=(2,), dtype=float32)", "[1.0, 2.0]"),
    ],
)
def test_numpy_and_tuples(text, shown):
    assert repr(parse_literal(text)) == shown


@pytest.mark.parametrize(
    "text",
    [
        *["", "print(1)", "1 + 1", "[1", "'a", "{1}", "007", "np.int64(1.5)", "[1,, 2]", "array([1, ..., 2])"],
        *["[" * 101 + "]" * 101, "9" * 4301, "np.float64(array(" * 2000, "array(1, shape=" * 2000],
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidValueError):
        parse_literal(text)


def test_a_record_past_a_limit_is_refused_alone(store):
    cells = ["[" * 99 + "]" * 99, "[" * 100 + "]" * 100, "[" * 50_000, "9" * 4300, "9" * 4301, "1"]
    csv = [f"{step},{{'a': {cell}}},0.5,[]\n" for step, cell in enumerate(cells)]
    jsonl = [f'{{"step": {step}, "action": {{"a": {cell}}}, "reward": 0.5}}\n' for step, cell in enumerate(cells)]
    huge = HEADER + row(1) + "2," + "x" * (64 << 20) + "\n" + row(3)
    store.ingest(write("a.csv", HEADER + "".join(csv)), write("b.jsonl", "".join(jsonl)), write("c.csv", huge))
    assert column(store, "SELECT step FROM trials ORDER BY run, position") == [0, 3, 5, 0, 3, 5, 1, 3]
    reasons = column(store, "SELECT reason FROM bad_lines ORDER BY path, line")
    for reason, limit in zip(reasons, ["100 levels", "100 levels", "4,300 digits"] * 2 + ["64 MiB"], strict=True):
        assert limit in reason
