"""Writing the table `records`: new rows as the rules resolve them, and stored rows again when an event changes them."""

from __future__ import annotations

from collections.abc import Collection

import duckdb

from trajstore.projection import migrations, slots
from trajstore.projection.database import among, identifier
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.fields import Fields, Shapes, Survey, has_shapes, with_values
from trajstore.projection.resolve.rules import AS_LINES, LINE_COLUMNS, RESOLVED_COLUMNS, Rules
from trajstore.projection.versions import Slot

_STAGED_BYTES = 4 << 20  # Copying fewer bytes than this is cheaper than running the rules on them more than once.
_TYPES = migrations.tables()["records"]
_ONLY_RECORDED = {"components", "components_digest"}
_OF_INGESTED = [name for name in _TYPES if name not in {*_ONLY_RECORDED, "experiment"}]  # See `runs` for that one.
_OF_RECORDED = ["chain", *list(_TYPES)[list(_TYPES).index("reward") : list(_TYPES).index("interim")]]
_TYPED_FROM = {"trial", "env_params", "metrics"}  # The columns that decide the typed ones, and can change.
_INGESTED = "FROM internal.judged('internal.unmirrored_trials')"
_RECORDED = "FROM internal.judged('internal.recorded_trials')"
_UNLIKE = "unlike the trials before"
_SAME_ROW = "r.chain = n.chain AND r.source IS NOT DISTINCT FROM n.source AND r.tail IS NOT DISTINCT FROM n.tail"


