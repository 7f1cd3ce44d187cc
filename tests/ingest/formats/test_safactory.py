"""SAfactory's SQLite database, in both layouts, with rows that change."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import column
from serving import serving, until

from trajstore.errors import TrajstoreError
from trajstore.watch.scanner import Scanner

COMMON = """id INTEGER PRIMARY KEY, session_id, step_id, group_id, job_id, messages, response, step_reward, reward,
    is_terminal, is_truncated, is_session_completed, is_trainable, created_at"""


@pytest.fixture
def database():
    Path("rl").mkdir()
    with closing(sqlite3.connect("rl/steps.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        yield connection


def create(database, columns="meta_json, record_id, request"):
    database.execute(f"CREATE TABLE session_steps ({COMMON}, {columns})")


def insert(database, session, step=1, state="meta_json", **cells):
    row = {"session_id": session, "step_id": step, "group_id": "g", "response": "yes", "step_reward": 0.0}
    row |= {"messages": '[{"role": "user", "content": "?"}]', "is_trainable": 1, "reward": 0.0}
    row |= {"created_at": "2026-01-01 00:00:00+00:00", state: '{"weight_version": "3"}'} | cells
    database.execute(
        f"INSERT INTO session_steps ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()]
    )


@pytest.mark.parametrize("columns", ["env_state", "meta_json, record_id, request"])
def test_ingest_follows_updates_and_keeps_deleted_rows(store, database, columns):
    create(database, columns)
    state = columns.split(",")[0]
    completion = json.dumps({"choices": [{"message": {"role": "assistant", "content": "wrapped"}}]})
    insert(database, "s", state=state, reward=None, response='{"action": 1}')
    insert(database, "s", state=state, response=completion, is_trainable=0)
    insert(database, "t", state=state, messages="[broken")
    before = [Path(f"rl/steps.db{end}").read_bytes() for end in ("", "-wal")]
    summary = store.ingest("rl")
    assert (summary.new_rows, summary.new_rollouts, summary.bad_lines) == (2, 2, 1)
    assert before == [Path(f"rl/steps.db{end}").read_bytes() for end in ("", "-wal")]
    database.execute("UPDATE session_steps SET reward = 2, step_reward = 2 WHERE id = 1")
    database.execute("DELETE FROM session_steps WHERE id = 2")
    assert [store.ingest("rl/steps.db").new_rows for _ in range(2)] == [1, 0]
    query = "SELECT run, state, reward, weight_version, messages ->> '$[1].content' FROM rollouts ORDER BY state"
    assert store.sql(query).fetchall() == [
        ("steps", "pending", 2, 3, '{"action": 1}'),
        ("steps", "unreadable", None, None, None),
        ("steps", "untrainable", 0, 3, "wrapped"),
    ]


def test_another_database_is_passed_over_in_a_folder_and_refused_by_name(store, database):
    database.execute("CREATE TABLE other (x)")
    assert store.ingest("rl").files == 0
    with pytest.raises(TrajstoreError, match="nothing readable"):
        store.ingest("rl/steps.db")


def test_the_watcher_notices_a_change_that_is_only_in_the_journal(store, database):
    create(database)
    scanner = Scanner([Path("rl")], store.path, print, print)

    def changed():
        scanner.look(1)
        return list(scanner.take_changed())

    assert until(changed) == [str(Path("rl/steps.db").resolve())]
    until(lambda: not changed() and not scanner.is_due)
    insert(database, "s")
    assert until(changed) == [str(Path("rl/steps.db").resolve())]


def test_serve_waits_for_a_late_reward_and_serves_a_row_once(store, database):
    create(database)
    insert(database, "s", 1, reward=None)
    insert(database, "s", 2, reward=None)
    store.ingest("rl")
    settings = {"database": Path("rl/steps.db"), "group_size": 2, "sessions": True, "batch_groups": 1}
    with serving(store, **settings) as client:
        insert(database, "t", is_session_completed=1)
        assert client.take()["success"] is False
        database.execute("UPDATE session_steps SET reward = 1, step_reward = 1, is_session_completed = 1 WHERE id = 2")
        served = until(lambda: client.take()["data"]["data"])
        assert [(one["extra_info"]["session_id"], one["reward"]) for one in served] == [("s", 1), ("s", 1), ("t", 0)]
    database.execute("UPDATE session_steps SET reward = 5")
    with serving(store, **settings) as client:
        assert client.take()["success"] is False
    assert column(store, "SELECT state FROM rollouts") == ["served"] * 3
