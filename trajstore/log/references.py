"""The content that events name: saved files and folders, and the code that was kept with components."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from trajstore.events import ArtifactSaved, ComponentRegistered, Event
from trajstore.log.contents import ContentError, Contents
from trajstore.text.phrases import few_and_more

_NAMED_USERS = 3


class References:
    def __init__(self) -> None:
        # For each hash, and whether it is a listing's: what has that content, in the user's words.
        self._users: dict[tuple[str, bool], dict[str, None]] = {}

    def note(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is ArtifactSaved:
                self._users.setdefault((event.hash, event.name.endswith("/")), {})[described(event)] = None
            elif type(event) is ComponentRegistered and event.sources:
                for digest in {source.get("code") for source in json.loads(event.sources)} - {None}:
                    self._users.setdefault((digest, True), {})[described(event)] = None

    def hashes(self, contents: Contents) -> set[str]:
        """All content that is named, also in those listings that can be read."""
        found: set[str] = set()
        deque(self.problems(contents, found.add), maxlen=0)
        return found

    def problems(self, contents: Contents, check: Callable[[str], object]) -> Iterator[str]:
        """Call `check` with each hash, also with those in listings, and describe each `ContentError`."""
        files: dict[str, list[str]] = {}
        for (digest, is_listing), users in self._users.items():
            if not is_listing:
                files.setdefault(digest, []).extend(users)
                continue
            try:
                check(digest)
                entries = contents.listing(digest)
            except ContentError as error:
                yield f"{error}; it lists the files of {few_and_more(list(users), _NAMED_USERS)}"
                continue
            for entry in entries:
                if entry.kept:
                    files.setdefault(entry.hash, []).append(f"{entry.path!r} in {next(iter(users))}")
        for digest, names in files.items():
            try:
                check(digest)
            except ContentError as error:
                yield f"{error}; it holds {few_and_more(names, _NAMED_USERS)}"


def described(event: ArtifactSaved | ComponentRegistered) -> str:
    if isinstance(event, ComponentRegistered):
        return f"the component {event.name!r} ({event.component_id[:12]})"
    step = "" if event.step is None else f" at step {event.step}"
    return f"{event.name.rstrip('/')!r} of the run {event.run!r}{step}"
