"""The encoding is a stored format. The bytes here are written out from docs/identity.md, not by the encoder."""

import json
import math
import struct
from hashlib import blake2b, md5

import numpy as np
import pytest
from cloudai_trees import csv_line
from helpers import PROJECT, column, write
from hypothesis import given
from hypothesis import strategies as st

from trajstore import identity, values

VECTORS = [
    ({}, {}, "80", "80", "5778d44077f12a83f1eab8a2a1851612"),
    ({"tp": 4}, {}, "81a2747004", "80", "1286d93c84837f51b96b2fe4e9d3939e"),
    ({"tp": 4.0}, {}, "81a27470cb4010000000000000", "80", "871cb20d3f692a72df514d5f24d94363"),
    ({"tp": 4}, {"seq": 2048}, "81a2747004", "81a3736571cd0800", "a62ef0fd6c637a3ef1c9210f68296789"),
]
ENCODINGS = [
    ([None, False, True], "93 c0 c2 c3"),
    ([127, 128, -32, -33, 65536], "95 7f cc80 e0 d0df ce00010000"),
    (2**64 - 1, "cf ffffffffffffffff"),
    (-(2**63), "d3 8000000000000000"),
    (2**64, "c7 14 01" + b"18446744073709551616".hex()),
    (-0.0, "cb 0000000000000000"),
    (struct.unpack(">d", bytes.fromhex("fff8000000000001"))[0], "cb 7ff8000000000000"),
    ("é", "a2 c3a9"),
    ("\ud800", "c7 03 03 eda080"),
    (b"a", "c4 01 61"),
    ({"b": 1, "aa": 2, "a": 3}, "83 a161 03 a26161 02 a162 01"),
    ({"\U00010000": 1, "\uffff": 2}, "82 a3efbfbf 02 a4f0908080 01"),
    ({2: None, 1: True}, "c7 07 04 92 9201c3 9202c0"),
    (np.array([[1, 2]], ">u2"), "c7 0a 02 93 a27532 920102 920102"),
]


def identity_of(action, env_params=None):
    return identity.combine(identity.digest(values.plain(action)), identity.digest(env_params or {}))


@pytest.mark.parametrize(("value", "encoding"), ENCODINGS, ids=[encoding for _, encoding in ENCODINGS])
def test_canonical_bytes(value, encoding):
    assert values.canonical(value).hex() == encoding.replace(" ", "")


@pytest.mark.parametrize(("action", "env_params", "action_bytes", "env_bytes", "expected"), VECTORS)
def test_pinned_vectors(action, env_params, action_bytes, env_bytes, expected):
    parts = [blake2b(bytes.fromhex(part), digest_size=16).digest() for part in (action_bytes, env_bytes, "80")]
    assert md5(b"".join(parts)).hexdigest() == expected
    assert identity_of(action, env_params) == expected
    assert expected in (PROJECT / "docs" / "identity.md").read_text(encoding="utf-8")


def test_what_differs():
    actions = [{"a": value} for value in (1, 1.0, True, "1", b"1", [1], [1, 2], [2, 1], None, math.nan, {"b": 1})]
    actions += [{}, {"a.b": 1}, {"a": 1, "b": 1}, {"a": 2**64}, {"a": 2**64 + 1}, {"a": np.array([1])}]
    identities = [*map(identity_of, actions), identity_of({}, {"a": 1}), identity_of({"a": 1}, {"a": 1})]
    assert len(set(identities)) == len(identities)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"x": 1, "y": {"p": 1, "q": 2}}, {"y": {"q": 2, "p": 1}, "x": 1}),
        ((1, 2), [1, 2]),
        (math.nan, -math.nan),
        (-0.0, 0.0),
        (np.float32(0.1), 0.1),
        (np.int8(4), 4),
    ],
)
def test_what_is_equal(one, other):
    assert identity_of({"a": one}) == identity_of({"a": other})


@given(st.lists(st.dictionaries(st.text(), st.integers() | st.floats(allow_nan=False) | st.just([-0.0, 2**70]))))
def test_bulk_digests_equal_single_ones(actions):
    assert identity.digests_of_json(actions) == list(map(identity.digest, actions))


def test_csv_jsonl_sql_and_python_agree(store):
    trials = [vector[:2] for vector in VECTORS] + [({"z": (-0.0, math.nan), "é": 2**70}, {"s": "it's"})]
    csv = "".join(csv_line(1, action, 0.5, [], env) for action, env in trials)
    jsonl = [json.dumps({"step": 1, "action": action, "reward": 0.5, "env_params": env}) for action, env in trials]
    store.ingest(
        write("a.csv", "step,action,reward,observation,env_params\n" + csv), write("b.jsonl", "\n".join(jsonl))
    )
    assert column(store, "SELECT identity FROM trials ORDER BY run, position") == [identity_of(*t) for t in trials] * 2
