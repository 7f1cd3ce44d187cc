"""A run's declaration: its agent, hyperparameters, purpose, parent and backing files.

A run keeps its first declaration. For a trajectory, a digest of the declaration and of the code that the agent imports
is appended to the cache scope. The digest is computed again whenever the run is opened.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from trajstore import identity, values
from trajstore.components import files
from trajstore.components.graph import Component, Graph
from trajstore.components.registration import Stored, sorted_json
from trajstore.engine import Engine
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.events import RunDeclared
from trajstore.log.forks import on_fork
from trajstore.query.runs import find_run

BackingFiles = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
PURPOSES = ("learn", "evaluate")
BUILT_FROM = "__trajstore_graph__"
_MARK = "+agent:"
_EARLIER = """
    SELECT setup, agent_id, hyperparameters, purpose, parent_id, files, code, time_ns
    FROM internal.declarations WHERE run_id = $run
    UNION ALL BY NAME
    SELECT DISTINCT NULL AS setup FROM internal.openings WHERE run_id = $run AND kind <> 'curve'
    ORDER BY time_ns NULLS LAST
"""


class Declaration(NamedTuple):
    agent: object = None
    hyperparameters: Mapping[str, Any] | None = None
    purpose: str | None = None
    parent: str | None = None
    backing_files: BackingFiles | None = None

    @property
    def is_empty(self) -> bool:
        return all(part is None for part in self)


class Declarations:
    """Checks and records the declarations made through one `Store` object.

    `own` maps each component name and id that this object registered to the manifest it came from.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.own: dict[str, str | None] = {}
        self._checked: dict[str, tuple[object, ...]] = {}
        on_fork(self)
        self.forked()

    def forked(self) -> None:
        self._lock = threading.RLock()  # A signal handler may start an episode too.

    def forget(self) -> None:
        """Forget which runs were checked, because a component name may now refer to another version."""
        self._checked = {}

    def graph(self, wanted: object) -> Graph:
        if not isinstance(wanted, str | Component):
            raise InvalidTypeError(f"expected a component's name or id, or what register or build gave; got {wanted!r}")
        stored = Stored(self._engine)
        if isinstance(wanted, Component):
            return stored.graph(stored.registration_of(wanted))
        return stored.graph(stored.find(wanted, self.own))

    def for_episode(self, run: str, given: Declaration) -> None:
        """Check and record an episode's declaration.

        The store and the files are read only for the run's first episode in this process, or if the declaration differs
        from the one last checked.
        """
        given = _checked(given)
        agent = getattr(given.agent, BUILT_FROM, given.agent)
        key = (agent.root.id if isinstance(agent, Graph) else agent, identity.digest(given.hyperparameters), *given[2:])
        with self._lock:
            if self._checked.get(run) != key:
                earlier = self._earlier(run)
                event = self._event(run, given)
                _refuse_change(run, event, earlier)
                self._write(event, earlier)
                self._checked[run] = key

    def for_trajectory(self, run: str, scope: str | None, given: Declaration) -> str | None:
        """Check and record a trajectory's declaration, and return the scope to open the run with.

        A run that is resumed without a declaration is checked against the one that it first made.
        """
        run_id = identity.named_run_id(run)
        stored = self._engine.follower.settings(run_id)
        base, marked, _ = stored.scope.rpartition(_MARK) if stored else ("", "", "")
        if given.is_empty and not marked:
            return scope
        with self._lock:
            earlier = self._earlier(run)
            if not given.is_empty:
                event = self._event(run, _checked(given))
                _refuse_change(run, event, earlier)
            elif earlier and (first := earlier[0])["setup"]:
                paths = dict.fromkeys(file["given"] for file in values.from_json(first["files"]))
                event = self._event(run, Declaration(first["agent_id"], backing_files=list(paths)), first["setup"])
            else:
                return scope  # This run declared nothing itself. It was given the full scope of a declared run.
            content = [[file["name"], file["hash"]] for file in values.from_json(event.files)]
            suffix = _MARK + identity.digest([event.setup, content, event.code]).hex()
            if stored is None:
                self._write(event, earlier)
            elif not stored.scope.endswith(suffix):
                what = (
                    "has results from other backing files, imported modules or packages" if marked else "has episodes"
                )
                raise InvalidValueError(f"the run {run!r} {what}; start a new run, with parent={run!r}")
            return (scope or (base if marked else f"run:{run_id}")).removesuffix(suffix) + suffix

    def _earlier(self, run: str) -> list[dict[str, Any]]:
        """The run's declarations, oldest first, followed by a row without `setup` if the run was ever opened.

        Saving a file or logging a value settles nothing about a run, so neither counts as opening it.
        """
        return self._engine.records(_EARLIER, {"run": identity.named_run_id(run)})

    def _event(self, run: str, given: Declaration, setup: str | None = None) -> RunDeclared:
        graph: Graph | None = getattr(given.agent, BUILT_FROM, None)
        code = getattr(given.agent, f"{BUILT_FROM}code", {})
        if graph is None and given.agent is not None:
            graph = self.graph(given.agent)
            if change := files.first_change(graph, today := files.Code()):
                raise change.error()
            code = files.surrounding_code(graph, today)
            if absent := [one.name for one in graph.members.values() if one.sources and not one.sources[0].hash]:
                warnings.warn(
                    f"the source of {absent[0]!r} is not on this machine, so a change to it cannot be noticed",
                    stacklevel=4,
                )
        agent_id = graph.root.id if graph else None
        parent_id = None if given.parent is None else find_run(self._engine, given.parent, exact=True).run_id
        hyperparameters = given.hyperparameters or {}
        return RunDeclared(
            time_ns=time.time_ns(),
            run_id=identity.named_run_id(run),
            setup=setup or identity.digest([agent_id, hyperparameters, given.purpose, parent_id]).hex(),
            agent_id=agent_id,
            hyperparameters=sorted_json(hyperparameters),
            purpose=given.purpose,
            parent_id=parent_id,
            files=values.to_json(files.backing_files(_paths(given.backing_files))),
            code=values.to_json(code),
        )

    def _write(self, event: RunDeclared, earlier: list[dict[str, Any]]) -> None:
        """Write the declaration before the run is opened, so that no reader sees the run without it."""
        if not any((row["files"], row["code"]) == (event.files, event.code) for row in earlier):
            self._engine.writer.append([event])