class TrialTable:
    def __init__(self, draft: Draft, rules: Rules, fields: Fields) -> None:
        self._draft = draft
        self._rules = rules
        self._fields = fields
        self._columns = fields.columns()

    def add_lines(self, lines: str, count: int, size: int, *, runs: Collection[str], samples: Shapes | None) -> None:
        """Store the lines of a query. The rules must have their files loaded. For `samples`, see `lines.samples`."""
        self._use_lines(lines, runs)
        slot, added = self._add(_INGESTED, _OF_INGESTED, size, samples)
        if added < count:
            stored = ", ".join(f"{name} AS {column}" for name, column in LINE_COLUMNS.items())
            others = f"SELECT {stored} FROM internal.lines r"
            others += f" ANTI JOIN (SELECT source, chain, tail FROM ({_INGESTED})) n ON {_SAME_ROW}" if added else ""
            self._draft.add_columns(slot, "records", {name: _TYPES[name] for name in LINE_COLUMNS.values()})
            self._draft.add(slot, "records", others)
        self._rules.use("lines")

    def remove_misread(self, sources: Collection[int]) -> bool:
        """Delete the stored lines of these files that are `incoming` in a later reading, and say if there were any."""
        removed = False
        same = "i.source = r.source AND i.chain = r.chain AND i.tail IS NOT DISTINCT FROM r.tail"
        for slot in self._draft.holding("records", f"source IN {among(sources)}"):
            ((count,),) = self._rules.rows(f"""
                CREATE OR REPLACE TEMP TABLE misread AS
                SELECT r.rowid AS place
                FROM {self._draft.whole(slot, "records")} r SEMI JOIN incoming i ON {same} AND i.reading > r.reading
            """)
            if count:
                slot, chosen = self._draft.writable(slot), "rowid IN (FROM misread)"
                trials = f"(FROM {self._draft.whole(slot, 'records')} WHERE trial IS NOT NULL AND {chosen})"
                self._fields.count(self._draft.connection, trials, -1)
                self._rules.rows(f"DELETE FROM {slots.alias(slot)}.records WHERE {chosen}")
                removed = True
        return removed

    def add_recorded(self, recordings: str, earlier: dict[str, int], size: int) -> None:
        """Store the recorded trials of a query, which follow so many `earlier` ones in each run."""
        self._rules.fill(recordings=recordings)
        self._rules.load(completions="trial IN (SELECT trial FROM internal.recordings)", withdrawals="true")
        cases = "".join(f" WHEN run_id IN {among([run])} THEN {count}" for run, count in earlier.items() if count)
        offset = f"CASE{cases} ELSE 0 END" if cases else "0"
        self._add(f"SELECT * REPLACE (position + {offset} AS position) {_RECORDED}", _OF_RECORDED, size)

    def _use_lines(self, lines: str, runs: Collection[str]) -> None:
        self._rules.use("lines", lines)
        owners = self._rules.mirrored_in(runs)
        mirrors = f"run_id IN {among(owners)}" if owners else None
        of_files = "source IN (SELECT source FROM internal.reads)"
        is_annotated = self._rules.rows(
            f"SELECT 1 FROM {self._draft.everywhere('annotations')} WHERE {of_files} LIMIT 1"
        )
        annotated = f"{of_files} AND chain IN (SELECT chain FROM internal.lines)" if is_annotated else None
        self._rules.load(annotations=annotated, openings=mirrors, recordings=mirrors, withdrawals="true")

    def _add(self, trials: str, names: list[str], size: int, samples: Shapes | None = None) -> tuple[Slot, int]:
        relation = f"({trials})"
        slot = self._draft.last("trials", size)
        if size < _STAGED_BYTES:
            self._rules.rows(f"CREATE OR REPLACE TEMP TABLE staged AS {trials}")
            relation = "staged"
        elif (added := self._add_alike(slot, relation, names, size, samples)) is not None:
            return slot, added
        watched = sorted({*names} - self._kept(slot, ()))
        survey = self._fields.last_added = self._fields.count(self._draft.connection, relation, watch=watched)
        return slot, self._insert(slot, relation, names, survey, size)

    def _add_alike(self, slot: Slot, trials: str, names: list[str], size: int, samples: Shapes | None) -> int | None:
        """The rows of a large file are alike, and checking that while they are inserted saves a pass over them.

        Returns None, and inserts nothing, if they are unlike the trials before them.
        """
        if (last := self._fields.last_added) is None:
            return None
        kept = self._kept(slot, last.used)
        sampled = {"param": samples} if samples and "env_params" not in kept else {}
        checked = {part: shape for part, shape in last.shapes.items() if part not in sampled}
        keys = self._fields.counted_keys(sampled | {part: [shape] for part, shape in checked.items()})
        if keys is None:
            return None
        alike = " AND ".join([*has_shapes(checked), *(f"{name} IS NULL" for name in names if name not in kept)])
        # In a filter, the check would be pushed into the rules, which would then work out each column twice.
        guarded = f"(SELECT * REPLACE (if({alike}, chain, error('{_UNLIKE}')) AS chain) FROM {trials})"
        try:
            added = self._insert(slot, guarded, names, last._replace(keys=keys), size)
        except duckdb.InvalidInputException as error:
            if _UNLIKE not in str(error):
                raise
            return None
        if all(shapes.total() == added for shapes in sampled.values()):
            self._fields.count_alike(sampled | {part: Shapes({shape: added}) for part, shape in checked.items()})
        else:  # Some lines are no trials.
            self._fields.count(self._draft.connection, trials)
        return added

    def _kept(self, slot: Slot, used: Collection[str]) -> set[str]:
        """The columns that a slot has once it has those that are `used`."""
        return self._draft.columns(slot, "records").keys() | {"chain", *used}

    def _insert(self, slot: Slot, trials: str, names: list[str], survey: Survey, size: int) -> int:
        self._settle_columns()
        wanted = self._kept(slot, survey.used)
        typed = {name: column for name, column in self._columns.items() if column[:2] in survey.keys}
        kept = {name: _TYPES[name] for name in names if name in wanted}
        self._draft.add_columns(slot, "records", kept | {name: column.type for name, column in typed.items()})
        return self._draft.add(slot, "records", with_values(trials, kept, typed), size)

    def resolve_again(self, condition: str) -> None:
        """Run the rules on the stored rows that meet a condition, and update those that come out differently.

        A contested line is judged together with the others of its file, and a recorded trial with those of its run.
        """
        rows = self._draft.everywhere("records", "source, chain, contested, trial, run_id, copy_of, copy_of_run")
        found = self._rules.rows(f"SELECT DISTINCT source, contested, run_id FROM {rows} WHERE {condition}")
        sources = {source for source, _, _ in found if source is not None}
        contested = f"contested AND source IN {among({source for source, is_contested, _ in found if is_contested})}"
        recorded = {run for source, _, run in found if source is None}
        if sources:
            related, runs = self._rules.related(sources, ())
            self._rules.load_files(related, runs)
            for slot in self._draft.holding("records", f"(source IS NOT NULL AND ({condition})) OR ({contested})"):
                plain = f"NOT contested AND ({condition})"
                own = f"SELECT {AS_LINES} FROM {self._draft.whole(slot, 'records')} WHERE {plain}"
                rivals = f"FROM {self._draft.everywhere('records', AS_LINES)} WHERE {contested}"
                self._use_lines(f"{own} UNION ALL {rivals}", runs)
                self._update(slot, f"({plain}) OR ({contested})", _INGESTED, _OF_INGESTED)
            self._rules.use("lines")
        if recorded:
            self._rules.load(recordings=f"run_id IN {among(recorded)}", completions="true", withdrawals="true")
            for slot in self._draft.holding("records", chosen := f"source IS NULL AND run_id IN {among(recorded)}"):
                self._update(slot, chosen, f"SELECT *, NULL AS source, NULL AS tail {_RECORDED}", _OF_RECORDED)

    def resolve_rivals(self, sources: Collection[int], rivals: str, context: str) -> None:
        """Resolve some contested lines of these files again, given the conditions of `find_rivals`."""
        related, runs = self._rules.related(sources, ())
        self._rules.load_files(related, runs)
        for slot in self._draft.holding("records", rivals):
            self._use_lines(f"FROM {self._draft.everywhere('records', AS_LINES)} WHERE {context}", runs)
            self._update(slot, rivals, _INGESTED, _OF_INGESTED)
        self._rules.use("lines")

    def _update(self, slot: Slot, condition: str, trials: str, given: list[str]) -> None:
        differs = {name: f"r.{name} IS DISTINCT FROM n.{name}" for name in RESOLVED_COLUMNS if name in given}
        self._rules.rows(f"""
            CREATE OR REPLACE TEMP TABLE changed AS
            SELECT r.place,
                {", ".join(f"n.{name}, {test} AS {name}_differs" for name, test in differs.items())}
            FROM ({trials}) n
            RIGHT JOIN (SELECT rowid AS place, * FROM {self._draft.whole(slot, "records")} WHERE {condition}) r
                ON {_SAME_ROW}
            WHERE {" OR ".join(differs.values())}
        """)
        (flags,) = self._rules.rows("SELECT bool_or(COLUMNS('_differs$')) FROM changed")
        names = [name for name, flag in zip(differs, flags, strict=True) if flag]
        if not names:
            return
        slot = self._draft.writable(slot)
        self._draft.add_columns(slot, "records", {name: _TYPES[name] for name in names})
        table, connection = f"{slots.alias(slot)}.records", self._draft.connection
        retyped = f"rowid IN (SELECT place FROM changed WHERE {' OR '.join(f'{name}_differs' for name in _TYPED_FROM)})"
        rows = f"(FROM {self._draft.whole(slot, 'records')} WHERE trial IS NOT NULL AND {retyped})"
        keys = self._fields.count(connection, rows, -1).keys if _TYPED_FROM & {*names} else set()
        assignments = ", ".join(f"{name} = c.{name}" for name in names)
        self._rules.rows(f"UPDATE {table} r SET {assignments} FROM changed c WHERE r.rowid = c.place")
        if _TYPED_FROM & {*names}:
            keys |= self._fields.count(connection, rows).keys
            self._settle_columns()
            self._fill(slot, [name for name, column in self._columns.items() if column[:2] in keys], retyped)

    def _settle_columns(self) -> None:
        """Write the typed columns again in every slot where one now has another key or type."""
        before, self._columns = self._columns, self._fields.columns()
        outdated = {name for name, column in before.items() if self._columns.get(name) != column}
        self._draft.present -= outdated
        for slot in self._draft.of("trials") if outdated else ():
            if dropped := outdated & self._draft.columns(slot, "records").keys():
                slot = self._draft.writable(slot)
                self._draft.drop_columns(slot, "records", dropped)
                keys = {before[name][:2] for name in dropped}
                self._fill(slot, [name for name, column in self._columns.items() if column[:2] in keys], "true")

    def _fill(self, slot: Slot, names: list[str], condition: str) -> None:
        if names:
            columns, table = {name: self._columns[name] for name in names}, f"{slots.alias(slot)}.records"
            self._draft.add_columns(slot, "records", {name: column.type for name, column in columns.items()})
            rows = f"(FROM {self._draft.whole(slot, 'records')} WHERE trial IS NOT NULL AND {condition})"
            typed = with_values(rows, ["rowid AS place"], columns)
            assignments = ", ".join(f"{name} = n.{name}" for name in map(identifier, names))
            self._rules.rows(f"UPDATE {table} r SET {assignments} FROM ({typed}) n WHERE r.rowid = n.place")
