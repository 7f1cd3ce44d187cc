"""The stock DuckDB shell on store.duckdb."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb_cli
import live_shell
import pytest
from helpers import DUCKDB, HEADER, PLAIN, cli, row, slot_files, write

from trajstore import Store
from trajstore.cli.shell import _duckdb_program
from trajstore.errors import NotFoundError, StorageError
from trajstore.ingest.formats.cloudai.trajectory_csv import CsvParser
from trajstore.ingest.formats.protocol import Parser


def ask(root, query):
    command = [DUCKDB, *PLAIN, "-readonly", Path(root).resolve() / "store.duckdb", "-c", query]
    done = subprocess.run(command, capture_output=True, text=True, cwd="/", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def ingest_row(store, step):
    store.ingest(write("sweep/trajectory.csv", (HEADER if step == 1 else "") + row(step), "a"))


@pytest.mark.parametrize("flags", [["-readonly"], []], ids=["read-only", "read-write"])
@pytest.mark.slow
def test_an_open_shell_follows_ingests_and_blocks_none(store, flags, monkeypatch):
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 3)
    ingest_row(store, 1)
    command = [DUCKDB, *PLAIN, "-bail", *flags, store.path / "store.duckdb"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd="/", text=True, **pipes) as shell, ThreadPoolExecutor(1) as pool:

        def count():
            print("SELECT count(*), max(step) FROM trials;", file=shell.stdin, flush=True)
            answer = shell.stdout.readline().strip()
            rows, _, last = answer.partition("|")
            assert rows == last, answer
            return int(rows)

        counts = [count()]
        ingests = pool.submit(lambda: [ingest_row(store, step) for step in range(2, 6)])
        while not ingests.done():
            counts.append(count())
        ingests.result()
        counts.append(count())
        write("sweep/trajectory.csv", row(6), "a")
        cli("ingest", "sweep")
        counts.append(count())
        cli("rebuild")
        counts.append(count())
    assert counts == sorted(counts)
    assert [counts[0], *counts[-3:]] == [1, 5, 6, 6]


@pytest.mark.parametrize("command", ["runs", "verify"])
def test_a_moved_store_works_after_any_command(store, command):
    ingest_row(store, 1)
    store.path.rename("moved")
    cli(command, "--store", "moved")
    assert ask("moved", "SELECT step FROM trials") == ["1"]


def test_a_copied_store_shows_its_own_rows(store):
    ingest_row(store, 1)
    shutil.copytree(store.path, "copy")
    ingest_row(store, 2)
    assert cli("shell", "--store", "copy", *PLAIN, "-c", "SELECT step FROM trials").stdout == "1\n"


@pytest.mark.parametrize("name", ['it\'s a "store" -- é; {x} %20', "a*[b]", "step=7/source=8"])
@pytest.mark.many_cases
def test_odd_characters_in_the_path_change_nothing(name, monkeypatch):
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 1)
    with Store(name) as store:
        ingest_row(store, 1)
        ingest_row(store, 2)
    assert ask(name, "SELECT step FROM trials ORDER BY step") == ["1", "2"]


@pytest.mark.parametrize("name", ["what?", "back\\slash", "latin\udce9"])
def test_a_path_that_duckdb_cannot_use_is_refused_before_anything_is_stored(name):
    with pytest.raises(StorageError, match="DuckDB cannot use the path"):
        Store(name)
    assert not Path(name).exists()


def test_views_and_columns_carry_comments(store):
    ingest_row(store, 1)
    views = "SELECT view_name FROM duckdb_views() WHERE NOT internal AND schema_name = 'main' AND comment <> ''"
    assert {"runs", "trials", "best_trials", "sources", "bad_lines"} <= set(ask(store.path, views))
    columns = "SELECT column_name FROM duckdb_columns() WHERE table_name = 'trials' AND comment <> ''"
    assert {"reward", "status", "identity"} <= set(ask(store.path, columns))


def test_the_shell_command_is_read_only(store):
    ingest_row(store, 1)
    assert "read-only" in cli("shell", "-c", "CREATE TABLE t (x INT)", status=1).stderr


def fake_duckdb(folder, version):
    write(f"{folder}/duckdb", f'#!/bin/sh\necho "{version} (Name) {folder}"\n').chmod(0o755)
    return str(Path(folder).resolve())


def test_the_shell_command_takes_the_first_shell_that_is_new_enough(store):
    versions = {"broken": "no", "old": "v1.4.3", "fit": "v1.10.0-dev7", "newer": "v2.0.1"}
    path = ":".join(fake_duckdb(*pair) for pair in versions.items())
    assert cli("shell", env=os.environ | {"PATH": path}).stdout.split()[-1] == "fit"


def test_without_a_shell_that_is_new_enough_the_command_says_what_it_found(monkeypatch):
    monkeypatch.setattr("sys.executable", str(Path("python").resolve()))
    monkeypatch.setenv("PATH", str(Path("nowhere").resolve()))
    with pytest.raises(NotFoundError, match="is not installed"):
        _duckdb_program()
    monkeypatch.setenv("PATH", fake_duckdb("old", "v1.4.3"))
    with pytest.raises(NotFoundError, match=r"needs DuckDB 1\.5 or later, but .*/old/duckdb is 1\.4\.3: .*pip install"):
        _duckdb_program()


@pytest.mark.parametrize("lost", ["first slot", "last slot", "list"])
@pytest.mark.many_cases
def test_a_missing_file_is_an_error_and_never_fewer_rows(store, any_duckdb, lost, monkeypatch):
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 1)
    ingest_row(store, 1)
    ingest_row(store, 2)
    first, last = slot_files(store.path, "trials")
    path = {"first slot": first, "last slot": last, "list": store.path / "tables/shell/current/trials.json"}[lost]
    path.unlink()
    command = [any_duckdb, *PLAIN, "-readonly", store.path / "store.duckdb", "-c", "SELECT count(*) FROM trials"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (1, "")
    assert path.name in done.stderr


@pytest.mark.parametrize("stalled", [False, True], ids=["many slots", "one slot, stalled opens"])
@pytest.mark.many_cases
def test_a_live_shell_is_never_wrong(any_duckdb, stalled, tmp_path):
    """A stall lets a publish come between DuckDB's two opens of a slot."""
    command = [any_duckdb]
    if stalled:
        stall = ["strace", "-f", "--seccomp-bpf", "-o", os.devnull, "-e", "trace=openat"]
        if not shutil.which("strace") or subprocess.run([*stall, "true"]).returncode:
            pytest.skip("no working strace")
        binary = Path(duckdb_cli.__file__).with_name("duckdb") if any_duckdb == DUCKDB else any_duckdb
        command = [*stall, "-e", "inject=openat:delay_enter=40000", binary]
    outcome = live_shell.check(command, tmp_path / "live", max_rows=10**5 if stalled else 20, seconds=5)
    assert not outcome.wrong and not outcome.failures, str(outcome)