def _paths(given: BackingFiles | None) -> list[str]:
    paths = [given] if isinstance(given, str | os.PathLike) else given or ()
    try:
        return [os.path.abspath(os.path.expanduser(path)) for path in paths]
    except TypeError:
        raise InvalidTypeError(f"backing_files must be a path or a list of paths, got {given!r}") from None


def _checked(given: Declaration) -> Declaration:
    if given.purpose not in (None, *PURPOSES):
        raise InvalidValueError(f"purpose must be learn or evaluate, got {given.purpose!r}")
    if not isinstance(given.parent, str | None):
        raise InvalidTypeError(f"parent must be a run's name or id, got {given.parent!r}")
    plain = values.plain({} if given.hyperparameters is None else given.hyperparameters, "hyperparameters")
    if not isinstance(plain, dict):
        raise InvalidTypeError(f"hyperparameters must be a mapping, got {given.hyperparameters!r}")
    if len(values.pack(plain)) > values.MAX_RECORD_BYTES:
        raise InvalidValueError(f"the hyperparameters are {values.TOO_LARGE}")
    return given._replace(hyperparameters=plain, backing_files=_paths(given.backing_files))


def _refuse_change(run: str, event: RunDeclared, earlier: list[dict[str, Any]]) -> None:
    if earlier and (first := earlier[0])["setup"] != event.setup:
        cause = "was recorded without an agent, hyperparameters, purpose or parent"
        if first["setup"] is not None:
            parts = [part for part in ("agent_id", "purpose", "parent_id") if first[part] != getattr(event, part)]
            part = parts[0] if parts else "hyperparameters"
            cause = f"has the {part.removesuffix('_id')} {first[part]}, not {getattr(event, part)}"
        raise InvalidValueError(f"the run {run!r} {cause}; start a new run, with parent={run!r} if it continues this")
