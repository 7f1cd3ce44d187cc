"""Untidy input, and what ingest says about it."""

import gzip
import os

import pytest
from cloudai_trees import Sweep
from helpers import HEADER, cli, column, row, write

from trajstore.errors import TrajstoreError
from trajstore.ingest import loader


def test_a_bad_line_costs_no_other(store):
    bad = ["2,\"{'x': ", "3,{'x': 1},(1.0),[]", "4,[1],0.5,[]", "5,{'x': '\xff'},0.5,[]"]
    summary = store.ingest(write("a.csv", (HEADER + row(1) + "\n".join(bad) + "\n\n" + row(6)).encode("latin-1")))
    assert (summary.files, summary.new_rows, summary.bad_lines) == (1, 2, 4)
    assert store.sql("SELECT position, step FROM trials ORDER BY 1").fetchall() == [(0, 1), (1, 6)]
    assert store.sql("SELECT line, reason, text FROM bad_lines ORDER BY line").fetchall() == [
        (3, "the quote that opens cell 2 is not closed where the cell ends", bad[0]),
        (4, "reward: the brackets in '(1.0)' could mean a negative number; write it with a sign", bad[1]),
        (5, "action: expected a mapping, found [1]", bad[2]),
        (
            6,
            "byte 10 (0xff) is not UTF-8; name its encoding with --encoding, or save the file as UTF-8",
            "5,{'x': '\\xff'},0.5,[]",
        ),
    ]


def test_files_saved_by_other_programs_read_the_same(store):
    text = HEADER + row(1, 0.5, x="é")
    forms = [
        *(text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")),
        gzip.compress(text.encode()),
        text.replace("\n", "\r"),
        "Results,,,\n\n" + text + ",,,\n",
        "sep=;\nReward;Step;Action;Observation\n0,5;1.0;{'x': 'é'};[0.5]\n",
        ",step,action.x,reward\n0,1,é,0.5\n",
    ]
    assert store.ingest(write(f"{index}.csv", form) for index, form in enumerate(forms)).bad_lines == 0
    assert store.sql("SELECT step, action, reward FROM trials").fetchall() == [(1, '{"x":"é"}', 0.5)] * len(forms)


def test_sidecars_saved_by_other_programs_read_the_same(store):
    forms = ["Export,\nstep,env_params.seq\n1,8\n,\n", "sep=;\r\nSTEP;Env Params.seq\r\n1.0;8\r\n"]
    for index, form in enumerate(forms):
        write(Sweep("results", iteration=index).add({"x": 1}, 0.5, env={"seq": "8"}).folder / "metadata.csv", form)
    assert store.ingest("results").bad_lines == 0
    assert store.sql("SELECT env_params, settled FROM trials").fetchall() == [('{"seq":"8"}', True)] * 2


def test_unreadable_files_are_named_and_unrelated_ones_passed_over(store, tmp_path):
    write("good/trajectory.csv", HEADER + row(1))
    write("good/notes.csv", "a,b\n")
    write("headless/trajectory.csv", row(1))
    os.makedirs("folder/trajectory.csv")
    os.mkdir("link")
    os.symlink("nowhere", "link/trajectory.csv")
    summary = store.ingest(".")
    assert (summary.files, summary.new_rows, summary.failed, summary.warnings) == (4, 1, [], [])
    names = ("folder", "headless", "link")
    assert [notice.path for notice in summary.problems] == [f"{tmp_path}/{name}/trajectory.csv" for name in names]


def test_a_named_path_that_gives_nothing_fails_after_the_rest_is_loaded(store):
    files = {"empty.csv": "", "bad.csv": HEADER + "x\n", "begun.csv": HEADER, "good.csv": HEADER + row(1)}
    paths = [write(name, text) for name, text in files.items()]
    for _ in range(2):
        with pytest.raises(TrajstoreError, match=r"nothing readable in missing, empty\.csv, bad\.csv:"):
            store.ingest("missing", paths)
    assert column(store, "SELECT step FROM trials") == [1]


def test_an_unchanged_file_is_skipped_but_its_bad_lines_still_count(store, monkeypatch):
    monkeypatch.setattr(loader, "may_change_unseen", lambda *_: False)
    store.ingest(write("a.csv", HEADER + row(1) + "x\n"))
    summary = store.ingest("a.csv")
    assert (summary.unchanged_files, summary.new_rows, summary.bad_lines) == (1, 0, 1)


def test_a_rewrite_within_one_clock_tick_is_seen(store, monkeypatch):
    status = (1, 1, 5 * 10**9, 5 * 10**9)
    monkeypatch.setattr(loader, "status_of", lambda _: status)
    monkeypatch.setattr("trajstore.log.clock.tick_ns", lambda _: 10**20)
    assert [store.ingest(write("a.csv", HEADER + row(step))).new_rows for step in (1, 2)] == [1, 1]


def test_exit_codes_and_summary():
    write("a.csv", HEADER + row(1) + "x\n")
    done = cli("ingest", "a.csv")
    assert done.stdout.startswith("1 file, 1 new row, 1 rejected line in ")
    assert "a.csv: line 3: expected 4 cells" in done.stderr
    assert "trajstore sql 'from bad_lines'" in done.stderr
    cli("ingest", "a.csv", "--strict", status=1)
    assert "nothing readable in missing" in cli("ingest", "missing", status=1).stderr
    cli("ingest", status=2)


def test_a_first_ingest_counts_a_bad_line_that_only_a_sidecar_has(store):
    write("sweep/trajectory.csv", HEADER + row(1))
    write("sweep/env.csv", 'step,env\n1,"{\'seq\': 8}"\n2,"{torn\n')
    summary = store.ingest("sweep")
    assert summary.bad_lines == 1
    assert summary.first_bad_lines[0].path.endswith("env.csv")