def test_the_count_is_right_as_hidden_lines_come_and_go(store, any_duckdb, monkeypatch):
    """While every line is a trial, the view has no filter, and DuckDB counts rows without reading them."""
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 2)

    def assert_counts(trials, *, only_trials):
        query = "SELECT count(*) FROM trials; SELECT count(*) FROM (FROM trials ORDER BY step DESC LIMIT 9)"
        command = [any_duckdb, *PLAIN, "-readonly", store.path / "store.duckdb", "-c", query]
        assert subprocess.check_output(command, text=True, timeout=120).split() == [str(trials)] * 2
        assert store.sql("SELECT count(*) FROM trials").fetchall() == [(trials,)]
        assert store._engine.projection._shared.version.only_trials == only_trials

    parse = CsvParser.parse
    with monkeypatch.context() as patch:
        patch.setattr(Parser, "reading", 0)
        patch.setattr(
            CsvParser, "parse", lambda self, lines: parse(self, [b"?" if x[:1] == b"2" else x for x in lines])
        )
        store.ingest(write("a/trajectory.csv", HEADER + row(2)).parent)
        assert_counts(0, only_trials=False)
        store.ingest(write("b/trajectory.csv", HEADER + row(1) + row(2) + row(3)))
        assert_counts(2, only_trials=False)
    store.ingest("a", "b")  # The misread lines are deleted from their slots.
    assert_counts(4, only_trials=True)
    store.ingest(write("c/trajectory.csv", "step,action,observation,reward\n1,{},[],0.5"))
    assert_counts(5, only_trials=True)
    store.ingest(write("c/trajectory.csv", "5\n", "a"))
    assert_counts(5, only_trials=False)


def test_a_filter_on_a_column_that_some_slots_lack_loses_no_row(store, any_duckdb, monkeypatch):
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", 1)
    run = store.trajectory("sparse")
    for more in ({"elapsed_s": 5.0, "action": {"v": 5}}, {"action": {"w": 1}}, {"elapsed_s": 7.0, "action": {"v": 7}}):
        run.append(reward=1.0, observation=[], **more)
        store.sql("FROM runs")
    assert len(slot_files(store.path, "trials")) == 3
    filters = ("elapsed_s = 5", "params.v = 5", "elapsed_s IS NOT NULL", "params.v IS NULL")
    script = "".join(f"SELECT count(*) FROM trials WHERE {condition};" for condition in filters)
    command = [any_duckdb, *PLAIN, "-readonly", store.path / "store.duckdb", "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120).stdout.split() == ["1", "1", "2", "1"]
