"""Writes a database as SAfactory's later writer does. As a script, it is a launcher that never ends by itself."""

import itertools
import json
import signal
import sqlite3
import sys
from contextlib import closing

TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS job_environments (
        id INTEGER PRIMARY KEY, job_id, env_id UNIQUE, group_id, finished DEFAULT 0, is_deleted DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS session_steps (
        id INTEGER PRIMARY KEY, record_id UNIQUE, session_id, step_id, group_id, job_id, messages, request, response,
        step_reward DEFAULT 0.0, reward, meta_json, is_terminal DEFAULT 0, is_truncated DEFAULT 0,
        is_session_completed DEFAULT 0, is_trainable DEFAULT 0, created_at DEFAULT CURRENT_TIMESTAMP
    );
"""


def connect(path):
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(TABLES)
    return database


def play(database, session, job="j", group="g", reward=1.0, version=1, *, finish=True, meta=(), **cells):
    """Two steps, then their evaluation, which also sets `cells`, then the end of the environment."""
    database.execute("INSERT INTO job_environments (job_id, env_id, group_id) VALUES (?, ?, ?)", [job, session, group])
    state = json.dumps({"event_type": "gateway_inference", "status_code": 200, "weight_version": version, **dict(meta)})
    for step in (1, 2):
        answer = json.dumps([{"role": "assistant", "content": f"{session} says {step}"}])
        database.execute(
            "INSERT INTO session_steps"
            " (record_id, session_id, step_id, group_id, job_id, messages, response, meta_json)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [f"{session}{step}", session, step, group, job, '[{"role": "user", "content": "?"}]', answer, state],
        )
    cells = {"reward": reward, "step_reward": reward, "is_terminal": 1, "is_session_completed": 1} | cells
    changes = ", ".join(f"{name} = ?" for name in cells)
    database.execute(f"UPDATE session_steps SET {changes} WHERE record_id = ?", [*cells.values(), f"{session}2"])
    database.execute("UPDATE job_environments SET finished = ? WHERE env_id = ?", [finish, session])


if __name__ == "__main__":
    request = json.load(sys.stdin)
    with closing(connect(sys.argv[1])) as opened:
        [(launch,)] = opened.execute("SELECT count(DISTINCT job_id) + 1 FROM job_environments")
        for prompt, sample in itertools.product("ab", range(request["num_repeat_per_sample"])):
            play(opened, f"{launch}{prompt}{sample}-", f"job {launch}", prompt, reward=sample, version=launch)
    signal.pause()
