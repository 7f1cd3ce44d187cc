"""Writing `env_steps` and `resolved_episodes`.

A recorded step is credited when it is inserted, and its episode is summed up again. A run that was read from files is
resolved as a whole, because one new line can change how its logs and dumps fit together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trajstore import events
from trajstore.projection import columns, migrations, slots
from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.rules import AS_LINES, EPISODE_RULES, Rules
from trajstore.projection.steps import new_steps

_EPISODES_AT_ONCE, _STEPS_AT_ONCE = 50_000, 500_000
_RUNS_AT_ONCE = 500
_ROW_BYTES = 200  # A guess, which only decides the slot for new rows.
_STEPS = ", ".join(migrations.tables()["env_steps"])


class Episodes:
    def __init__(self, draft: Draft, rules: Rules) -> None:
        self._draft = draft
        self._rules = rules
        self._episodes: set[int] = set()  # Recorded ones to sum up again.
        self._new_steps = 0  # Those added since episodes were last summed up.
        self._runs: set[str] = set()  # Runs whose files, if they have any, are to be resolved again.
        self._opened: set[str] = set()
        self._new_roles: set[str] = set()

    def note(self, found: Mapping[type, list[Any]], read: Sequence[events.LinesRead]) -> None:
        """Call this before a batch's events are stored."""
        self._runs |= {event.run_id for event in read if event.kind in ("steps", "episodes")}
        self._runs |= {event.run_id for event in (*found[events.EpisodeStarted], *found[events.RunConfigured])}
        self._opened |= {event.run_id for event in found[events.RunOpened] if event.kind == "episodes"}
        if declared := {event.roles_id for event in found[events.RolesDeclared]}:
            self._new_roles |= declared - self._rules.column("role_declarations", "roles_id", "true")

    def add(self, started: Sequence[events.EpisodeStarted], steps: Sequence[events.StepsRecorded]) -> None:
        """Call this once the batch's other events are stored."""
        rules, begun = self._rules, {event.episode for event in started}
        given_roles: set[int] = set()
        if self._new_roles:
            given_roles = rules.column("episode_starts", "episode", f"roles_id IN {among(self._new_roles)}")
            self._runs |= rules.column("configurations", "run_id", f"roles_id IN {among(self._new_roles)}")
            self._new_roles = set()
        if not (begun or given_roles or steps):
            return
        rules.need(EPISODE_RULES)
        rules.load(role_declarations="true")
        current = begun | given_roles
        # A step whose start is unknown has no run. Such steps are rare, so DuckDB's statistics skip nearly all slots.
        early = (
            rules.column("env_steps", "episode", f"run_id IS NULL AND episode IN {among(begun)}") if begun else set()
        )
        if given_roles:
            early |= rules.column("env_steps", "episode", f"episode IN {among(given_roles)}")
        if early:
            chosen = f"batch IS NOT NULL AND episode IN {among(early)}"  # These steps came before their start or roles.
            rules.load(episode_starts=f"episode IN {among(early)}")
            rules.use("env_steps", f"FROM {self._draft.everywhere('env_steps')} WHERE {chosen}")
            self._synchronise_steps(chosen)
        for data in new_steps(self._draft, steps) if steps else ():
            episodes = set(data["episode"].unique().to_pylist())
            rules.load(episode_starts=f"episode IN {among(episodes)}")
            with columns.incoming(self._draft.connection, data):
                rules.use("env_steps", "FROM incoming")
                slot = self._draft.last("steps", data.nbytes)
                self._draft.add(slot, "env_steps", f"SELECT {_STEPS} FROM internal.step_rules", data.nbytes)
            current |= episodes
            self._new_steps += len(data)
        rules.use("env_steps")
        if len(self._episodes) > _EPISODES_AT_ONCE or self._new_steps > _STEPS_AT_ONCE:
            self._episodes -= current  # They may go on, and a very long episode must not be read again and again.
            self._sum_up()
            for slot in self._draft.of("events") + self._draft.of("episodes"):
                self._draft.close(slot)
        self._episodes |= current

    def _synchronise_steps(self, condition: str) -> None:
        self._rules.rows(f"CREATE OR REPLACE TEMP TABLE staged AS SELECT {_STEPS} FROM internal.step_rules")
        _synchronise(self._draft, "env_steps", condition, "staged")

    def finish(self) -> None:
        rules = self._rules
        if self._opened:
            self._episodes |= rules.column(
                "resolved_episodes", "episode", f"run IS NULL AND run_id IN {among(self._opened)}"
            )
        if self._runs:
            runs = sorted(
                rules.column("reads", "run_id", f"kind IN ('steps', 'episodes') AND run_id IN {among(self._runs)}")
            )
            for start in range(0, len(runs), _RUNS_AT_ONCE):
                self._resolve_files(runs[start : start + _RUNS_AT_ONCE])
        if self._episodes:
            self._sum_up()

    def _resolve_files(self, runs: list[str]) -> None:
        rules, chosen = self._rules, f"run_id IN {among(runs)}"
        rules.need(EPISODE_RULES)
        rules.load(
            reads=chosen, configurations=chosen, openings=chosen, episode_starts=chosen, role_declarations="true"
        )
        lines = (
            f"FROM {self._draft.everywhere('records', AS_LINES)} WHERE source IN (SELECT source FROM internal.reads)"
        )
        rules.use("lines", lines)
        rules.fill(ingested_steps="FROM internal.ingested_step_rules")
        self._synchronise_steps(f"batch IS NULL AND {chosen}")
        rules.use("env_steps", f"FROM {self._draft.everywhere('env_steps')} WHERE {chosen}")
        rules.rows("CREATE OR REPLACE TEMP TABLE staged AS FROM internal.placed('internal.episode_rules')")
        _synchronise(self._draft, "resolved_episodes", chosen, "staged")
        rules.fill(ingested_steps=None)
        rules.use("lines")
        rules.use("env_steps")

    def _sum_up(self) -> None:
        """The episodes that began after the touched ones may get other positions. Earlier ones only need counting."""
        rules, touched, self._episodes = self._rules, f"episode IN {among(self._episodes)}", set()
        self._new_steps = 0
        rules.need(EPISODE_RULES)
        rules.load(episode_starts=touched, role_declarations="true")
        began = rules.rows("SELECT run_id, min(time_ns) FROM internal.episode_starts GROUP BY run_id")
        if not began:
            return
        chosen, since = f"run_id IN {among([run for run, _ in began])}", min(time_ns for _, time_ns in began)
        rules.load(openings=chosen, reads=chosen, configurations=None)
        rules.use("env_steps", self._draft.matching("env_steps", touched))
        later = f"{chosen} AND NOT is_summed AND coalesce(started_at >= {since}, true)"
        stored = self._draft.everywhere("resolved_episodes")
        rules.rows(f"""
            CREATE OR REPLACE TEMP TABLE unplaced AS
            FROM internal.episode_rules
            UNION ALL BY NAME
            FROM {stored} WHERE {later} AND episode NOT IN (SELECT episode FROM internal.episode_starts);
            CREATE OR REPLACE TEMP TABLE staged AS
            SELECT p.* REPLACE (position + coalesce(earlier, 0) AS position)
            FROM internal.placed('unplaced') p
            LEFT JOIN (
                SELECT run_id, count(*) AS earlier FROM {stored} WHERE {chosen} AND started_at < {since} GROUP BY run_id
            ) USING (run_id)
        """)
        _synchronise(self._draft, "resolved_episodes", later, "staged")
        rules.use("env_steps")


def _synchronise(draft: Draft, table: str, condition: str, wanted: str) -> None:
    """Make the rows that meet a condition those of the temporary table `wanted`. Equal rows are left alone."""
    names = migrations.tables()[table]
    same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM n.{name}" for name in names)
    stored = f"(FROM {draft.everywhere(table)} WHERE {condition})"
    ((count,),) = draft.connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE added AS
        SELECT {", ".join(names)} FROM {wanted} n ANTI JOIN {stored} r ON {same}
    """).fetchall()
    for slot in draft.holding(table, condition):
        ((gone,),) = draft.connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE gone AS
            SELECT r.rowid AS place
            FROM (FROM {draft.whole(slot, table)} WHERE {condition}) r ANTI JOIN {wanted} n ON {same}
        """).fetchall()
        if gone:
            name = slots.alias(draft.writable(slot))
            draft.connection.execute(f"DELETE FROM {name}.{table} WHERE rowid IN (FROM gone)")
    if count:
        draft.add(draft.last(migrations.kind_of(table), count * _ROW_BYTES), table, "FROM added", count * _ROW_BYTES)
