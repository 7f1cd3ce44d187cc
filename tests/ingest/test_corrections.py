"""When a parser is corrected, ingesting again replaces the rows that it had misread, and doubles none."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from helpers import HEADER, row, snapshot, write
from msgspec.structs import replace
from watching import Watch

from trajstore import Store
from trajstore.engine import Engine
from trajstore.ingest.formats.cloudai.trajectory_csv import CsvParser
from trajstore.ingest.formats.protocol import Parser
from trajstore.log.position import Position
from trajstore.log.reader import LogReader

FILE = "results/trajectory.csv"
ROWS = "SELECT attempt, position, step, action, reward, to_json(params), trial_id FROM trials ORDER BY ALL"


@pytest.fixture
def misread(store, monkeypatch):
    """A store whose parser refused step 2, took step 3's reward for 99, and step 4's parameter for text."""
    parse = CsvParser.parse

    def wrongly(parser, lines):
        lines = [b"unreadable" if line.startswith(b"2,") else line for line in lines]
        rows = parse(parser, [b"4,{'x': 'four'},0.5,[]" if line.startswith(b"4,") else line for line in lines])
        return replace(rows, reward=[99.0 if step == 3 else r for step, r in zip(rows.step, rows.reward, strict=True)])

    write(FILE, HEADER + "".join(map(row, range(1, 6))).rstrip())
    with monkeypatch.context() as patch:
        patch.setattr(CsvParser, "parse", wrongly)
        patch.setattr(Parser, "reading", 0)
        assert store.ingest(FILE).bad_lines == 1
    return store


def test_misread_rows_are_replaced_and_later_lines_follow_them(misread):
    summary = misread.ingest(FILE)
    assert (summary.new_rows, summary.corrected_rows, summary.bad_lines) == (1, 2, 0)
    write(FILE, HEADER + "".join(map(row, range(1, 8))))
    summary = misread.ingest(FILE)
    assert (summary.new_rows, summary.corrected_rows) == (2, 0)
    with Store("fresh") as fresh:
        fresh.ingest(FILE)
        assert misread.sql(ROWS).fetchall() == fresh.sql(ROWS).fetchall()


def test_the_watcher_says_that_it_has_corrected_rows(misread):
    with Watch("results") as watch:
        watch.says("trajectory.csv: 2 rows corrected")


def test_the_later_reading_holds_in_any_order_of_events(misread):
    misread.ingest(FILE)
    expected = snapshot(misread, ("trials", "bad_lines", "sources"))
    shutil.copytree(misread.path / "log", "rebuilt/log")
    frames = list(LogReader(misread.path / "log", Position()).frames())
    with closing(Engine(Path("reversed"))) as backwards, Store("rebuilt") as rebuilt:
        for number, frame in enumerate(
            sorted(frames, key=lambda frame: -max([0, *(e.time_ns for e in frame.events())]))
        ):
            write(f"reversed/log/{number:05d}.seg", frame.to_bytes())
            backwards.projection.publish()
        assert snapshot(backwards, tuple(expected)) == snapshot(rebuilt, tuple(expected)) == expected


def test_rows_that_move_within_a_table_stay_one_trial_each(store):
    contents = {
        "on_top": ["AB", "CAB", "DCAB"],
        "sorted": ["ABC", "CBA"],
        "repeats": ["AC", "ABA"],
        "twice": ["AA", "BAA"],
    }
    for turn in range(3):
        for name, versions in contents.items():
            write(f"{name}.csv", "x,acc\n" + "".join(f"{x},1\n" for x in versions[min(turn, len(versions) - 1)]))
        store.ingest([f"{name}.csv" for name in contents], reward="acc")
    found = dict(
        store.sql("SELECT run, string_agg(params.x, '' ORDER BY params.x) FROM trials GROUP BY run").fetchall()
    )
    assert found == {"on_top": "ABCD", "sorted": "ABC", "repeats": "AABC", "twice": "AAAB"}


def test_a_direction_is_remembered_only_for_its_reward(store):
    write("t.csv", "x,size,acc\n1,10,0.1\n2,20,0.9\n")
    for options, best in [({"reward": "size", "direction": "minimize"}, 10), ({}, 10), ({"reward": "acc"}, 0.9)]:
        store.ingest("t.csv", **options)
        assert store.sql("SELECT reward FROM best_trials").fetchall() == [(best,)]
