"""Finding out what changed under the roots by `stat` alone, which works where notifications do not.

Every folder, trajectory file and sidecar is an item with a remembered status. The roots and the items that changed
last are checked at every look. The rest take turns within a budget of time, so a huge tree is checked more slowly
and never at a higher cost.
"""

from __future__ import annotations

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from trajstore.ingest import sources
from trajstore.ingest.cloudai.folder import Status, may_change_unseen

ACTIVE_ITEMS = 400
_SIDECARS = frozenset((*sources.ENV_FILES, "test-run.toml", "slurm-job.toml"))
_GONE: Status = (-1, 0, 0, 0)


class Scanner:
    def __init__(self, roots: Iterable[Path], skip: Path, on_error: Callable[[Path, OSError], None]) -> None:
        self._roots = dict.fromkeys((os.path.abspath(root) for root in roots), "")  # With their real paths.
        self._skip = str(skip)
        self._on_error = on_error
        self._status: dict[str, Status | None] = {}  # None: look again, whatever the status is.
        self._children: dict[str, set[str]] = {}
        self._link_holders: set[str] = set()
        self._sources: dict[str, set[str]] = {}  # By folder.
        self._active: dict[str, int] = {}  # With the time of the last change.
        self._quiet: deque[str] = deque()
        self._urgent: set[str] = set()
        self._changed: set[str] = set()

    @property
    def folder_count(self) -> int:
        return len(self._children)

    @property
    def source_count(self) -> int:
        return sum(map(len, self._sources.values()))

    @property
    def is_due(self) -> bool:
        """Whether an item could not be settled, having just changed, and is waiting for another look."""
        return bool(self._urgent)

    def existing_roots(self) -> dict[str, int]:
        """The roots that are there, with their inodes."""
        statuses = {real: self._status.get(real) for real in self._roots.values()}
        return {
            real: status[0] if status else 0
            for real, status in statuses.items()
            if real in self._status and status != _GONE
        }

    def look(self, budget_s: float) -> None:
        for root, known in self._roots.items():
            real = self._roots[root] = str(sources.real_path(Path(root)))  # A link may be pointed elsewhere.
            if real != known and known:
                self._forget(known)
            if real not in self._status:
                self._add(real, is_source=True)
        self.check([*self._roots.values(), *self._active])
        if not self._quiet:
            self._quiet.extend(self._status)
        deadline = time.perf_counter() + budget_s
        while self._quiet and time.perf_counter() < deadline:
            self.check([self._quiet.popleft() for _ in range(min(200, len(self._quiet)))])

    def hint(self, paths: Iterable[str]) -> None:
        """A notification names these paths. It only says where to look."""
        self.check({path if path in self._status else os.path.dirname(path) for path in paths})

    def check(self, paths: Iterable[str] = ()) -> None:
        """Check these items, those that are due, and everything new that they turn out to hold."""
        pending, self._urgent = [*paths, *self._urgent], set()
        known = self._status
        while pending:
            path = pending.pop()
            if path not in known:
                continue
            try:
                found = os.stat(path)
            except OSError as error:
                self._fail(path, error)
                continue
            status = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            if status != known[path]:
                known[path] = status
                if may_change_unseen(status, time.time_ns()):
                    known[path] = None
                    self._urgent.add(path)
                if stat.S_ISDIR(found.st_mode):
                    pending += self._list(path)
                self._note_change(path, found.st_mtime_ns)

    def take_changed(self) -> list[Path]:
        """The trajectory files that changed, or whose sidecars did, since the last call."""
        changed, self._changed = self._changed, set()
        return [
            Path(path)
            for path in sorted(changed)
            if self._status.get(path, _GONE) != _GONE and path not in self._children
        ]

    def _fail(self, path: str, error: OSError) -> None:
        """The item stays: a mount that went away comes back without any change to its parent."""
        if self._status[path] != _GONE:
            self._status[path] = _GONE
            if path in self._roots.values() or not isinstance(error, FileNotFoundError | NotADirectoryError):
                self._on_error(Path(path), error)

    def _list(self, folder: str) -> list[str]:
        """Bring the folder's children up to date, and return them all: any may have been replaced."""
        children, files = set(), set()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        self._link_holders.add(folder)
                    if (found := sources.classify(entry)) is not None:
                        children.add(found.path)
                        files.update([found.path] if found.is_file else [])
                    elif entry.name in _SIDECARS or (entry.name.startswith("node-") and entry.name.endswith(".toml")):
                        children.add(entry.path)
        except OSError as error:
            self._status[folder] = _GONE  # So that it is listed again at its next turn.
            self._on_error(Path(folder), error)
            return []
        children.discard(self._skip)
        before = self._children.get(folder, set())
        self._children[folder] = children
        for path in before - children:
            self._forget(path)
        for path in children:
            if path not in self._status:
                self._add(path, is_source=path in files)
        return list(children)

    def _add(self, path: str, *, is_source: bool) -> None:
        self._status[path] = None
        self._quiet.append(path)
        if is_source and not os.path.isdir(path):
            self._sources.setdefault(os.path.dirname(path), set()).add(path)

    def _forget(self, path: str) -> None:
        pending = [path]
        while pending:
            path = pending.pop()
            if path in self._status and path not in self._roots.values():
                del self._status[path]
                self._active.pop(path, None)
                self._link_holders.discard(path)
                self._sources.get(os.path.dirname(path), set()).discard(path)
                pending += self._children.pop(path, ())
        for holder in self._link_holders:  # What was forgotten may still be reachable through a link.
            if any(child not in self._status for child in self._children.get(holder, ())):
                self._status[holder] = None
                self._urgent.add(holder)

    def _note_change(self, path: str, mtime_ns: int) -> None:
        self._active[path] = mtime_ns
        if len(self._active) > 2 * ACTIVE_ITEMS:
            self._active = dict(sorted(self._active.items(), key=lambda item: item[1])[-ACTIVE_ITEMS:])
        folder = path if path in self._children else os.path.dirname(path)
        for _ in range(3):  # A node's file is in <iteration>/<step>/metadata.
            if self._sources.get(folder):
                self._changed |= self._sources[folder]
                self._active.update(dict.fromkeys(self._sources[folder], mtime_ns))  # A new step means a new row soon.
                return
            folder = os.path.dirname(folder)
        name = os.path.basename(path)
        if name == "slurm-job.toml" or name.startswith("node-"):  # At a run's root, it speaks for every case.
            root = os.path.dirname(path if name == "slurm-job.toml" else os.path.dirname(path))
            for case in self._children.get(root, ()):
                for iteration in self._children.get(case, ()):
                    self._changed |= self._sources.get(iteration, set())
