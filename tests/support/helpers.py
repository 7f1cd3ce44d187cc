"""What many test files need."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import forked

PROJECT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "trajstore"]
DUCKDB = shutil.which("duckdb", path=sysconfig.get_path("scripts")) or "duckdb"
OLD_DUCKDB = Path(os.environ.get("OLD_DUCKDB") or Path(sys.prefix, "duckdb-1.5/duckdb_cli/duckdb"))  # `make old-shell`
PLAIN = ["-init", "/dev/null", "-batch", "-list", "-noheader"]
HEADER = "step,action,reward,observation\n"


def cli(*arguments, status=0, **options):
    """Run the real command in a process of its own."""
    words = list(map(str, arguments))
    done = None if options else forked.run(words)
    done = done or subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def row(step, reward=None, **action):
    """A line of trajectory.csv. By default the action is {'x': step} and the reward is the step."""
    reward = float(step) if reward is None else reward
    return f'{step},"{action or {"x": step}}",{reward},[{reward}]\n'


def write(path, content, mode="w"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, mode + "b") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path


def column(store, query, parameters=None):
    return [values[0] for values in store.sql(query, parameters).fetchall()]


def snapshot(store, views=("runs", "trials", "best_trials", "sources", "bad_lines")):
    """All rows of the views, in a form where NaN equals NaN, and the order of rows and of fields does not matter."""

    def shown(row):
        return repr([sorted(cell.items()) if isinstance(cell, dict) else cell for cell in row])

    return {view: sorted(map(shown, store.sql(f"FROM {view}").fetchall())) for view in views}


def slot_files(root, kind):
    """The files behind the shell's slots of one kind: events, trials or runs."""
    slots = json.loads(Path(root, "tables/shell/current/manifest.json").read_bytes())["slots"]
    return [Path(root, "tables/versions", slot["file"]).resolve() for slot in slots if slot["kind"] == kind]
