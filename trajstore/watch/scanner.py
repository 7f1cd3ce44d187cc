"""Finding out what changed under the roots by `stat` alone, which works where notifications do not.

Every folder, trajectory file and sidecar is an item with a remembered status. The roots and the items that changed
last are checked at every look. The rest take turns within a budget of time, so a huge tree is checked more slowly
and never at a higher cost. Nothing is remembered about an item that its folder no longer lists.

On NFS a part of that budget goes to refreshing the cached statuses of the active items.
"""

from __future__ import annotations

import heapq
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from trajstore.errors import reason
from trajstore.ingest import discovery, sources
from trajstore.ingest.formats import registry
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.log.clock import Status, may_change_unseen, status_of, with_companions
from trajstore.text.lines import printable
from trajstore.watch import nfs, sidecars

ACTIVE_ITEMS = 400
_LATEST_ITEMS = 10  # On NFS so many sources, and as many other items, are refreshed at every look.
_SLICE_S = 0.25  # How long a search of new folders may keep the watcher from loading and publishing.
_WAITING_FACTOR = 8  # On a network mount a `stat` is mostly waiting, which may take this many times the budget.
_GONE: Status = (-1, 0, 0, 0)


class Scanner:
    """`warn` hears once of each path that cannot be read, and `inform` when it can be again."""

    def __init__(
        self,
        roots: Iterable[Path],
        skip: Path,
        warn: Callable[[str], None],
        inform: Callable[[str], None],
        encoding: str | None = None,
        options: Options = NO_OPTIONS,
    ) -> None:
        self._named = [Path(os.path.abspath(root)) for root in roots]
        self._roots: set[str] = set()
        self._skip = str(skip)
        self._warn = warn
        self._inform = inform
        self._encoding, self._options = encoding, options
        self._status: dict[str, Status | None] = {}  # None: look again, whatever the status is.
        self._children: dict[str, tuple[str, ...]] = {}
        self._sources: dict[str, set[str]] = {}  # By folder.
        self._companions: dict[str, list[str]] = {}  # Their statuses are folded into that of the file they belong to.
        self._link_holders: set[str] = set()
        self._dangling: set[str] = set()
        self._failing: set[str] = set()
        self._outliers: dict[str, int] = {}  # Sources with sidecars that are not items, and a hash of their statuses.
        # With the time of the last change. Sources are kept apart, or the many files of steps would displace them.
        self._active_sources: dict[str, int] = {}
        self._active_others: dict[str, int] = {}
        self._quiet: deque[str] = deque()
        self._quiet_outliers: deque[str] = deque()
        self._has_nfs = False
        self._cached_sources: deque[str] = deque()
        self._cached_others: deque[str] = deque()
        self._pending: dict[str, None] = {}  # A stack without repeats.
        self._unsettled: set[str] = set()
        self._changed: dict[str, int] = {}

    @property
    def folder_count(self) -> int:
        return len(self._children)

    @property
    def source_count(self) -> int:
        return sum(map(len, self._sources.values()))

    @property
    def is_due(self) -> bool:
        """Whether items are waiting for `check`: the time ran out, or they had only just changed."""
        return bool(self._pending or self._unsettled)

    def holds(self, source: str) -> bool:
        """Whether the trajectory file was there when last checked. If not, its return will count as a change."""
        return source in self._sources.get(os.path.dirname(source), ()) and self._status[source] != _GONE

    def existing_roots(self) -> dict[str, tuple[int, int]]:
        """The roots that are there, with their devices and inodes."""
        existing = {}
        for root in self._roots:
            try:
                found = os.stat(root)
            except OSError:
                continue
            existing[root] = (found.st_dev, found.st_ino)
        return existing

    def look(self, budget_s: float) -> None:
        """Check the roots, the active items, and as many others as `budget_s` of processor time allows."""
        before, self._roots = self._roots, {str(discovery.real_path(root)) for root in self._named}
        self._forget(before - self._roots)  # A link was pointed elsewhere.
        for root in self._roots - self._status.keys():
            self._status[root] = None
        if self._has_nfs:
            budget_s = self._refresh_active(budget_s)
        self.check([*self._active_others, *self._active_sources, *self._roots])
        for source in _in_turn(self._quiet_outliers, self._outliers, budget_s / 2, 1):
            self._check_outlier(source)
        known = self._status
        for path in _in_turn(self._quiet, known, budget_s, 100):
            try:
                if with_companions(status_of(path), self._companions.get(path, ())) == known.get(path):
                    continue
            except OSError:
                pass
            self._pending[path] = None
        if self._pending:
            self.check()

    def _refresh_active(self, budget_s: float) -> float:
        """Returns what is left of the budget."""
        began, done = time.thread_time(), set[str]()
        for root in self._roots:
            self._refresh(root, done)
        for active, waiting, share in (
            (self._active_sources, self._cached_sources, 1 / 2),
            (self._active_others, self._cached_others, 1 / 4),
        ):
            latest = heapq.nlargest(_LATEST_ITEMS, active, key=active.__getitem__)
            for path in chain(latest, _in_turn(waiting, active, share * budget_s, 1)):
                self._refresh(path, done)
        return budget_s - (time.thread_time() - began)

    def _refresh(self, path: str, done: set[str]) -> None:
        """Its folder goes first, or its name could still lead to a file that has been replaced."""
        for one in (os.path.dirname(path), path, *self._companions.get(path, ())):
            if one not in done:
                done.add(one)
                nfs.refresh(one)

    def sweep(self, deadline: float) -> bool:
        """Check every item once, the latest changed first, whatever it costs. Returns whether the time was enough."""
        self.look(0)
        active, done = self._active_others | self._active_sources, set[str]()
        for path in dict.fromkeys([*sorted(active, key=active.__getitem__, reverse=True), *self._status]):
            if self._has_nfs:
                self._refresh(path, done)
            self._check_outlier(path)
            self._unsettled.discard(path)
            self._pending[path] = None
            self._check_pending(deadline)
            if time.monotonic() >= deadline:
                return False
        return True

    def hint(self, paths: Iterable[str]) -> None:
        """A notification names these paths. It only says where to look."""
        named = set(paths)
        owners = [path for path, others in self._companions.items() if not named.isdisjoint(others)] if named else []
        self.check({*owners, *(path if path in self._status else os.path.dirname(path) for path in named)})

    def check(self, paths: Iterable[str] = ()) -> None:
        """Check these items first, then those that are due and whatever new they turn out to hold."""
        unsettled, self._unsettled = self._unsettled, set()
        for path in (*unsettled, *paths):
            self._pending.pop(path, None)
            self._pending[path] = None
        self._check_pending(time.monotonic() + _SLICE_S)

    def _check_pending(self, deadline: float) -> None:
        while self._pending and time.monotonic() < deadline:
            path, _ = self._pending.popitem()
            if path in self._status and path not in self._unsettled:
                self._check(path)

    def take_changed(self) -> dict[str, int]:
        """The trajectory files that changed or went, or whose sidecars did, since the last call; and when."""
        changed, self._changed = self._changed, {}
        return changed

    def _check(self, path: str) -> None:
        try:
            found = os.stat(path)
            status = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            has_changed = with_companions(status, self._companions.get(path, ())) != self._status[path]
            is_changed_candidate = has_changed and registry.is_candidate(os.path.basename(path))
            if is_changed_candidate and (companions := registry.companions(Path(path))):  # It may have new ones.
                self._companions[path] = list(map(str, companions))
            status = with_companions(status, self._companions.get(path, ()))
            if status == self._status[path]:
                return
            racy = may_change_unseen(status, time.time_ns())
            self._has_nfs = self._has_nfs or nfs.is_mounted(found.st_dev)
            if path in self._dangling:
                self._look_again(os.path.dirname(path))
                return
            if stat.S_ISDIR(found.st_mode):
                self._drop_source(path)
                self._list(path)
            elif path in self._roots or registry.is_result(path, self._encoding, self._options):
                self._add_source(path)
        except OSError as error:
            self._fail(path, error)
            return
        if path not in self._status:  # It was reached only through a link of its own, which has gone.
            return
        self._status[path] = status
        if racy:
            self._look_again(path)
        if path in self._failing:
            self._failing.remove(path)
            self._inform(f"{printable(Path(path))} can be read now")
        self._note_change(path, status[3])

    def _look_again(self, path: str) -> None:
        if path in self._status:
            self._status[path] = None
            self._unsettled.add(path)

    def _fail(self, path: str, error: OSError) -> None:
        """The item stays: a mount that went away comes back without any change to its parent."""
        self._status[path] = _GONE
        missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        # One message for a tree that cannot be reached, not one for each item in it.
        first = not missing and path not in self._dangling and os.path.exists(f"{os.path.dirname(path)}/.")
        if (first or path in self._roots) and path not in self._failing:
            self._failing.add(path)
            name = printable(Path(path))
            self._warn(f"waiting for {name}, which is not there" if missing else f"cannot read {name}: {reason(error)}")

    def _list(self, folder: str) -> None:
        """Bring the folder's children up to date, and have them all checked: any may have been replaced."""
        children, dangling, has_links = set(), set(), False
        with os.scandir(folder) as entries:
            for entry in entries:
                if (found := discovery.classify(entry)) is not None:
                    children.add(found.path)
                    has_links |= found.path != entry.path
                elif sidecars.is_sidecar(entry.name):
                    children.add(entry.path)
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    dangling.add(entry.path)  # It may lead to a mount that is away.
        children = (children | dangling) - {self._skip}
        before = self._children.get(folder, ())
        self._children[folder] = tuple(children)
        self._dangling.difference_update(before)
        self._dangling |= dangling
        (self._link_holders.add if has_links else self._link_holders.discard)(folder)
        for path in sorted(children, reverse=True):
            self._status.setdefault(path, None)
            self._pending[path] = None
        self._forget(set(before) - children)

    def _add_source(self, path: str) -> None:
        folder, name = os.path.split(path)
        self._sources.setdefault(folder, set()).add(path)
        run = sidecars.run_folder(folder)
        covered = folder in self._children and run in self._children and folder not in self._link_holders
        if covered or not sources.is_trajectory(name):
            self._outliers.pop(path, None)
        else:
            self._outliers.setdefault(path, 0)

    def _drop_source(self, path: str) -> None:
        folder = os.path.dirname(path)
        if path in self._sources.get(folder, ()):
            self._sources[folder].remove(path)
            if not self._sources[folder]:
                del self._sources[folder]
            self._active_sources.pop(path, None)
            self._outliers.pop(path, None)
            self._changed[path] = 0

    def _check_outlier(self, source: str) -> None:
        if source not in self._outliers:
            return
        now = time.time_ns()
        try:
            signature = sidecars.signature(source, now)
        except OSError:
            return  # The file's own check says why.
        if signature != self._outliers[source]:
            self._outliers[source], self._changed[source] = signature, now

    def _forget(self, paths: set[str]) -> None:
        # What a link led to stays if its own folder still lists it.
        listed = {child for folder in set(map(os.path.dirname, paths)) for child in self._children.get(folder, ())}
        pending = list(paths - listed)
        while pending:
            path = pending.pop()
            if path in self._status and path not in self._roots:
                del self._status[path]
                self._drop_source(path)
                self._active_others.pop(path, None)
                self._companions.pop(path, None)
                for group in (self._link_holders, self._dangling, self._failing):
                    group.discard(path)
                for child in self._children.pop(path, ()):
                    if child not in self._children.get(os.path.dirname(child), ()):
                        pending.append(child)
        for holder in self._link_holders if paths else ():  # And what was forgotten may be reachable through a link.
            if any(child not in self._status for child in self._children[holder]):
                self._look_again(holder)

    def _note_change(self, path: str, changed_at: int) -> None:
        parent, name = os.path.split(path)
        if path not in self._sources.get(parent, ()):
            _activate(self._active_others, path, changed_at)
        for source in self._affected(path, parent, name):
            self._changed[source] = max(changed_at, self._changed.get(source, 0))
            _activate(self._active_sources, source, changed_at)  # A new step means a new row soon.

    def _affected(self, path: str, parent: str, name: str) -> Iterator[str]:
        if path in self._sources.get(parent, ()):
            yield path
        if name not in sources.TRAJECTORY_FILES and registry.is_candidate(name) and path not in self._children:
            return  # It is no other file's sidecar.
        for folder in sidecars.nearest_folders(path if path in self._children else parent):
            owners = [file for file in self._sources.get(folder, ()) if sources.is_trajectory(os.path.basename(file))]
            if owners:
                yield from owners
                break
        if root := sidecars.job_folder(path):  # At a run's root, the file speaks for every case.
            for case in self._children.get(root, ()):
                for iteration in self._children.get(case, ()):
                    yield from self._sources.get(iteration, ())


def _activate(active: dict[str, int], path: str, changed_at: int) -> None:
    active[path] = max(changed_at, active.get(path, 0))
    if len(active) > 2 * ACTIVE_ITEMS:
        for oldest in heapq.nsmallest(ACTIVE_ITEMS, active, key=active.__getitem__):
            del active[oldest]


def _in_turn(waiting: deque[str], everything: Iterable[str], budget_s: float, at_once: int) -> Iterator[str]:
    """Go on with a round through `everything`, until it ends or the caller has spent the budget on it."""
    if not waiting:
        waiting.extend(everything)
    spent_at, late_at = time.thread_time() + budget_s, time.monotonic() + _WAITING_FACTOR * budget_s
    while waiting:
        for _ in range(min(at_once, len(waiting))):
            yield waiting.popleft()
        if time.thread_time() > spent_at or time.monotonic() > late_at:
            return
