"""The same rows, reached again in any way, add nothing; different rows are never dropped."""

import os
import random
import shutil
from pathlib import Path

import pytest
from cloudai_trees import GENERATIONS, Sweep
from helpers import HEADER, column, row, snapshot, write

RUN = "sweep_2026-03-01_12-00-00/train/0/trajectory.csv"


def rows(*steps):
    return HEADER + "".join(map(row, steps))


def attempts(store):
    return store.sql("SELECT attempt, position, step FROM trials ORDER BY ALL").fetchall()


def test_parent_child_symlink_copy_and_move_add_nothing(store):
    sweeps = [Sweep("results", name, scenario=name).add({"tp": 1}, 0.5, env={"s": "8"}) for name in GENERATIONS[:4]]
    assert store.ingest(sweeps[0].trajectory, sweeps[1].folder).new_rows == 2
    assert store.ingest("results").new_rows == 2
    before = snapshot(store)
    os.symlink("results", "link")
    os.symlink("..", "results/loop")
    assert store.ingest("link", sweeps[2].root, ".").new_rows == 0
    shutil.copytree("results", "copy", symlinks=True)
    os.rename("results", "moved")
    assert store.ingest("copy", "moved").new_rows == 0
    assert snapshot(store) == before


def test_runs_with_equal_rows_stay_apart(store):
    Sweep("results").add({"tp": 1}, 0.5)
    Sweep("results", timestamp="2026-03-02_12-00-00").add({"tp": 1}, 0.5)
    Sweep("one", "v1.2").add({"tp": 1}, 0.5).add({"tp": 1}, 0.5)
    Sweep("other", "v1.2").add({"tp": 1}, 0.5).add({"tp": 1}, 0.5)
    store.ingest(".")
    assert column(store, "SELECT count(*) FROM trials GROUP BY run_id ORDER BY 1") == [1, 1, 2, 2]


def test_a_grown_file_adds_its_new_rows_and_a_stale_copy_none(store):
    counts = [store.ingest(write(f"a/{RUN}", text)).new_rows for text in (HEADER, rows(1, 2), rows(1, 2, 3))]
    assert counts == [0, 2, 1]
    stale = [write(f"copy{cut}/{RUN}", rows(1, 2, 3)[:cut]) for cut in range(len(HEADER), len(rows(1, 2, 3)), 4)]
    assert store.ingest(stale).new_rows == 0
    assert attempts(store) == [(1, 0, 1), (1, 1, 2), (1, 2, 3)]
    assert column(store, "FROM bad_lines") == []


def test_an_overwritten_or_deleted_file_keeps_its_rows(store):
    store.ingest(write(RUN, rows(1, 2)))
    assert store.ingest(write(RUN, rows(3, 2))).new_rows == 2
    os.remove(RUN)
    store.ingest(".")
    assert attempts(store) == [(1, 0, 1), (1, 1, 2), (2, 0, 3), (2, 1, 2)]


def test_diverging_copies_share_their_prefix_and_grow_apart(store):
    one, other = write(f"a/{RUN}", rows(1, 2)), write(f"b/{RUN}", rows(1, 3))
    assert store.ingest(one, other).new_rows == 3
    write(other, row(5), "a")
    write(one, row(4), "a")
    assert [store.ingest(*paths).new_rows for paths in [(other, one), (one, other)]] == [2, 0]
    assert store.ingest(write(f"c/{RUN}", rows(1, 3, 5)), write(f"d/{RUN}", rows(1, 2))).new_rows == 0
    assert attempts(store) == [(1, 0, 1), (1, 1, 2), (1, 2, 4), (2, 1, 3), (2, 2, 5)]


def test_a_provisional_line_is_only_finished_by_its_own_version(store):
    texts = [rows(1, 2), rows(1, 3)[:-1], rows(7, 3)]
    store.ingest(write(f"{index}/{RUN}", text) for index, text in enumerate(texts))
    assert attempts(store) == [(1, 0, 1), (1, 1, 2), (2, 1, 3), (3, 0, 7), (3, 1, 3)]


