"""The contents of saved files and of components' sources, each in a file that is named after its SHA-256.

Content gets its name only once it is whole, checked and synced, and equal names mean equal bytes. So any number of
processes may add content at once without a lock, and a killed one leaves nothing but a draft. Nothing is ever removed.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from trajstore.errors import StorageError, reason
from trajstore.log import listings
from trajstore.log.disk import Disk, draft_suffix, remove_abandoned_drafts
from trajstore.log.layout import Layout
from trajstore.log.presence import is_known_dead, process_key
from trajstore.log.reader import fresh_listing

Stream = io.BufferedReader | io.BytesIO
_CHUNK_BYTES = 1 << 20
_HASH = re.compile(r"[0-9a-f]{64}")
_OWNER = re.compile(r"(\d+)_([^.]+)\.")


class ContentError(StorageError):
    """Content is missing, cannot be read, or does not have its hash."""


def hash_of(stream: Stream) -> str:
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()


def copy_checked(stream: Stream, digest: str, target: Path, disk: Disk) -> bool:
    """Write a stream to a new, synced file, and return whether what was written has this hash."""
    stream.seek(0)
    written, fd = hashlib.sha256(), disk.create(target)
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            written.update(chunk)
            disk.write(fd, chunk)
        disk.sync(fd)
    finally:
        disk.close(fd)
    return written.hexdigest() == digest


class Contents:
    def __init__(self, layout: Layout, disk: Disk) -> None:
        self.folder = layout.files
        self._drafts = layout.files / "drafts"
        self._disk = disk

    def path(self, digest: str) -> Path:
        if not _HASH.fullmatch(digest):
            raise ContentError(f"{digest!r} is not a SHA-256")
        return self.folder / digest

    def hashes(self) -> list[str]:
        try:
            return sorted(filter(_HASH.fullmatch, fresh_listing(self.folder)))
        except FileNotFoundError:
            return []

    def open(self, digest: str) -> io.BufferedReader:
        """Open content without checking it."""
        path = self.path(digest)
        try:
            with contextlib.suppress(FileNotFoundError):
                return path.open("rb")
            fresh_listing(self.folder)  # An NFS client remembers that a name was missing.
            return path.open("rb")
        except FileNotFoundError:
            raise ContentError(f"{path} is missing") from None
        except OSError as error:
            raise ContentError(f"{path} cannot be read: {reason(error)}") from None

    def damaged(self, digest: str) -> ContentError:
        return ContentError(f"{self.path(digest)} is damaged: its content has another hash")

    @contextlib.contextmanager
    def _checked(self, digest: str) -> Iterator[io.BufferedReader]:
        try:
            with self.open(digest) as file:
                if hash_of(file) != digest:
                    raise self.damaged(digest)
                file.seek(0)
                yield file
        except OSError as error:
            raise ContentError(f"{self.path(digest)} cannot be read: {reason(error)}") from None

    def check(self, digest: str) -> int:
        """Read all of the content, and return its size. Raises `ContentError` unless it is intact."""
        with self._checked(digest) as file:
            return os.fstat(file.fileno()).st_size

    def read(self, digest: str) -> bytes:
        """Small content, checked."""
        with self._checked(digest) as file:
            return file.read()

    def listing(self, digest: str) -> list[listings.Entry]:
        try:
            return listings.decode(self.read(digest))
        except ValueError as error:
            raise ContentError(f"{self.path(digest)} is not a listing of files: {error}") from None

    def _is_intact(self, digest: str) -> bool:
        try:
            if not self.path(digest).exists():
                return False
            self.check(digest)
        except ContentError:
            return False
        return True

    def has(self, digest: str) -> bool:
        """Whether the content is intact. If so it is synced, which whoever put it there may not have done yet."""
        if intact := self._is_intact(digest):
            self._disk.sync_path(self.path(digest))
        return intact

    def add(self, stream: Stream, digest: str) -> bool:
        """Copy in content that `has` did not find, over a damaged copy if there is one. Call `sync` afterwards.

        Returns False, and keeps nothing, if the stream does not have this hash.
        """
        target = self.path(digest)
        # An intact copy that arrives meanwhile stays, because replacing it would fail its readers on other NFS hosts.
        is_damaged = os.path.lexists(target)
        with self._disk.drafting(self._draft_stem()) as draft:
            if intact := copy_checked(stream, digest, draft, self._disk):
                self._disk.give_name(draft, target, replace=is_damaged)
            return intact

    def add_all(self, contents: Iterable[bytes]) -> list[str]:
        """Keep small contents, and return their hashes. All are synced together, and only then named."""
        hashed = [(hashlib.sha256(data).hexdigest(), data) for data in contents]
        stem, present, drafts = None, [], []
        with contextlib.ExitStack() as stack:
            for digest, data in dict(hashed).items():
                is_there = os.path.lexists(target := self.path(digest))
                if is_there and self._is_intact(digest):
                    present.append(target)
                else:
                    stem = stem or self._draft_stem()
                    self._disk.write_new(draft := stack.enter_context(self._disk.drafting(stem)), data)
                    drafts.append((draft, target, is_there))
            self._disk.sync_all([*present, *(draft for draft, _, _ in drafts)])
            for draft, target, is_damaged in drafts:
                self._disk.give_name(draft, target, replace=is_damaged)
        return [digest for digest, _ in hashed]

    def add_bytes(self, data: bytes) -> str:
        return self.add_all([data])[0]

    def _draft_stem(self) -> Path:
        """The start of a draft's path, which says what process it belongs to."""
        self._disk.make_folder(self._drafts)
        return self._drafts / f"{os.getpid()}_{quote(process_key(os.getpid()) or '', safe='')}"

    def sync(self) -> None:
        """Make the names of all content durable, also those that a killed process gave. Events may then name it."""
        self._disk.sync_path(self.folder)
        self._disk.sync_path(self.folder.parent)

    def remove_leftovers(self) -> None:
        """Remove the drafts of this host's dead processes, and any that nobody has written to for an hour."""
        with contextlib.suppress(OSError):
            remove_abandoned_drafts(self._drafts, self._disk, locked=False)
            for path in self._drafts.iterdir():
                owner, is_own = _OWNER.match(path.name), path.name.endswith(draft_suffix())
                if owner and is_known_dead(int(owner[1]), unquote(owner[2]), same_host_name=is_own):
                    with contextlib.suppress(OSError):
                        self._disk.remove(path)
