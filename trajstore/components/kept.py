"""The code that the store keeps with components, so that a version can be built and compared after its files change.

A registration keeps the sources of its whole manifest, the local modules that they import, and one listing of them all.
Each source names that listing as its `code`. So a version finds its imports as they were, although no id covers them.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Collection
from pathlib import Path

from trajstore.components import files
from trajstore.components.graph import Component, Graph
from trajstore.components.secrets import line_with_credential
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.log import listings
from trajstore.log.contents import ContentError, Contents

Warn = Callable[[str], None]
EARLIER = (
    "an earlier trajstore registered this version, and kept no source; "
    "register its manifest again with the files as they were to keep it"
)


def keep(contents: Contents, components: Collection[Component], code: files.Code, warn: Warn) -> str | None:
    """Keep the code of these components, and return the hash of its listing. None means that they have none."""
    sources = {Path(source.path): source.hash for one in components for source in one.sources if source.hash}
    entries, kept = [], []
    try:
        for path, digest in sorted((sources | files.imported_files(components, code)).items()):
            # A manifest can name any file as a source, and an ingest registers each one that it finds.
            content = code.read(path) if path.suffix == ".py" else None
            line = None if content is None else line_with_credential(content)
            if line is not None:
                warn(f"{path}:{line} seems to hold a credential, so the file is not kept; read it from the environment")
            elif content is not None:
                kept.append(content)
            entries.append(listings.Entry(str(path), digest, kept=content is not None and line is None))
        if not entries:
            return None
        *_, listing = contents.add_all([*kept, listings.encode(entries)])
        contents.sync()
    except OSError as error:
        raise StorageError(f"cannot keep the components' source in {contents.folder}: {reason(error)}") from error
    return listing


class KeptCode(files.Code):
    """The files as they were at one registration."""

    def __init__(self, contents: Contents, listing: str) -> None:
        super().__init__()
        self._contents = contents
        self.entries = {Path(entry.path): entry for entry in contents.listing(listing)}

    def hash(self, path: Path) -> str | None:
        return self.entries[path].hash if path in self.entries else None

    def read(self, path: Path) -> bytes | None:
        if (entry := self.entries.get(path)) is None:
            return None
        try:
            return content_of(self._contents, path, entry.hash)
        except ContentError as error:
            cause = f"it was not kept, because it {'holds a credential' if path.suffix == '.py' else 'is no .py file'}"
            raise InvalidValueError(f"{path} has changed or is gone, and {error if entry.kept else cause}") from None


def content_of(contents: Contents, path: Path, digest: str) -> bytes:
    """The content with this hash, from the store, or else from the file if that still has it."""
    try:
        return contents.read(digest)
    except ContentError:
        with contextlib.suppress(OSError):
            if path.is_file() and hashlib.sha256(content := path.read_bytes()).hexdigest() == digest:
                return content
        raise


def code_to_build(contents: Contents, graph: Graph, warn: Warn, *, by_name: bool) -> files.Code:
    """The files on disk if they are the version that is asked for, and otherwise the kept ones.

    A component that is asked for `by_name` runs with today's imported modules, unless one of its sources has changed.
    """
    today, root, listing = files.Code(), graph.root, graph.code
    change = files.first_change(graph, today)
    if change is None and (by_name or listing is None):
        return today
    if change is not None and (change.source.hash is None or listing is None):
        raise change.error(f"; {EARLIER}" if change.source.hash else None)
    try:
        kept = KeptCode(contents, listing or "")
    except ContentError as error:
        if change is not None:
            raise change.error(f", and its kept code is lost: {error}") from None
        warn(f"{root.name!r} is built with today's imported modules, because {error}")
        return today
    if change is None:
        old, new = (files.imported_files(graph.members.values(), code) for code in (kept, today))
        if old == new:
            return today
        what = f"{min(old.items() ^ new.items())[0]} has changed since {root.name!r} was registered"
    else:
        what = str(change)
    if by_name or change is None:
        again = root.manifest or "the component"
        warn(f"{what}, so the kept code is built; register {again} again to build today's")
    return kept
