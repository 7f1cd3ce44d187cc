"""Excel workbooks."""

import io
import zipfile
from datetime import datetime

import pytest
from helpers import column, write
from tracker_files import rows_of, runs_of, workbook

from trajstore import Store
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import xlsx


def read(tmp_path, content, **options):
    [run] = runs_of(write(tmp_path / "book.xlsx", content), **options)
    return rows_of(run)


def edited(content, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as before, zipfile.ZipFile(file, "w") as after:
        assert any(old in before.read(name) for name in before.namelist())
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return file.getvalue()


def test_cells_keep_their_types_under_title_rows(tmp_path):
    header = [None, "tag", "day", "fused", None, "size", "score"]
    rows = [["score"], ["Made by", "me"], [], header, [0, "12.10", datetime(2024, 1, 2), True, "x", 8.0, 0.5], header]
    [row], bad = read(tmp_path, workbook(a=rows), reward="score", params=("tag", "day", "fused", "column5", "size"))
    wanted = {"tag": "12.10", "day": "2024-01-02 00:00:00", "fused": True, "column5": "x", "size": 8}
    assert (repr(row["action"]), row["reward"], bad) == (repr(wanted), 0.5, [])


def test_a_merged_cell_belongs_to_all_its_rows(tmp_path):
    content = workbook(["A2:A3"], a=[["lr", "x", "score"], [0.1, 1, 1], [None, 2, 2], [None, 3, 3]])
    assert [row["action"].get("lr") for row in read(tmp_path, content, reward="score")[0]] == [0.1, 0.1, None]


@pytest.mark.parametrize("total", [["Total", None, 3], [None, "Total", 3]])
def test_a_total_is_no_trial(tmp_path, total):
    rows, bad = read(tmp_path, workbook(a=[[None, "x", "score"], [0, 1, 1], [1, 2, 2], total]), reward="score")
    assert ([row["action"] for row in rows], [number for number, _ in bad]) == ([{"x": 1}, {"x": 2}], [4])


def test_the_rows_of_joined_studies_are_told_apart(tmp_path):
    rows = [["number", "value", "params_x", "state"], [0, 1, 1, "COMPLETE"], [0, 2, 2, "COMPLETE"]]
    [run] = runs_of(write(tmp_path / "book.xlsx", workbook(a=rows)))
    assert "all are kept" in run.parser.note
    assert [row["reward"] for row in rows_of(run)[0]] == [1, 2]


def test_a_formula_gives_its_saved_value_or_a_bad_line(tmp_path):
    content = workbook(a=[["x", "score"], [1, "=A2*2"], ["=A2+1", 3]])
    rows, bad = read(tmp_path, edited(content, b"A2*2</f><v />", b"A2*2</f><v>2</v>"), reward="score")
    assert [row["reward"] for row in rows] == [2]
    assert bad == [(3, "sheet 'a': A3 has a formula without a saved value; open the workbook and save it")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: workbook(a=[["x", "score"]])[:-40], "the workbook is damaged or incomplete"),
        (lambda: edited(workbook(a=[["x", "score"]]), b"</sheetData>", b""), "the workbook is damaged or incomplete"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(500), "has a password or Excel 97's format"),
        (lambda: workbook(a=[["x", "score", "score"]]), "sheet 'a', row 1: the header has the column 'score' twice"),
        (lambda: workbook(a=[["x", "y"]]), "Sheet 'a': it has no column 'score'.* its columns are x, y"),
        (lambda: workbook(a=[]), "no sheet of the workbook holds a table"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, content, message):
    with pytest.raises(InvalidValueError, match=message):
        read(tmp_path, content(), reward="score")


def test_a_huge_workbook_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(InvalidValueError, match="save its tables as CSV"):
        read(tmp_path, workbook(a=[["x", "score"]]), reward="score")


@pytest.mark.slow
def test_each_sheet_is_a_run_and_saving_again_doubles_nothing(tmp_path):
    study = [["number", "value", "params_x", "state"], [0, 0.1234567890123456, 1, "COMPLETE"], [1, None, 2, "FAIL"]]
    own = [["step", "action", "reward"], [1, "{'x': 1}", 2 / 3]]
    path = write(tmp_path / "results/book.xlsx", workbook(study=study, own=own, notes=[["read me"]]))
    write(path.with_name("~$book.xlsx"), b"\0")
    other = write(path.with_name("other.xlsx"), workbook(a=[["x", "y"], [1, 2]]))
    with Store(tmp_path / "store") as store:
        summary = store.ingest(path.parent)
        assert any("are left out: 'notes'" in note.message for note in summary.warnings)
        assert (summary.problems, [note.path for note in summary.not_loaded]) == ([], [str(other)])
        study[1][1], own[1][2] = 0.123456789012346, 0.666666666666667  # As LibreOffice writes them.
        write(path, workbook(own=[["Title"], *(row[::-1] for row in own)], study=study))
        assert store.ingest(path.parent).new_rows == 0
        assert store.sql("SELECT run, status, action ->> 'x' FROM trials ORDER BY run, step").fetchall() == [
            ("book/own", "ok", "1"),
            ("book/study", "ok", "1"),
            ("book/study", "failed", "2"),
        ]
        table = write(tmp_path / "table.xlsx", workbook(a=[["x", "a", "b"], [1, 2, 3]]))
        for reward in ("b", "a", None, "b"):
            store.ingest(table, reward=reward)
        assert column(store, "SELECT reward FROM trials WHERE run = 'table'") == [3]


def test_a_repeated_column_that_was_not_asked_for_is_numbered(tmp_path):
    [row], _ = read(tmp_path, workbook(a=[["n", "n", "score"], [1, 2, 0.5]]), reward="score")
    assert row["action"] == {"n": 1, "n.1": 2}


def test_a_failed_row_of_a_trajectory_sheet_is_failed(store):
    store.ingest(write("t.xlsx", workbook(a=[["step", "action", "reward", "status"], [1, "{'x': 1}", 9, "OOM"]])))
    assert store.sql("SELECT status, error FROM trials").fetchall() == [("failed", "OOM")]


def test_rows_under_a_header_with_other_columns_are_bad_lines(tmp_path):
    header = ["m", "lr", "y"]
    content = workbook(a=[header, ["a", 1, 2], [], ["m", "y", "lr"], ["b", 3, 4], header, ["c", 5, 6]])
    rows, bad = read(tmp_path, content, reward="y")
    assert ([row["reward"] for row in rows], [number for number, _ in bad]) == ([2, 6], [4, 5])
    assert "the header in row 4 has other columns" in bad[1][1]
