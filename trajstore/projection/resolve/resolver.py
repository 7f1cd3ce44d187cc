"""Projecting batches of events, and working out which trials and runs they touch.

A new row is resolved when it is inserted, against all events so far. Stored rows that an event may have changed are
resolved again when the draft is finished.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from trajstore import events
from trajstore.events import LinesRead, TrialRecorded
from trajstore.projection import columns, curves, lines, migrations
from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.handover import Handover
from trajstore.projection.resolve.episodes import Episodes
from trajstore.projection.resolve.fields import Fields
from trajstore.projection.resolve.rivals import Place, find_rivals
from trajstore.projection.resolve.rollouts import Rollouts
from trajstore.projection.resolve.rules import TRIAL_RULES, Rules
from trajstore.projection.resolve.runs import copy_experiments, resolve_runs
from trajstore.projection.resolve.trials import TrialTable
from trajstore.upgrades import upgraded


class Resolver:
    def __init__(self, draft: Draft, fields: Fields, created: set[str], handover: Handover) -> None:
        self._handover = handover
        self._draft = draft
        self._rules = Rules(draft, created)
        self._rules.need(TRIAL_RULES)
        self._episodes = Episodes(draft, self._rules)
        self._rollouts = Rollouts(draft, self._rules)
        self._trials = TrialTable(draft, self._rules, fields)
        self._facts: dict[int, set[int]] = {}  # See `Rules.file_facts`.
        self._runs: set[str] = set()
        self._writers: set[int] = set()
        self._mirroring: set[str] = set()  # Recorded runs whose mirror files may now repeat more of their trials.
        # The stored rows to resolve again: those that have one of these values in one of these columns.
        self._touched: dict[str, set[Any]] = defaultdict(set)
        self._added: dict[int, Place] = {}  # And the rivals of the lines that these sources have got, from there on.

    def project(self, batch: Sequence[events.Event]) -> None:
        found: dict[type, list[Any]] = defaultdict(list)
        for event in batch:
            found[type(event)].append(upgraded(event))
        read, recorded = found.pop(LinesRead, []), found.pop(TrialRecorded, [])
        steps = found.pop(events.StepsRecorded, [])
        if logged := found.pop(events.ValuesLogged, []):
            curves.add(self._draft, logged)
        self._episodes.note(found, read)
        self._rollouts.note(found)

        described = {event.source for event in (*read, *found[events.SourceDescribed])}
        configured = {event.run_id for event in (*read, *found[events.RunConfigured])}
        sources, runs = self._rules.related(described, configured)
        stored = self._rules.column("reads", "source", f"source IN {among(sources)}") if sources else set()
        if not stored <= self._facts.keys():
            self._rules.load_files(sources, runs)
            self._facts |= self._rules.file_facts()
        fresh, overlapping, known = lines.divide(self._draft, read)
        if read:
            self._draft.insert("reads", list(map(lines.read_of, read)))
        for group in filter(None, found.values()):
            self._draft.insert(group[0].table, group)
        if recorded:
            self._add_recorded(recorded)
        if sources:
            self._rules.load_files(sources, runs)
            if stored:
                facts = self._rules.file_facts()
                self._touched["source"] |= {source for source in stored if not self._facts[source] <= facts[source]}
                self._facts |= facts
            self._add_lines(fresh, overlapping, runs)

        self._episodes.add(found[events.EpisodeStarted], steps)
        self._runs |= runs
        contested = (event for event in fresh if event.source in known and (event.rows.facts or event.tail is not None))
        for event in (*overlapping, *contested):
            place = (event.generation, event.ordinal)
            self._added[event.source] = min(place, self._added.get(event.source, place))
        resolved = {chain for event in fresh if event.has_sidecars for chain in array("q", event.chains)}
        self._touched["chain"] |= {event.chain for event in found[events.RowAnnotated]} - resolved
        self._touched["chain"] |= {event.trial for event in found[events.TrialCompleted]}
        self._writers |= {event.writer for event in found[events.WriterSeen]}
        self._runs |= {event.run_id for event in (*found[events.RunOpened], *found[events.Retracted])}
        self._runs |= {event.run_id for event in (*found[events.RunTagged], *found[events.RunDeclared])}
        self._mirroring |= {event.run_id for event in found[events.RunOpened] if event.mirror}
        for event in found[events.Retracted]:
            for column in ("run_id", "copy_of_run") if event.trial is None else ("trial", "copy_of"):
                self._touched[column].add(event.run_id if event.trial is None else event.trial)

    def _add_lines(self, fresh: list[LinesRead], overlapping: list[LinesRead], runs: set[str]) -> None:
        for group in filter(None, (fresh, overlapping)):
            data = self._handover.table(group)
            with columns.incoming(self._draft.connection, data):
                if group is overlapping and any(event.reading for event in group):
                    sources = {event.source for event in group}
                    if self._trials.remove_misread(sources):  # It is not known whose rivals those lines were.
                        self._added |= dict.fromkeys(sources, (0, 0))
                query, count = ("FROM incoming", len(data)) if group is fresh else lines.not_stored(self._draft, group)
                if count:
                    samples = lines.samples(group) if group is fresh else None
                    self._trials.add_lines(query, count, data.nbytes, runs=runs, samples=samples)

    def _add_recorded(self, recorded: list[TrialRecorded]) -> None:
        first: dict[str, int] = {}
        for event in recorded:
            first[event.run_id] = min(event.time_ns, first.get(event.run_id, event.time_ns))
        stored = self._rules.rows(
            f"SELECT run_id, count(*), max(time_ns) FROM {self._draft.everywhere('recordings')} "
            f"WHERE run_id IN {among(first)} GROUP BY run_id"
        )
        self._touched["run_id"] |= {run for run, _, last in stored if last >= first[run]}  # The positions shift.
        self._runs |= {event.run_id for event in recorded if event.outdated}
        self._mirroring |= first.keys()
        data = columns.table(recorded, migrations.tables()["recordings"])
        self._draft.insert_arrow("recordings", data)
        with columns.incoming(self._draft.connection, data):
            self._trials.add_recorded("FROM incoming", {run: count for run, count, _ in stored}, data.nbytes)

    def finish(self) -> None:
        rules = self._rules
        if self._mirroring and (mirrors := rules.column("openings", "mirror", f"run_id IN {among(self._mirroring)}")):
            ingested = rules.column("reads", "run_id", f"run_id IN {among(mirrors)}")
            self._touched["source"] |= rules.related((), ingested)[0]
            self._runs |= ingested
        if conditions := [f"{column} IN {among(found)}" for column, found in self._touched.items() if found]:
            self._trials.resolve_again(" OR ".join(conditions))
        added = {source: place for source, place in self._added.items() if source not in self._touched["source"]}
        if added and (rivals := find_rivals(self._draft, added)):
            self._trials.resolve_rivals(added, *rivals)
        if self._writers:
            self._runs |= rules.column("openings", "run_id", f"writer IN {among(self._writers)}")
        renamed = resolve_runs(self._draft, rules, self._runs) if self._runs else set()
        if runs := renamed | self._runs | self._mirroring:
            copy_experiments(self._draft, rules, runs)
        self._episodes.finish()
        self._rollouts.finish()
        rules.clear()
