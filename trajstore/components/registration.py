"""Writes components to the log, and looks them up by name or id."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from trajstore import values
from trajstore.components import kept
from trajstore.components.files import Code, file_hash
from trajstore.components.graph import Component, Graph, SourceFile, identified
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.events import ComponentRegistered
from trajstore.log import clock
from trajstore.log.contents import Contents
from trajstore.query.runs import suggestion

_SHORTEST_ID = 6
_KNOWN = """
    SELECT component_id, name, version, manifest, sources, time_ns FROM internal.registrations
    WHERE kind IS NOT NULL ORDER BY time_ns, component_id
"""
_STORED = """
    SELECT DISTINCT ON (component_id, r.manifest, r.sources)
        component_id AS id, c.name, c.kind, c.class_name, c.version, c.package, c.spec, r.manifest, c.resolved_id,
        coalesce(r.sources, '[]')::JSON AS sources, coalesce(r.dependencies, '[]')::JSON AS dependencies
    FROM internal.registrations r JOIN components c USING (component_id)
    ORDER BY r.time_ns DESC, component_id
"""


def register(
    engine: Engine, drafts: Mapping[str, Component], warn: kept.Warn = warnings.warn
) -> tuple[dict[str, Component], int]:
    """Register components atomically, in one frame. Return them with their ids, and the number that were new.

    Their code is kept first. A known component is written again only if it has become its manifest's current version
    again, or any of the manifest's code has moved or changed, or was not kept before.
    """
    code = Code()

    def with_hashes(draft: Component) -> Component:
        try:
            sources = tuple(SourceFile(source.path, code.hash(Path(source.path))) for source in draft.sources)
        except InvalidValueError as error:
            raise InvalidValueError(f"[{draft.name}]: {error}") from None
        return msgspec.structs.replace(draft, sources=sources)

    components = identified({key: with_hashes(draft) for key, draft in drafts.items()})
    listing = kept.keep(Contents(engine.layout, engine.disk), components.values(), code, warn)
    components = {key: _with_code(component, listing) for key, component in components.items()}
    rows = engine.rows(_KNOWN)
    known = {row[0] for row in rows}
    present = {(name, version, manifest): (key, sources) for key, name, version, manifest, sources, _ in rows}
    now = clock.after(rows[-1][-1] if rows else None)
    events = [_event(component, now) for component in components.values()]
    if changed := [e for e in events if present.get((e.name, e.version, e.manifest)) != (e.component_id, e.sources)]:
        engine.writer.append(changed)
    return components, sum(component.id not in known for component in components.values())


def _with_code(component: Component, listing: str | None) -> Component:
    sources = tuple(SourceFile(source.path, source.hash, listing) for source in component.sources)
    return msgspec.structs.replace(component, sources=sources)


def sorted_json(value: Any) -> str:
    """JSON in which key order is fixed, so that SQL can compare it as text."""

    def ordered(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: ordered(item[key]) for key in sorted(item, key=str)}
        return list(map(ordered, item)) if isinstance(item, list) else item

    return values.to_json(ordered(value))


def _source(source: SourceFile) -> dict[str, str | None]:
    """Without kept code it is spelled as earlier releases did, so that it is not registered again for nothing."""
    return {"path": source.path, "hash": source.hash} | ({"code": source.code} if source.code else {})


def _event(component: Component, now: int) -> ComponentRegistered:
    return ComponentRegistered(
        time_ns=now,
        component_id=component.id,
        name=component.name,
        class_name=component.class_name,
        version=component.version,
        published=component.package is not None,
        spec=sorted_json(component.spec),
        kind=component.kind,
        package=component.package,
        manifest=component.manifest,
        sources=values.to_json([_source(source) for source in component.sources]),
        dependencies=values.to_json(msgspec.to_builtins(component.dependencies)),
    )


class Stored:
    """A snapshot of a store's components. A component appears once for each manifest and each state of its code."""

    def __init__(self, engine: Engine) -> None:
        self._newest_first = msgspec.convert(engine.records(_STORED, decoded=True), list[Component])

    def versions(self, wanted: str) -> list[Component]:
        """The components that match `wanted`, newest first.

        It may be an id, a name with or without `==version`, or the prefix of an id.
        """
        everything = self._newest_first
        found = (
            [one for one in everything if wanted in (one.id, one.name)]
            or [one for one in everything if wanted in (one.name.partition("==")[0], f"{one.name}=={one.version}")]
            or [one for one in everything if len(wanted) >= _SHORTEST_ID and one.id.startswith(wanted)]
        )
        if not found:
            hint = suggestion(wanted, [one.name for one in everything], "trajstore components")
            raise NotFoundError(f"no component is named {wanted!r}{hint}")
        if len({one.id for one in found}) > 1 and all(one.id.startswith(wanted) for one in found):
            raise NotFoundError(f"several ids start with {wanted!r}; give more digits")
        return found

    def find(self, wanted: str, own: Mapping[str, str | None]) -> Component:
        """The current version of the component `wanted`.

        `own` maps names and ids to the manifest to prefer. Without a preference, the manifests that define the
        component must agree on its version.
        """
        present = {one.manifest: one for one in reversed(self.versions(wanted))}
        for one in present.values():
            if own.get(one.id if one.id.startswith(wanted) else one.name, "") == one.manifest:
                return self._only(wanted, [one])
        existing = [one for one in present.values() if one.manifest is None or os.path.exists(one.manifest)]
        return self._only(wanted, existing or list(present.values()))

    def _only(self, wanted: str, found: list[Component]) -> Component:
        if not any(wanted == one.name or one.id.startswith(wanted) for one in found):  # `name==version` keys.
            found += {one.name: one for one in reversed(self.versions(wanted))}.values()
        if len({one.id for one in found}) > 1:
            listed = "".join(dict.fromkeys(f"\n  {one.id[:12]}  {one.name}  {one.manifest}" for one in found))
            raise NotFoundError(f"{wanted!r} names different components; give one of these ids:{listed}")
        on_disk = (one for one in found if all(file_hash(s.path) == s.hash for s in one.sources))
        with_code = (one for one in self.versions(found[0].id) if _code_of(one))
        return next(on_disk, None) or (found[0] if _code_of(found[0]) else next(with_code, found[0]))

    def registration_of(self, given: Component) -> Component:
        """The stored form of what `register` returned, which has the imported modules of that time."""
        same = (
            one for one in self.versions(given.id) if (one.manifest, one.sources) == (given.manifest, given.sources)
        )
        return next(same, None) or self.find(given.id, {given.id: given.manifest})

    def graph(self, root: Component) -> Graph:
        """The root and all its dependencies, with the file paths that were registered together with the root."""
        siblings = [one for one in reversed(self._newest_first) if one.manifest == root.manifest]
        known = {one.id: one for one in siblings}
        known |= {one.id: one for one in siblings if root.sources and _code_of(one) == _code_of(root)}
        members, pending = {root.id: root}, [root]
        for component in pending:
            for edge in component.dependencies:
                if edge.id not in members:
                    members[edge.id] = known[edge.id]
                    pending.append(known[edge.id])
        return Graph(root, members)


def _code_of(component: Component) -> str | None:
    return component.sources[0].code if component.sources else None
