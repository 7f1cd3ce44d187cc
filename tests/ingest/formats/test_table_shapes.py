"""Tables in JSON of every shape, tables in folders, and files that are no tables."""

import gzip
import io
import json
import pickle
import random
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import write
from tool_files import read

from trajstore.errors import TrajstoreError
from trajstore.ingest.formats.registry import is_result
from trajstore.ingest.options import Options

ROWS = [{"lr": 0.1, "acc": 0.7}, {"lr": 0.2, "acc": 0.9}]
TRIALS = [({"lr": 0.1}, 0.7), ({"lr": 0.2}, 0.9)]


def trials(path, **options):
    return [row.bad or (row.action, row.reward) for row in read(path, **{"reward": "acc"} | options)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("indent", [None, 2])
def test_every_orient_of_pandas_and_a_table_under_a_key(indent):
    frame = pd.DataFrame(ROWS)
    for orient in ("columns", "index", "split", "table", "records"):
        for count in (1, 2):
            assert trials(write("t.json", frame[:count].to_json(orient=orient, indent=indent))) == TRIALS[:count]
    documents = [frame.to_dict("list"), {"n": 2, "out": {"runs": ROWS}}, [["lr", "acc"], [0.1, 0.7], [0.2, 0.9]]]
    for document in documents:
        assert trials(write("t.json", json.dumps(document, indent=indent))) == TRIALS
    assert trials(write("t.json", json.dumps(ROWS[0], indent=indent))) == TRIALS[:1]
    with pytest.raises(TrajstoreError, match="a JSON document that holds no table with named columns"):
        trials(write("t.json", frame.to_json(orient="values", indent=indent)))


def test_the_keys_that_tell_rows_apart_are_columns():
    named = {"adam": {"acc": 1}, "sgd": {"acc": 2}}
    assert trials(write("t.json", json.dumps(named))) == [({"index": "adam"}, 1), ({"index": "sgd"}, 2)]
    assert trials(write("t.json", json.dumps({"a": ROWS[:1], "b": [ROWS[0], 5]}))) == [
        ({"table": "a", "lr": 0.1}, 0.7),
        ({"table": "b", "lr": 0.1}, 0.7),
        (3, "the record: expected a JSON object, found 5"),
    ]


@pytest.mark.parametrize("mark", "./")
def test_nested_keys_can_be_named(mark):
    row = {"config": {"lr": 1, "opt": {"b": 2}}, "metrics": {"eval/acc": 3, "loss": 4}, "at": {"n": 5}}
    pd.DataFrame([row]).to_parquet("t.parquet")
    pd.DataFrame([row]).to_csv("t.csv")
    options = {"reward": f"metrics{mark}eval/acc", "step": f"at{mark}n"}
    for path in (write("t.jsonl", lines([row])), "t.parquet", "t.csv"):
        [found] = read(path, **options)
        assert (found.step, found.action, found.reward) == (5, {"config": row["config"]}, 3)
        [found] = read(path, **options, params=(f"config{mark}opt{mark}*",))
        assert found.action == {f"config{mark}opt{mark}b": 2}
    with pytest.raises(
        TrajstoreError, match=r"its columns are config.lr, config.opt.b, metrics.eval/acc, metrics.loss"
    ):
        read(write("t.jsonl", lines([row, row])), reward="acc")


def test_a_key_may_first_appear_anywhere():
    path = write("t.jsonl", lines([{"note": "é acc"}] * 3000 + [{"m": {"é acc": 1}, "p_a": 2, "i": 3}]))
    last = read(path, reward="m.é acc", step="i", params=("p_*",))[-1]
    assert (last.step, last.action, last.reward) == (3, {"p_a": 2}, 1)
    with pytest.raises(TrajstoreError, match="it has no column 'acc'"):
        read(path, reward="acc")


def test_a_folder_gives_the_tables_that_have_the_reward(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_parquet("a.parquet")
    frame.to_csv("a.tsv", sep="\t")
    frame.to_json("a.json")
    write("a.jsonl", lines(ROWS))
    write("other.csv", "lr,loss\n1,2\n")
    write("long.csv", "metric,value\nacc,0.9\nloss,0.1\n")
    write("params.json", '{"acc": 1}')
    write("copy/trajectory.csv", "step,action,reward\n")
    write("copy/old.csv", "step,action,reward\n1,{},1\n")
    paths = sorted(path for path in tmp_path.iterdir() if path.is_file())
    found = [path.name for path in paths if is_result(str(path), options=Options("acc"))]
    assert found == ["a.json", "a.jsonl", "a.parquet", "a.tsv"]
    assert not any(is_result(str(path)) for path in paths)
    assert not is_result(str(tmp_path / "copy/old.csv"), options=Options("reward"))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "lr,acc\n1,2\n")
    return buffer.getvalue()


def saved_array():
    np.save(buffer := io.BytesIO(), np.zeros(3))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.zip", zipped(), "a zip archive; unpack it"),
        ("a.pkl.gz", gzip.compress(pickle.dumps(ROWS)), "a Python pickle"),
        ("trajectory.csv", pickle.dumps(ROWS), "a Python pickle"),
        ("a.npy", saved_array(), "a NumPy .npy array"),
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "an HDF5 file"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "an old Excel"),
        ("a.pdf", b"%PDF-1.4\n", "a PDF document"),
        ("a.bin", random.Random(0).randbytes(999), "a binary file of an unknown kind"),
        ("a.txt", b"Dear all, the sweep is done.\nIt went well, mostly.\n", "plain text"),
        ("a.yaml", b"lr: 0.1\nlayers: [1, 2]\n", "a YAML document"),
        ("a.json", b'{\n "a": {"b": 1},\n "c": 2\n}', "a JSON document .*Its keys are a.b, c"),
        ("a.json", b'{\n "a": [1,\n', "a JSON document, but is damaged or incomplete"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_called_that(name, content, kind):
    for options in ({}, {"reward": "acc"}):
        with pytest.raises(TrajstoreError, match=kind) as refusal:
            read(write(name, content), **options)
        assert "step,action" not in str(refusal.value) and "\\x" not in str(refusal.value)


def test_a_documents_row_that_was_stored_as_a_json_line_is_not_doubled(store, monkeypatch):
    write("t.json", '{"runs": [\n {"lr": 0.1, "acc": 0.7},\n {"lr": 0.2, "acc": 0.9}\n]}\n')
    with monkeypatch.context() as patch:  # As it was read before documents were.
        patch.setattr("trajstore.ingest.formats.shared.json_tables.read", lambda *_: None)
        patch.setattr("trajstore.ingest.formats.shared.json_tables.refusal", lambda *_: None)
        patch.setattr("trajstore.ingest.formats.protocol.Parser.reading", 0)
        assert store.ingest("t.json", reward="acc").new_rows == 1
    store.ingest("t.json", reward="acc")
    assert store.sql("SELECT reward FROM trials ORDER BY 1").fetchall() == [(0.7,), (0.9,)]
