"""Which events a copy takes. Only what is known to belong to a chosen run is taken, so nothing else can leak."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from trajstore import identity
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.events import ComponentRegistered, Event, Retracted, RunOpened
from trajstore.ingest.sources import identify
from trajstore.log import excerpts
from trajstore.projection.database import among
from trajstore.query.database import Database, sql_file
from trajstore.query.runs import choose, select_runs

# Ids that are no run of their own, each with the run whose values, files or lines it has.
_ALIASES = """
    SELECT run_id, heir FROM internal.heirs
    UNION SELECT run_id, heir
    FROM internal.artifact_saves JOIN internal.heirs_by_name('internal.resolved_runs') USING (run)
    UNION SELECT r.run_id, f.run_id FROM internal.reads r JOIN internal.files f USING (source)
"""
_MIRRORS = "SELECT DISTINCT mirror, run_id FROM internal.openings WHERE mirror <> run_id"
_COMPONENT_NEEDS = """
    SELECT from_id, to_id FROM component_edges
    UNION SELECT component_id, resolved_id FROM components WHERE resolved_id IS NOT NULL
"""


class Selection:
    """`position` has the frames that it is about. Later ones may have subjects that it does not know."""

    def __init__(
        self, database: Database, patterns: Sequence[str], tags: Sequence[str], without: Sequence[str]
    ) -> None:
        self.position = database.projection.refreshed_position()
        self._rows = database.rows
        self.names = {run.run_id: run.run for run in select_runs(database, [])}
        self.runs = {run.run_id for choice in choose(database, patterns, tags) for run in choice.runs}
        if without:
            self.runs -= {run.run_id for choice in choose(database, without) for run in choice.runs}
        if not self.runs and (patterns or tags):
            raise NotFoundError("--without leaves out every run that was chosen")
        self.left_out = self.names.keys() - self.runs
        self._takes_rest = not patterns and not tags
        self._ids, others = self._run_ids()
        found = self._rows(sql_file("selection", __file__).format(kept=among(self._ids), others=among(others)))
        self._subjects = {(kind, text if number is None else number) for kind, number, text in found}
        self._subjects |= {("component", key) for key in self._components(others)}
        # The cache hits whose originals are left out, by the original's run and trial.
        self.orphans = {
            (run_id, trial): count
            for run_id, trial, count in self._rows(
                "SELECT copy_of_run, copy_of, count(*) FROM internal.recordings "
                f"WHERE run_id IN {among(self._ids)} AND copy_of_run IN {among(others)} GROUP BY ALL"
            )
        }
        self._originals = {(run_id, key) for run_id, trial in self.orphans for key in (trial, None)}

    def _run_ids(self) -> tuple[set[str], set[str]]:
        """The ids under which the kept runs have events, and those of the left-out runs."""
        kept, others = set(self.runs), set(self.left_out)
        mirrors = self._rows(_MIRRORS)
        for mirror, run_id in mirrors:
            if mirror in self.runs and run_id in self.left_out:
                raise InvalidValueError(
                    f"the run {self.names[mirror]!r} ({mirror}) was read from the mirror file of "
                    f"{self.names[run_id]!r}, and has its trials; copy both, or leave both out"
                )
        for alias, run_id in (*mirrors, *self._rows(_ALIASES)):
            if alias not in self.names:
                if run_id in others:
                    others.add(alias)
                elif run_id in kept:
                    kept.add(alias)
        paths: dict[str, set[str]] = defaultdict(set)
        for run_id, path in self._rows("SELECT DISTINCT run_id, path FROM internal.reads"):
            paths[run_id].add(path)
        if self._takes_rest:
            kept |= paths.keys()  # Such as a first observation whose steps have not come yet.
        kept -= others
        # --reward and the like may be stored for a whole file or folder. Without them, its rows would be read anew.
        if {row[0] for row in self._rows("SELECT run_id FROM internal.run_configs")} - self.names.keys():
            files = {Path(path) for run_id in kept for path in paths[run_id]}
            folders = {folder for file in files for folder in file.parents}
            kept |= {identify(file).run_id for file in files} - others
            kept |= {identity.run_id("options", str(folder)) for folder in folders}
        return kept, others

    def _components(self, others: set[str]) -> set[str]:
        """Those of the kept runs' agents. If no run was named, also those that no left-out run has used."""
        needs = defaultdict(list)
        for key, needed in self._rows(_COMPONENT_NEEDS):
            needs[key].append(needed)

        def with_needs(keys: set[str]) -> set[str]:
            pending = list(keys)
            while pending:
                pending += (new := set(needs[pending.pop()]) - keys)
                keys |= new
            return keys

        agents = self._rows("SELECT DISTINCT run_id, agent_id FROM internal.declarations WHERE agent_id IS NOT NULL")
        kept = {agent for run_id, agent in agents if run_id in self._ids}
        if self._takes_rest:
            known = self._rows("SELECT component_id FROM components WHERE kind <> 'typed'")
            kept |= {row[0] for row in known} - with_needs({agent for run_id, agent in agents if run_id in others})
        return with_needs(kept)

    def kept_of(self, events: Sequence[Event]) -> list[Event]:
        """What the copy takes of one frame."""
        typed: set[excerpts.Subject] = set()
        # A trajectory's typed components are tied to it only by being in the frame that opens it.
        if any(type(event) is RunOpened and event.run_id in self._ids for event in events):
            typed = {excerpts.subject_of(e) for e in events if type(e) is ComponentRegistered and e.kind is None}
        kept = excerpts.only(events, lambda subject: self._is_kept(subject) or subject in typed)
        # A hit is retracted with its original. So that is kept of a left-out run, without anything that it says.
        return [
            replace(event, reason=None, author=None)
            if type(event) is Retracted and event.run_id not in self._ids
            else event
            for event in kept
        ]

    def _is_kept(self, subject: excerpts.Subject) -> bool:
        if subject[0] in ("run", "file", "retraction"):
            return subject[1] in self._ids or (subject[0] == "retraction" and subject[1:] in self._originals)
        return subject in self._subjects
