"""Formats that other packages add."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import HEADER, PROJECT, cli, column, row, write
from watching import Watch

from trajstore.ingest.formats import registry

LATENCIES = "# latencies\ntp=2 batch=8 -> 20.5\n# warm now\ntp=4 batch=8 -> 12.5\n"
BROKEN = """
from trajstore.ingest.formats import Format, Trial, read_lines, read_table

class Nameless(Format):
    pass

class Picky(Format):
    name, priority = "picky", 1

    def runs(self, file):
        return 1 / 0

class Scores(Format):
    name = "scores"

    def runs(self, file):
        return read_table(file, self.name, lambda row: Trial(None, {"n": row["n"]}, row["points"]), columns=["points"])

class Buggy(Format):
    name, suffixes = "buggy", (".bug",)

    def runs(self, file):
        return read_lines(file, self.name, lambda line: line.reward) if file.path.suffix == ".bug" else None
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", folder, PROJECT / "examples/plugin"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.mark.slow
def test_the_example_package_serves_ingest_dry_run_and_watch(store, site, monkeypatch):
    path = write("results/a/night.lat", LATENCIES + "tp=x -> 1\ntp=8 batch=8 -> 1")
    assert "no trajectory.csv" in cli("ingest", "results").stderr
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert "latencies, run night, 3 rows, 1 rejected line" in cli("ingest", "results", "--dry-run").stdout
    assert "night.lat: line 5: invalid literal" in cli("ingest", "results", "--jobs", 2).stderr
    with Watch("results") as watch:
        write(path, "4.5\n", "a")
        write("results/b/day.lat", LATENCIES)
        watch.says("day: 2 new rows")
        watch.stop()
    assert column(store, "SELECT reward FROM trials WHERE run = 'night' ORDER BY position") == [20.5, 12.5, 14.5]
    assert column(store, "SELECT action FROM best_trials WHERE run = 'night'") == ['{"tp":4,"batch":8}']
    assert " 0 new rows" in cli("ingest", "results").stdout


def install(monkeypatch, *classes):
    write("site/broken.py", BROKEN)
    write("site/broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    entries = [f"{name.lower()} = {'broken' if name in BROKEN else 'no_such_module'}:{name}" for name in classes]
    write("site/broken-1.dist-info/entry_points.txt", "\n".join(["[trajstore.formats]", *entries]))
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))


def test_a_broken_plug_in_gives_a_warning_and_stops_nothing_else(store, monkeypatch):
    install(monkeypatch, "Absent", "Nameless", "Picky", "Scores", "Buggy")
    write("results/trajectory.csv", HEADER + row(1))
    write("results/game.csv", "n;points\n1;2,5\n2\n")
    write("results/new.bug", "anything\n")
    told = cli("ingest", "results").stderr
    assert "plug-in absent: it could not be loaded: ModuleNotFoundError" in told
    assert "plug-in nameless: it could not be loaded" in told
    assert re.search("plug-in picky: it failed on .*ZeroDivisionError", told)
    assert re.search(r"new.bug: the format plug-in buggy failed: AttributeError.*broken.py, line \d+", told)
    assert "game.csv: line 3: expected 2 cells" in told
    assert column(store, "SELECT reward FROM trials ORDER BY ALL") == [1, 2.5]


@pytest.mark.parametrize("plug_in", ["Absent", "Picky"])
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.many_cases
def test_a_failed_plug_in_fails_strict(monkeypatch, plug_in, flags):
    install(monkeypatch, plug_in)
    write("trajectory.csv", HEADER + row(1))
    told = cli("ingest", "trajectory.csv", "--strict", *flags, status=1).stderr
    assert told.count("warning: the format plug-in") == 1


@pytest.mark.slow
def test_the_lines_that_a_plug_in_failed_on_are_read_once_it_is_mended(store, monkeypatch):
    install(monkeypatch, "Buggy")
    write("site/broken.py", BROKEN.replace("line.reward", "Trial(None, {'n': line}, 4 / int(line))"))
    write("new.bug", "1\n")
    cli("ingest", ".", "--strict")
    write("new.bug", "0\n2\n", "a")
    told = cli("ingest", ".", "--strict", status=1)
    assert "ZeroDivisionError" in told.stderr
    assert column(store, "SELECT reason FROM internal.rejections") == []

    write("site/broken.py", BROKEN.replace("line.reward", "Trial(None, {'n': line}, int(line) and 4 / int(line))"))
    cli("ingest", ".", "--strict")
    assert column(store, "SELECT reward FROM trials ORDER BY position") == [4, 0, 2]


def test_nothing_outside_formats_asks_for_a_formats_name():
    names = "|".join(format.name for format in registry.formats())
    asks = re.compile(
        rf"""format\)?(\.startswith\(| *(==?|!=|<>|,|(NOT )?(LIKE|IN)|(not )?in)) *[(\['"%^]+({names}|jsonl)"""
    )
    assert asks.search("WHERE format LIKE 'ray-%'") and asks.search('parser.format.startswith("cloudai-")')
    package = PROJECT / "trajstore"
    files = [path for suffix in ("py", "sql") for path in package.rglob(f"*.{suffix}")]
    outside = [path for path in files if not {"formats", "export", "cli"} & set(path.relative_to(package).parts)]
    assert [path for path in outside if asks.search(path.read_text())] == []
