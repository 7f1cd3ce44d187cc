"""The SQL box: what it answers, what it refuses, its limits, and its screen."""

import csv
import ctypes
import io
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from browsing import drawn, go, opened, served
from helpers import COMMAND
from msgspec.structs import replace

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import QueryError
from trajstore.ui.sql_box import workers

ENDLESS = "SELECT sleep_ms(600000)"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("sql") / "store") as store:
        for x in range(6):
            store.trajectory(f"<b>{x % 2}").append(action={"x": x, "seed": 2**53 + 1}, reward=x / 2, observation=[])
    return store.path


@pytest.fixture(scope="module")
def box(root):
    with closing(Engine(root)) as engine, closing(workers.Workers(engine)) as running:
        yield lambda query, **options: json.loads(running.run(query, **options))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_values_are_exact(box):
    shown = {
        "9007199254740993": "9007199254740993",
        "170141183460469231731687303715884105727": "170141183460469231731687303715884105727",
        "0.1::DOUBLE + 0.2": "0.30000000000000004",
        "1::DOUBLE": "1.0",
        "'nan'::DOUBLE": "NaN",
        "'-inf'::DOUBLE": "-Infinity",
        "NULL": None,
        "''": "",
        """'{"a":1.0}'::JSON""": '{"a":1.0}',
        "{'a': [9007199254740993, NULL]}": '{"a": [9007199254740993, null]}',
        "[1.00000000000000000001]": "[1.00000000000000000001]",
        "'2026-01-01 00:00:00.123456789'::TIMESTAMP_NS": "2026-01-01 00:00:00.123456789",
    }
    answer = box(f"SELECT {', '.join(f'{value} AS same' for value in shown)}; -- A comment may follow.")
    assert answer["rows"] == [list(shown.values())]
    assert {column["name"] for column in answer["columns"]} == {"same"}


def test_views_macros_and_other_ways_of_reading_work(box):
    assert box("SELECT x, seed FROM flat_trials('*') ORDER BY x DESC LIMIT 1")["rows"] == [["5", str(2**53 + 1)]]
    assert box("PIVOT (SELECT run FROM trials) ON run")["rows"] == [["3", "3"]]
    assert box("EXPLAIN FROM trials")["rows"]


def test_nothing_is_written_and_no_file_or_server_is_reached(box, root):
    assert box("SELECT current_setting('python_enable_replacements')")["rows"] == [["false"]]
    secret = root.parent / "secret.csv"
    secret.write_text("hidden\n")
    (root / "link.csv").symlink_to(secret)
    slot, before = next(root.rglob("*.slot")), files(root.parent)
    with socket.create_server(("127.0.0.1", 0)) as server:
        statements = [
            *(f"COPY (SELECT 1) TO '{root}/new.csv'", f"ATTACH '{root}/new.db'", f"EXPORT DATABASE '{root}/new'"),
            *("INSTALL json", "LOAD json", "SET threads = 1", "PRAGMA version", "CALL pragma_version()", ";"),
            *("CREATE TABLE t (x INT)", "SELECT 1; SELECT 2"),
        ]
        paths = [secret, root / "link.csv", root / ".." / "secret.csv", root / "format.json", slot]
        reaching = [
            *(f"FROM read_blob('{path}')" for path in paths),
            f"FROM glob('{root.parent}/*')",
            f"FROM query('FROM read_text(''{secret}'')')",
            f"WITH c AS (COPY (SELECT 1) TO '{slot}.wal.recovery') FROM c",
            f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{root}/new.csv'",
            f"FROM read_csv('http://127.0.0.1:{server.getsockname()[1]}/a.csv')",
        ]
        for message, queries in {
            "only reads": statements,
            "reaches no file": reaching,
            "locked": [f"FROM enable_logging(storage = 'file', storage_path = '{root}/new')"],
            "read-only": ["CREATE TABLE t AS PIVOT (SELECT 1 AS x) ON x"],
            "getenv does not exist": ["SELECT getenv('HOME')"],
        }.items():
            for query in queries:
                with pytest.raises(QueryError, match=message):
                    box(query)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert files(root.parent) == before


def test_a_result_that_is_cut_says_so(box, monkeypatch):
    small = workers.Limits(rows=3, characters=100, cell=60)
    monkeypatch.setattr(workers, "TABLE", small)
    monkeypatch.setattr(workers, "CSV", small)
    assert box("FROM range(3)")["notes"] == []
    for as_csv in (False, True):
        assert "cut after 3 rows" in box("FROM range(1000000000000)", as_csv=as_csv)["notes"][0]
    wide = "SELECT repeat('x', 70) AS x FROM range(3)"
    answer = box(wide)
    assert answer["rows"] == [["x" * 60 + "…"]] * 2
    assert "limit of 100 characters" in answer["notes"][0] and "cut after 60 characters" in answer["notes"][1]
    assert box(wide, as_csv=True)["csv"].split() == ["x", "x" * 70, "x" * 70]


