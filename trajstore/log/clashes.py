"""Finding the runs that a merge would make one, although the stores have them with different settings.

A run's id follows from its name or its path. In such a joined run, results of different systems would be ranked against
each other, and a job that resumes it would get the other store's scope, and so its cache hits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from trajstore.errors import NewerFormatError
from trajstore.events import LinesRead, RunConfigured, RunOpened, SourceDescribed
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader

_GIVEN = ("system", "labels", "direction")


class Clash(NamedTuple):
    run_id: str
    run: str
    difference: str


class _Runs:
    """What one log says about its runs. Each mapping is by run id and the name of a setting."""

    def __init__(self, layout: Layout) -> None:
        self.root = layout.root
        self.names: dict[str, str] = {}
        self.recorded: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.given: dict[tuple[str, str], set[str]] = defaultdict(set)  # Every value that an ingest has ever given.
        self.versions: dict[str, dict[int, str]] = defaultdict(dict)  # By run id: the scope of each root's rows.
        first: dict[str, RunOpened] = {}
        sources: dict[int, str] = {}
        described: dict[tuple[int, int], SourceDescribed] = {}
        try:
            for event in (event for frame in LogReader(layout.log, Position()).frames() for event in frame.events()):
                if type(event) is RunOpened and event.kind != "curve":
                    if event.time_ns <= first.get(event.run_id, event).time_ns:
                        first[event.run_id] = event
                    if event.kind == "sweep":
                        self._note(event)
                elif type(event) is LinesRead:
                    self.names[event.run_id], sources[event.source] = event.run, event.run_id
                elif type(event) is RunConfigured:
                    for name in _GIVEN:
                        if (value := getattr(event, name)) is not None:
                            self.given[event.run_id, name].add(value)
                elif type(event) is SourceDescribed and event.settings_digest:
                    key = event.source, event.root
                    described[key] = max(described.get(key, event), event, key=lambda one: one.time_ns)
        except NewerFormatError as error:
            raise NewerFormatError(f"{layout.root}/{error}") from None
        for opening in first.values():  # A run's first opening gives its scope. Later episodes do not change that.
            self._note(opening)
        for (source, root), one in described.items():
            if source in sources:
                self.versions[sources[source]][root] = f"{one.workload}@{one.system or ''}:{one.settings_digest}"

    def _note(self, opening: RunOpened) -> None:
        self.names[opening.run_id] = opening.run
        self.recorded[opening.run_id, "scope"].add(opening.scope)
        self.recorded[opening.run_id, "direction"].add(opening.direction)


def find(layout: Layout, others: list[Layout]) -> list[Clash]:
    """One clash for each run. What the store `layout` has joined already is none."""
    own = _Runs(layout)
    found: dict[str, Clash] = {}
    for one, other in combinations([own, *map(_Runs, others)], 2):
        settled = set() if one is own else {run_id for run_id in own.names if run_id in one.names}
        for run_id, name, ours, theirs in _differences(one, other, adds_to_one=one is own):
            if run_id not in settled:  # Both are held against this store's run of that name.
                difference = f"the {name} {_listed(ours)} in {one.root}, but {_listed(theirs)} in {other.root}"
                found.setdefault(run_id, Clash(run_id, one.names.get(run_id, run_id), difference))
    return sorted(found.values(), key=lambda clash: clash.run)


def _differences(one: _Runs, other: _Runs, *, adds_to_one: bool) -> Iterator[tuple[str, str, set[str], set[str]]]:
    for key in sorted(one.recorded.keys() & other.recorded.keys(), reverse=True):
        ours, theirs = one.recorded[key], other.recorded[key]
        if theirs - ours or (ours - theirs and not adds_to_one):
            yield *key, ours, theirs
    for key in sorted(one.given.keys() & other.given.keys()):
        ours, theirs = one.given[key], other.given[key]
        if ours - theirs and theirs - ours:  # Otherwise one store has corrected what both once had.
            yield *key, ours, theirs
    for run_id in one.versions.keys() & other.versions.keys():
        here, there = one.versions[run_id], other.versions[run_id]
        if here.keys().isdisjoint(there) and set(here.values()) != set(there.values()):
            yield run_id, "scope", set(here.values()), set(there.values())


def _listed(settings: set[str]) -> str:
    return " and ".join(map(repr, sorted(settings)))
