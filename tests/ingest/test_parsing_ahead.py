"""Workers change how fast an ingest is, never what it stores."""

import json
import os

import pytest
from helpers import HEADER, row, snapshot, write

from trajstore import Store
from trajstore.ingest import workers
from trajstore.ingest.formats.shared import trial_rows


@pytest.fixture
def results():
    lines = [row(step) if step % 1000 else f'{step},"{{torn\n\n' for step in range(1, 40_000)]
    write("results/a/trajectory.csv", HEADER + "".join(lines) + row(7).rstrip())
    write("results/b/trajectory.csv", "no header\n")
    write("results/c/trajectory.jsonl", json.dumps({"step": 1, "action": {"x": 2**70}, "reward": float("nan")}) + "\n")
    return "results"


@pytest.fixture
def alone(results, monkeypatch):
    """The views of an ingest without workers. Later ingests take every file to be large."""
    with Store("alone") as store:
        store.ingest(results)
        views = snapshot(store, ("trials", "bad_lines"))
    monkeypatch.setattr(workers, "LARGE_BYTES", 1)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    return views


def test_workers_do_the_parsing_and_the_views_are_the_same(results, alone, store, monkeypatch):
    parsed_here, real = [], trial_rows.identity.digests_of_json
    monkeypatch.setattr(trial_rows.identity, "digests_of_json", lambda items: parsed_here.extend(items) or real(items))
    store.ingest(results)
    assert snapshot(store, ("trials", "bad_lines")) == alone
    assert len(parsed_here) < 10


@pytest.mark.slow
def test_the_lines_of_a_dead_worker_are_parsed_by_the_ingest(results, alone, store, monkeypatch):
    monkeypatch.setattr(workers, "parse_lines", lambda *_: os._exit(1))
    store.ingest(results)
    assert snapshot(store, ("trials", "bad_lines")) == alone
