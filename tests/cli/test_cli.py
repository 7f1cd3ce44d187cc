"""The commands that read a store."""

import csv
import io
import json

import pytest
from helpers import HEADER, cli, row, write

import trajstore

VALUES = """
    SELECT action, reward, -'inf'::DOUBLE AS low, 2::HUGEINT << 100 AS big, NULL AS nothing
    FROM trials WHERE run = 'api'
"""
TEXTS = "SELECT chr(27) || '[31m[bold]red' AS escape, '=1+1' AS formula, -1 AS number"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    with trajstore.Store(folder / "store") as store:
        action = {"n": 10**30, "deep": {"x": [float("inf"), None]}}
        store.trajectory("api", "s").append(action=action, reward=float("nan"), observation=[])
        store.ingest(write(folder / side / "sweep" / "trajectory.csv", HEADER + row(1) + row(2)) for side in "ab")
        store.ingest(write(folder / "solo" / "trajectory.csv", HEADER + row(1, 0.5) + row(3, 0.75)))
    return lambda *arguments, **options: cli(*arguments, "--store", store.path, **options)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_json_is_strict_nested_and_exact(read, form):
    action = {"n": 10**30, "deep": {"x": ["Infinity", None]}}
    expected = {"action": action, "reward": "NaN", "low": "-Infinity", "big": 2**101, "nothing": None}
    assert strict(read("sql", VALUES, "--format", form).stdout) == ([expected] if form == "json" else expected)


def test_csv_keeps_numbers_and_disarms_formulas(read):
    text = read("sql", f"FROM ({VALUES}), ({TEXTS})", "--format", "csv").stdout
    (found,) = csv.DictReader(io.StringIO(text))
    assert json.loads(found.pop("action"))["n"] == 10**30
    assert list(found.values()) == ["NaN", "-Infinity", str(2**101), "", "\x1b[31m[bold]red", "'=1+1", "-1"]


def test_a_table_shows_escape_codes_and_markup_as_text(read):
    header, _, line = read("sql", "-", input=TEXTS).stdout.splitlines()
    assert (header.split(), line.split()) == (["escape", "formula", "number"], [r"\x1b[31m[bold]red", "=1+1", "-1"])


def test_a_bad_query_is_one_message(read):
    done = read("sql", "FROM trails", status=1)
    assert done.stdout == ""
    assert 'Did you mean "trials"' in done.stderr


def test_runs_lists_counts_and_best_rewards(read):
    found = [(run["run"], run["trials"], run["best_reward"]) for run in strict(read("runs", "--format", "json").stdout)]
    assert found == [("api", 1, None), ("solo", 2, 0.75), ("sweep", 2, 2.0), ("sweep", 2, 2.0)]
    table = read("runs")
    assert table.stdout.split()[:2] == ["run", "run_id"]  # Two runs have one name.
    assert "the scope of 3 runs is the run alone" in table.stderr


def test_show_names_the_best_trial_and_says_what_it_left_out(read):
    done = read("show", "sol", "--limit", 1)
    assert 'step 3, reward 0.75, {"x":3}' in done.stdout
    assert done.stdout.splitlines()[-1].split() == ["1", "ok", "0.5", '{"x":1}', "[0.5]"]
    assert done.stderr == "showing 1 of 2 trials; --limit shows more\n"


def test_an_ambiguous_name_lists_ids_that_work(read):
    first, *candidates = read("show", "sweep", status=1).stderr.splitlines()
    assert "matches 2 runs" in first
    lines = read("show", candidates[1].split()[0], "--format", "jsonl").stdout.splitlines()
    assert [strict(line)["step"] for line in lines] == [1, 2]


def test_an_unknown_name_gets_a_suggestion(read):
    assert read("show", "sloo", status=1).stderr == "error: no run is named 'sloo'; did you mean 'solo'?\n"


def test_version():
    assert cli("--version").stdout == f"trajstore {trajstore.__version__}\n"


def test_a_missing_store_is_reported_and_not_created(tmp_path):
    assert "there is no store at .trajstore" in cli("runs", status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_url_given_as_a_path_points_to_the_option_and_is_not_repeated():
    message = cli("ingest", "postgresql://me:secret@localhost/studies", status=2).stderr
    assert "--optuna URL" in message
    assert "secret" not in message
