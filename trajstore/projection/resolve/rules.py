"""Running the rules in `projection/views` on a part of the store.

In the projector's connection the rules read small in-memory tables, which have the names of the real ones. `Rules`
fills them with the rows that matter to the runs at hand.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

from trajstore.projection import catalog, migrations
from trajstore.projection.database import among
from trajstore.projection.draft import Draft

_REVISION = 1  # Raise it when the Python code in this folder comes to store something else.
TRIAL_RULES = (
    "internal.trial_rules",
    "internal.run_rules",
    "internal.params_of",
    "internal.value_kind",
    "internal.with_experiments",
)
EPISODE_RULES = ("internal.step_rules", "internal.episode_rules", "internal.placed")
ROLLOUT_RULES = ("internal.rollout_rules",)
_STREAMED = ("env_steps", "rollout_writes")
_RECORDS = list(migrations.tables()["records"])
# The columns of internal.lines, each with its name in `records`.
LINE_COLUMNS = {name.removeprefix("line_"): name for name in _RECORDS[: _RECORDS.index("trial")]}
LINE_TYPES = {name: migrations.tables()["records"][stored] for name, stored in LINE_COLUMNS.items()}
RESOLVED_COLUMNS = _RECORDS[_RECORDS.index("trial") : _RECORDS.index("experiment")]
AS_LINES = ", ".join(f"{stored} AS {name}" for name, stored in LINE_COLUMNS.items())
_FILE_FACTS = """
    SELECT source, list(hash(f.used, f.has_trials, f.run_id, f.run, f.traits, f.started_at, f.first_seen, v))
    FROM internal.attempts v JOIN internal.files f USING (source) GROUP BY source
"""


@cache
def rules_id() -> str:
    """Tables that were resolved by other rules, or have another schema, are projected again."""
    rules = catalog.needed_by((*TRIAL_RULES, *EPISODE_RULES, *ROLLOUT_RULES))
    return blake2b(repr((_REVISION, migrations.script(), rules)).encode(), digest_size=8).hexdigest()


def _nothing(types: dict[str, str]) -> str:
    return f"SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in types.items())} WHERE false"


class Rules:
    """`created` has the tables and views that the connection has so far."""

    def __init__(self, draft: Draft, created: set[str]) -> None:
        self._draft = draft
        self._created = created
        self._filled: set[str] = set()

    def need(self, rules: Sequence[str]) -> None:
        """Create these rules, over empty tables."""
        if rules[0] in self._created:
            return
        if not self._created:
            self.rows("CREATE SCHEMA internal")
            self.use("lines")
            self._created.add("internal.lines")
        code = " ".join(catalog.needed_by(rules).values())
        for table, types in migrations.tables().items():
            if re.search(rf"\binternal\.{table}\b", code) and table not in self._created | {"records"}:
                self._created.add(table)
                if table in _STREAMED:
                    self.use(table)
                else:
                    self.rows(f"CREATE TABLE internal.{table} AS {_nothing(types)}")
        catalog.create(self._draft.connection, rules, self._created)
        if rules is EPISODE_RULES:  # This rule is slow to plan, so it is run once and the others read its rows.
            self.rows("ALTER VIEW internal.ingested_steps RENAME TO ingested_step_rules")
            self.rows("CREATE TABLE internal.ingested_steps AS FROM internal.ingested_step_rules")

    def use(self, table: str, query: str | None = None) -> None:
        """Let a large input be this query, without a copy. None makes it empty."""
        types = LINE_TYPES if table == "lines" else migrations.tables()[table]
        self.rows(f"CREATE OR REPLACE VIEW internal.{table} WITH (DEFER_BINDING) AS {query or _nothing(types)}")

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._draft.connection.execute(query).fetchall()

    def column(self, table: str, name: str, condition: str) -> set[Any]:
        """The values of a column in the stored rows that meet a condition."""
        query = f"SELECT DISTINCT {name} FROM {self._draft.everywhere(table)} WHERE {condition}"
        return {value for (value,) in self.rows(query)} - {None}

    def fill(self, **queries: str | None) -> None:
        """Give the named inputs the rows of these queries. None makes one empty."""
        for table, query in queries.items():
            if table in self._filled:
                self._filled.remove(table)
                self.rows(f"CREATE OR REPLACE TABLE internal.{table} AS FROM internal.{table} LIMIT 0")
            if query:
                self.rows(f"INSERT INTO internal.{table} {query}")
                self._filled.add(table)

    def load(self, **conditions: str | None) -> None:
        """Give the named inputs the stored rows that meet these conditions. None makes one empty."""
        self.fill(
            **{
                table: where and f"FROM {self._draft.everywhere(table)} WHERE {where}"
                for table, where in conditions.items()
            }
        )

    def clear(self) -> None:
        self.fill(**dict.fromkeys(self._filled))

    def related(self, sources: Collection[int], runs: Collection[str]) -> tuple[set[int], set[str]]:
        """These files and runs, with the other files of those runs and the runs of those files."""
        found_sources, found_runs, size = set(sources), set(runs), 0
        while size < (size := len(found_sources) + len(found_runs)):
            condition = f"source IN {among(found_sources)} OR run_id IN {among(found_runs)}"
            for source, run in self.rows(
                f"SELECT DISTINCT source, run_id FROM {self._draft.everywhere('reads')} WHERE {condition}"
            ):
                found_sources.add(source)
                found_runs.add(run)
        return found_sources, found_runs

    def load_files(self, sources: Collection[int], runs: Collection[str]) -> None:
        """Load what is known about some `related` files and runs."""
        chosen = f"source IN {among(sources)}" if sources else None
        self.load(reads=chosen, descriptions=chosen, configurations=f"run_id IN {among(runs)}")

    def file_facts(self) -> dict[int, set[int]]:
        """For each loaded source and each of its versions, a hash of all that its rows inherit."""
        return {source: set(hashes) for source, hashes in self.rows(_FILE_FACTS)}

    def mirrored_in(self, runs: Collection[str]) -> set[str]:
        """The recorded runs whose mirror files are these ingested runs."""
        return self.column("openings", "run_id", f"mirror IN {among(runs)}") if runs else set()