def test_the_limits_on_time_and_memory_end_only_their_query(box, monkeypatch):
    with pytest.raises(QueryError, match="memory limit of 2,000 MB"):
        box("SELECT repeat('x', 4000000000)")
    with monkeypatch.context() as patched, pytest.raises(QueryError, match=r"time limit of 0\.2 seconds"):
        patched.setattr(workers, "TABLE", replace(workers.TABLE, seconds=0.2))
        box(ENDLESS)
    assert box("SELECT count(*) FROM trials")["rows"] == [["6"]]


def children(pid):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(path.parent.name))
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def until(condition):
    deadline = time.monotonic() + 25
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def obey_permissions():
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP of CAP_DAC_OVERRIDE


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="it finds processes in /proc")
@pytest.mark.parametrize("end", ["terminate", "kill"])
@pytest.mark.many_cases
def test_the_command_serves_a_read_only_store_and_no_query_outlives_it(store, end, tmp_path, monkeypatch):
    store.trajectory("sweep").append(action={"x": 1}, reward=1, observation=[])
    store.close()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    paths, before = [store.path, *store.path.rglob("*")], files(store.path)
    for path in paths:
        path.chmod(0o555)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*COMMAND, "ui"], preexec_fn=obey_permissions, **pipes) as server,
        ThreadPoolExecutor() as pool,
    ):
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")

            def get(name, **asked):
                target = f"{url.replace('/?', f'/api/{name}?')}&{urlencode(asked)}"
                with build_opener(ProxyHandler({})).open(target, timeout=60) as reply:
                    return json.load(reply)

            pool.submit(get, "sql", query=ENDLESS)
            (worker,) = until(lambda: children(server.pid))
            if end == "terminate":
                assert get("sql", query="SELECT count(*) FROM trials")["rows"] == [["1"]]
            assert get("version")
        finally:
            getattr(server, end)()
            for path in paths:
                path.chmod(0o755)
        said = server.stderr.read()
    until(lambda: has_ended(worker))
    assert "ssh -N -L" in said and urlsplit(url).query not in said and "Traceback" not in said
    assert server.returncode == (0 if end == "terminate" else -9)
    assert files(store.path) == before


@pytest.mark.slow
def test_the_screen(browser, root):
    def run(query):
        tab.fill("#sql-text", query)
        tab.press("#sql-text", "Control+Enter")

    def cells():
        drawn(tab)
        return tab.locator(".sql-result td").all_inner_texts()

    def add(x):
        with Store(root) as store:
            store.trajectory("late").append(action={"x": x}, reward=x, observation=[])

    with served(root) as url, opened(browser, f"{url}#/sql", viewport={"width": 390, "height": 800}) as tab:
        tab.fill(".sql-reference input", "job_key")
        tab.locator(".sql-reference details[open]", has_text="trials").first.wait_for()
        for example in tab.locator(".sql-examples button").all():
            example.click()
            drawn(tab)
            assert tab.locator("#sql-count").count() == 1, tab.inner_text(".sql-result")
            assert tab.evaluate("document.documentElement.scrollWidth") == 390

        query = f"SELECT run, params.x, reward FROM trials ORDER BY reward -- &#%+{'é' * 30_000}"
        go(tab, f"#/sql?{urlencode({'query': query, 'kind': 'line'})}")
        tab.select_option("[name=series]", "run")
        tab.reload()
        drawn(tab)
        assert tab.input_value("#sql-text") == query
        traces = tab.evaluate("document.querySelector('.chart').data.map(({ x, y }) => [x, y])")
        assert traces == [[[0, 2, 4], [0, 1, 2]], [[1, 3, 5], [0.5, 1.5, 2.5]]]
        assert tab.locator(".legendtext").all_text_contents() == ["<b>0", "<b>1"]

        tab.select_option("[name=kind]", "")
        run("SELECT '=1+1' AS a, 9007199254740993 AS b, NULL AS c, '<i>' AS d")
        assert cells() == ["=1+1", "9007199254740993", "NULL", "<i>"]
        with tab.expect_download() as download:
            tab.get_by_text("Download CSV").click()
        saved = list(csv.reader(io.StringIO(Path(download.value.path()).read_text())))
        assert saved == [list("abcd"), ["'=1+1", "9007199254740993", "", "<i>"]]

        idle = set(children(os.getpid()))
        run(ENDLESS)
        tab.get_by_text("Running…").wait_for()
        tab.wait_for_timeout(300)
        tab.get_by_role("button", name="Stop").click()
        assert "stopped" in tab.inner_text("#sql-error")
        until(lambda: not idle or idle - set(children(os.getpid())))
        tab.go_back()
        assert cells()[0] == "=1+1"

        run("SELECT count(*) FROM trials")
        assert cells() == ["6"]
        tab.fill("#sql-text", "a draft")
        tab.evaluate("sqlRun.result.seconds = 0")  # It was quick, however busy this machine is.
        add(1)
        tab.locator(".sql-result td", has_text="7").wait_for()
        assert tab.input_value("#sql-text") == "a draft"

        run("SELECT count(*) FROM trials, (SELECT sleep_ms(1000) AS pause) WHERE pause IS NULL")
        assert cells() == ["7"]
        add(2)
        tab.get_by_text("The store has changed").wait_for()
        assert cells() == ["7"]