def test_a_copy_with_longer_line_ends_does_not_hide_stored_rows(store):
    windows = rows(*range(1, 31)).replace("\n", "\r\n")
    texts = [windows, rows(*range(1, 32)), windows + row(99)]
    assert store.ingest(write(f"{index}/{RUN}", text) for index, text in enumerate(texts)).new_rows == 32
    assert attempts(store)[-2:] == [(1, 30, 31), (2, 30, 99)]


@pytest.mark.slow
def test_a_file_cut_at_every_byte_ends_as_if_read_once(store):
    jsonl = "".join(f'{{"step": {step}, "action": {{"é": 1}}, "reward": {step}}}\n' for step in (1, 2))
    texts = {"csv": (rows(1) + HEADER + row(2)).replace("\n", "\r\n").encode(), "jsonl": jsonl.encode()}
    files = {
        Path(f"{kind}{cut}/trajectory.{kind}"): (text, cut) for kind, text in texts.items() for cut in range(len(text))
    }
    for more in (0, 3, 1000):
        for path, (text, cut) in files.items():
            write(path, text[: cut + more])
        assert store.ingest(".").problems == []
    query = "SELECT list((attempt, position, step, reward, settled) ORDER BY position) FROM trials GROUP BY run_id"
    assert column(store, query) == [[(1, 0, 1, 1.0, True), (1, 1, 2, 2.0, True)]] * len(files)
    assert column(store, "FROM bad_lines") == []


def test_a_last_line_is_unsettled_unless_its_syntax_proves_it_whole(store):
    store.ingest(write("a.csv", "action,step,reward\n{'x': 1},2,80"), write("b.csv", rows(1)[:-1]))
    query = "SELECT reward, settled FROM trials ORDER BY run"
    assert store.sql(query).fetchall() == [(80.0, False), (1.0, True)]
    assert store.ingest(write("a.csv", "00\n", "a")).new_rows == 0
    assert store.sql(query).fetchall() == [(8000.0, True), (1.0, True)]


def test_jsonl_wins_whenever_it_arrives(store):
    jsonl = '{"step": 9, "action": {}, "reward": 1}\n'
    for run in ("both", "late", "unreadable"):
        write(f"{run}/trajectory.csv", rows(1))
    write("both/trajectory.jsonl", jsonl)
    write("unreadable/trajectory.jsonl", "{\n")
    store.ingest(".")
    assert column(store, "SELECT step FROM trials ORDER BY run") == [9, 1, 1]
    store.ingest(write("late/trajectory.jsonl", jsonl))
    assert column(store, "SELECT step FROM trials ORDER BY run") == [9, 9, 1]
    assert column(store, "SELECT used FROM sources ORDER BY path") == [False, True, False, True, True, False]


def test_many_moved_and_grown_sweeps_take_few_queries(store, monkeypatch):
    sweeps = [Sweep("results", case=f"case{index}").add({"tp": 1}, 0.5) for index in range(40)]
    store.ingest("results")
    os.rename("results", "moved")
    for sweep in sweeps:
        sweep.results = "moved"
        sweep.add({"tp": 2}, 0.5)
    queries, original = [], store._engine.rows
    monkeypatch.setattr(store._engine, "rows", lambda *query: queries.append(query) or original(*query))
    assert store.ingest("moved").new_rows == 40
    assert len(queries) < 10


def test_any_series_of_rewrites_stores_each_distinct_prefix_once(store):
    chance = random.Random(0)
    prefixes = [set() for _ in range(16)]
    for _ in range(4):
        for index, seen in enumerate(prefixes):
            steps = tuple(chance.choices([1, 2], k=chance.randint(1, 4)))
            write(f"{index:02}/trajectory.csv", rows(*steps)[: chance.choice([None, -1])])
            seen.update(steps[: end + 1] for end in range(len(steps)))
        store.ingest(".")
    query = """SELECT list_sort(list((position, step))), count(DISTINCT (attempt, position))
        FROM trials GROUP BY run ORDER BY run"""
    expected = [(sorted((len(steps) - 1, steps[-1]) for steps in seen), len(seen)) for seen in prefixes]
    assert store.sql(query).fetchall() == expected
