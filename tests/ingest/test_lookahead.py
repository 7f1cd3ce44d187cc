"""Helper processes change how fast an ingest is, never what it stores."""

import json

import pytest
from helpers import HEADER, row, snapshot, write

from trajstore import Store
from trajstore.ingest import lookahead, sources
from trajstore.ingest.formats.shared import trial_rows
from trajstore.ingest.recognition import recognise


@pytest.fixture
def results():
    lines = [row(step) if step % 1000 else f'{step},"{{torn\n\n' for step in range(1, 40_000)]
    write("results/a/trajectory.csv", HEADER + "".join(lines) + row(7).rstrip())
    write("results/b/trajectory.csv", "no header\n")
    write("results/c/trajectory.jsonl", json.dumps({"step": 1, "action": {"x": 2**70}, "reward": float("nan")}) + "\n")
    return "results"


def test_helpers_do_the_parsing_and_the_views_are_the_same(results, store, monkeypatch):
    with Store("alone") as alone:
        alone.ingest(results)
        expected = snapshot(alone, ("trials", "bad_lines"))
    monkeypatch.setattr(lookahead, "WORTHWHILE_BYTES", 0)
    monkeypatch.setattr(lookahead, "helper_count", lambda: 2)
    parsed_here, real = [], trial_rows.identity.digests_of_json
    monkeypatch.setattr(trial_rows.identity, "digests_of_json", lambda items: parsed_here.extend(items) or real(items))
    store.ingest(results)
    assert snapshot(store, ("trials", "bad_lines")) == expected
    assert len(parsed_here) < 10


@pytest.mark.parametrize("dead", [False, True])
def test_rows_of_other_lines_or_of_a_dead_helper_are_not_used(tmp_path, dead):
    path = write(tmp_path / "trajectory.csv", HEADER + row(1))
    _, parser = recognise(sources.identify(path))
    ahead = lookahead.Lookahead([path], 1)
    if dead:
        ahead._helpers[0]._process.kill()
    assert ahead.parser_for(path, parser).parse([row(2).rstrip().encode()]).step == [2]
    ahead.close()
