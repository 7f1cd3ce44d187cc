"""Flat tables as pandas, spreadsheets and databases write them, read without a store."""

import csv
import io
import json
import math
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_files import read

from trajstore.errors import TrajstoreError
from trajstore.ingest.formats.shared import parquet_rows
from trajstore.ingest.job import dry_run
from trajstore.ingest.options import Options, Request
from trajstore.ingest.summary import IngestSummary
from trajstore.text import csv_records
from trajstore.text import lines as text


def table(content, name="t.csv", **options):
    """Each row's action and reward, or its line and the cause."""
    rows = read(write(name, content), **{"reward": "y"} | options)
    return [row.bad or (row.action, row.reward) for row in rows]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_cells_and_names_may_hold_line_breaks(ending):
    content = 'prompt,"max\ntokens",y\n"one\n\n""two"", 3,4\n",5,0.5\n"one",5,oops\n"{\n ""a"": 1\n}",6,1.5\n'
    assert table(content.replace("\n", ending)) == [
        ({"prompt": 'one\n\n"two", 3,4\n', "max tokens": 5}, 0.5),
        (7, "reward: expected a number, found 'oops'"),
        ({"prompt": {"a": 1}, "max tokens": 6}, 1.5),
    ]


@pytest.mark.parametrize(
    ("following", "rows"),
    [
        ("b,2\nc,3\n", [({"x": "b"}, 2), ({"x": "c"}, 3)]),
        ("b,2", [({"x": "b"}, 2)]),
        ('"b\nc",2\n', [({"x": "b\nc"}, 2)]),
        ('b,2\n",c",3\n', [({"x": "b"}, 2), ({"x": ",c"}, 3)]),
        ("and more of the same cell\n", []),
    ],
)
def test_a_stray_quote_costs_only_its_line(following, rows):
    assert table('x,y\n"a,1\n' + following) == [
        (2, "the quote that opens cell 1 is not closed where the cell ends"),
        *rows,
    ]


def test_the_end_of_a_rejected_record_is_not_taken_for_a_row():
    assert table('x,y\n0,"a\nb",1\nc,2\n') == [(2, "expected 2 cells as in the header, found 3"), ({"x": "c"}, 2)]


def test_an_oversized_line_or_cell_costs_no_other_row(monkeypatch):
    for module in (text, csv_records):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 100_000)
    long, short = (
        table('x,y\n"a,1\nb,2\n' + "c" * 200_000 + ",3\nd,4\n"),
        table('x,y\n"a,1\n' + ("b" * 999 + ",2\n") * 200),
    )
    assert [row[0] for row in long] == [2, {"x": "b"}, 4, {"x": "d"}]
    assert "larger than" in long[2][1]
    assert short[1:] == [({"x": "b" * 999}, 2)] * 200


@settings(max_examples=40)
@given(st.lists(st.lists(st.text('a1 ,"\n', max_size=6), min_size=2, max_size=2), min_size=1, max_size=4), st.data())
def test_records_are_those_of_the_csv_module_however_far_they_are_written(rows, data):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([["p", "q", "r", "s", "t", "y"], *([f"<{a}", *"bcd", f"<{b}", 1] for a, b in rows)])
    content = buffer.getvalue()
    assert table(content, params=("p", "t")) == [({"p": f"<{a}", "t": f"<{b}"}, 1) for a, b in rows]
    whole = b"".join(csv_records.read(Path("t.csv"), None, ",", 6))
    assert whole.count(b"\n") == content.count("\n")
    cut = write("cut.csv", content[: data.draw(st.integers(0, len(content)))])
    assert whole.startswith(b"".join(csv_records.read(cut, None, ",", 6)))


def test_text_that_differs_stays_different():
    assert table("stop,y\n the,1\nthe,2\n ,3\n") == [({"stop": " the"}, 1), ({"stop": "the"}, 2), ({"stop": " "}, 3)]
    assert table("lr, opt, y\n0.1, adam, 1\n") == [({"lr": 0.1, "opt": "adam"}, 1)]
    assert table("h\ty\n64,10\t0.5\n64,128\t1.5\n") == [({"h": "64,10"}, 0.5), ({"h": "64,128"}, 1.5)]
    assert table("lr\ty\n0,25\t0,5\n") == [({"lr": 0.25}, 0.5)]
    assert table(",a,,y\n0,1,x,2\n") == [({"a": 1, "column3": "x"}, 2)]


def test_words_of_other_writers():
    rows = read(write("t.csv", 'a,y\ntrue,NA\nFALSE,#N/A\nNA,"0,5"\nInf,NaN\n,1\n'), reward="y")
    assert [(row.action, row.final) for row in rows] == [
        ({"a": True}, False),
        ({"a": False}, False),
        ({"a": "NA"}, True),
        ({"a": math.inf}, True),
        ({}, False),
    ]
    assert repr([row.reward for row in rows]) == "[None, None, 0.5, nan, 1.0]"


def test_a_parameter_may_first_appear_in_a_later_json_line():
    lines = '{"y": 1, "note": "p_x"}\n{"y": 2, "p_b": 3}\n'
    assert table(lines, "t.jsonl", params=("p_*",)) == [({}, 1), ({"p_b": 3}, 2)]
    with pytest.raises(TrajstoreError, match="no column 'p_x'; its columns are y, note, p_b"):
        table(lines, "t.jsonl", params=("p_x",))


def test_parquet_values_are_those_that_a_csv_file_would_show():
    columns = {
        "lr": pa.array([0.1], pa.float32()),
        "betas": pa.array([[0.9, None]], pa.list_(pa.float32(), 2)),
        "opt": pa.array([{"eps": 1e-8, "n": 1}], pa.struct({"eps": pa.float32(), "n": pa.int8()})),
        "id": pa.array([Decimal(2**70 + 1)], pa.decimal128(38, 0)),
        "at": pa.array([1], pa.timestamp("ns")),
        "y": pa.array([-math.inf], pa.float32()),
    }
    pq.write_table(pa.table(columns), "t.parquet")
    [row] = read("t.parquet", reward="y")
    assert (row.action.pop("at"), row.reward) == ("1970-01-01 00:00:00.000000001", -math.inf)
    assert row.action == {"lr": 0.1, "betas": [0.9, None], "opt": {"eps": 1e-8, "n": 1}, "id": 2**70 + 1}


def test_parquet_is_read_in_batches_and_damage_is_named():
    path = Path("t.parquet")
    pq.write_table(pa.table({"y": range(5000)}), path, row_group_size=3000)
    pieces = list(parquet_rows.read(path))
    assert max(piece.count(b"\n") for piece in pieces) < 2000
    assert [json.loads(line)["y"] for line in b"".join(pieces).splitlines()] == list(range(5000))
    with pytest.raises(TrajstoreError, match="the Parquet data is damaged or incomplete"):
        read(write(path, path.read_bytes()[:-20]), reward="y")


def test_a_dry_run_names_the_lines_that_would_be_rejected(tmp_path):
    summary, paths = IngestSummary(), [write(tmp_path / "t.csv", "x,y\n1,2\n3\n"), write(tmp_path / "empty.csv", "")]
    [entry] = dry_run(tmp_path / "store", Request(paths, options=Options("y", None, ("x",), "maximize")), summary)
    assert (entry.rows, entry.bad_lines) == (1, 1)
    assert [notice.message for notice in summary.first_bad_lines] == [
        "line 3: expected 2 cells as in the header, found 1"
    ]
    assert [notice.path for notice in summary.warnings] == summary.failed == [str(paths[1])]
