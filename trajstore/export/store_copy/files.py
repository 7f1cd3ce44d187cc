"""The saved files and kept source of a copy. One that holds a secret is left out, as a change could break it."""

from __future__ import annotations

import json
from collections.abc import Iterator

from msgspec.structs import replace

from trajstore.events import ArtifactSaved, ComponentRegistered, Event
from trajstore.export.store_copy.secrets import Secrets
from trajstore.log import listings
from trajstore.log.contents import ContentError, Contents
from trajstore.log.references import described


class Files:
    """Copies the content that events name. `withheld` and `lost` say which files the copy lacks."""

    def __init__(self, source: Contents, target: Contents, secrets: Secrets) -> None:
        self._source, self._target, self._secrets = source, target, secrets
        self._outcomes: dict[str, str | ContentError | None] = {}  # None for a file with a secret.
        self.withheld: dict[str, None] = {}
        self.lost: dict[str, None] = {}

    @property
    def copied(self) -> set[str]:
        return {digest for digest, outcome in self._outcomes.items() if outcome == digest}

    def carry(self, event: Event) -> Iterator[Event]:
        """Copy the event's content, and yield the event as it describes what was copied, if anything was."""
        if type(event) is ArtifactSaved and not event.name.endswith("/"):
            if self._copy(event.hash, described(event)):
                yield event
        elif type(event) is ArtifactSaved:
            entries = self._entries(event.hash, described(event))
            if kept := [entry for entry in entries if entry.kept]:
                size = sum(self._target.path(entry.hash).stat().st_size for entry in kept)
                digest = self._target.add_bytes(listings.encode(kept))
                yield event if digest == event.hash else replace(event, hash=digest, size=size)
        elif type(event) is ComponentRegistered and event.sources:
            sources = event.sources
            for digest in {source.get("code") for source in json.loads(sources)} - {None}:
                if entries := self._entries(digest, described(event)):
                    sources = sources.replace(digest, self._target.add_bytes(listings.encode(entries)))
            yield replace(event, sources=sources)
        else:
            yield event

    def _entries(self, listing: str, owner: str) -> list[listings.Entry]:
        try:
            entries = self._source.listing(listing)
        except ContentError as error:
            self.lost[f"{error}; it lists the files of {owner}"] = None
            return []
        entries = [entry._replace(path=self._secrets.overwritten(entry.path)) for entry in entries]
        return [e._replace(kept=e.kept and self._copy(e.hash, f"{e.path!r} in {owner}")) for e in entries]

    def _copy(self, digest: str, name: str) -> bool:
        if digest not in self._outcomes:
            try:
                with self._source.open(digest) as file:
                    if self._secrets.are_in_file(file):
                        self._outcomes[digest] = None
                    else:
                        self._outcomes[digest] = (
                            digest if self._target.add(file, digest) else self._source.damaged(digest)
                        )
            except ContentError as error:
                self._outcomes[digest] = error
        outcome = self._outcomes[digest]
        if outcome is None:
            self.withheld[name] = None
        elif isinstance(outcome, ContentError):
            self.lost[f"{outcome}; it holds {name}"] = None
        return outcome == digest
