"""The schema of the slots: the numbered files in `migrations/`, applied in order to each new slot.

The tables record a hash of the migrations that created them. If it differs from the current one, they are projected
again from the log.
"""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# Each kind of slot has some of the tables, because DuckDB takes longer to open a file for every column in it.
KINDS = ("events", "trials", "runs", "steps", "episodes", "rollouts", "curves")
TYPED = "typed_records"  # No table: the trials in `records`, with the typed columns packed into `params` and `results`.
_OWN_KIND = {"records": "trials", TYPED: "trials", "resolved_runs": "runs"}
_OWN_KIND |= {"env_steps": "steps", "resolved_episodes": "episodes", "rollout_writes": "rollouts"}
_OWN_KIND |= {"logged_values": "curves"}


def kind_of(table: str) -> str:
    return _OWN_KIND.get(table, "events")


@cache
def script_for(kind: str) -> str:
    statements = re.findall(r"(\w+ TABLE (\w+).*?;)", script(), re.DOTALL)
    return "".join(statement for statement, table in statements if kind_of(table) == kind)


@cache
def script() -> str:
    folder = _PACKAGE / "migrations"  # Where the wheel has them; a checkout has them beside the package.
    files = sorted((folder if folder.is_dir() else _PACKAGE.parent / "migrations").glob("[0-9]*.sql"))
    return re.sub(r"--.*\n", "", "".join(file.read_text(encoding="utf-8") for file in files))


@cache
def tables() -> dict[str, dict[str, str]]:
    """The type of each column of each table."""
    found = {
        name: {part.split()[0]: part.split()[1] for part in body.split(",")}
        for name, body in re.findall(r"CREATE TABLE (\w+) \((.*?)\);", script(), re.DOTALL)
    }
    for name, column, kind in re.findall(r"ALTER TABLE (\w+) ADD COLUMN (\w+) (\w+)", script()):
        found[name][column] = kind
    return found


def compression(table: str, column: str) -> str:
    """The USING COMPRESSION clause of a column, if it has one."""
    return _compressions(table).get(column, "")


@cache
def _compressions(table: str) -> dict[str, str]:
    created = "".join(re.findall(rf"CREATE TABLE {table} \([^;]*", script()))
    return dict(re.findall(r"(\w+) \w+ (USING COMPRESSION \w+)", created))
