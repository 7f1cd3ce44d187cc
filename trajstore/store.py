"""The public object."""

from __future__ import annotations

import os
import signal
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from trajstore import host
from trajstore.components.declaration import BackingFiles, Declaration, Declarations
from trajstore.engine import Engine, store_folder
from trajstore.labels import parse as parse_labels
from trajstore.log import copies, signals
from trajstore.objectives import declared_objectives
from trajstore.query.cache.policy import CachePolicy
from trajstore.record import memoize, retraction
from trajstore.record.components import Components
from trajstore.record.curves import Curves
from trajstore.record.episode import Episode
from trajstore.record.roles import Roles, RolesLike
from trajstore.record.run import Run
from trajstore.record.team import Team
from trajstore.record.trajectory import Trajectory
from trajstore.record.trial_values import label

if TYPE_CHECKING:
    import duckdb

    from trajstore.components.registry import Registry
    from trajstore.ingest.summary import IngestSummary
    from trajstore.query.readback.episodes import EpisodeArrays
    from trajstore.query.result import Result
    from trajstore.query.session import Parameters
    from trajstore.record.rollouts.recorder import Rollouts

PathLike = str | os.PathLike[str]
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Store:
    """A store in the folder `path`, else `TRAJSTORE_DIR`, else `./.trajstore`. It is created if need be.

    One object may be used from many threads, from forked children and from signal handlers. A pickled copy opens
    the store at the same path.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self._open(Engine(store_folder(path)))

    def _open(self, engine: Engine) -> None:
        self._engine = engine
        self._runs: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()
        self._declarations = Declarations(self._engine)
        self._curves = Curves(self._engine)
        self._rollouts: dict[str, Rollouts] = {}

    @property
    def path(self) -> Path:
        return self._engine.layout.root

    @property
    def components(self) -> Registry:
        """The registry of agents and their parts: `register` a manifest, `build` an agent."""
        from trajstore.components.registry import Registry

        return Registry(self._engine, self._declarations)

    def trajectory(
        self,
        name: str,
        scope: str | None = None,
        components: Iterable[type] = (),
        *,
        direction: str | None = None,
        cache: bool = True,
        min_samples: int = 1,
        max_age: float | timedelta | None = None,
        reuse_failures: bool = False,
        iteration_dir: PathLike | None = None,
        file_type: str = "csv",
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = None,
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
        objectives: Mapping[str, str] | None = None,
    ) -> Trajectory:
        """Start the run of this name, or resume it.

        Runs with equal `scope` share results, so it must name everything that a result depends on beyond the
        trial's identity. Without one, a new run shares with no other. `direction` is "maximize" (the default) or
        "minimize". `cache`, `min_samples` and `max_age` govern `find` and `claim`. With `reuse_failures` they return
        a failed trial where there is no good one. With `iteration_dir`, trials are also written to trajectory.csv or
        trajectory.jsonl in that folder. `objectives` gives the direction of each metric that is optimised, and
        the first of them is the reward.

        `agent` is a registered component's name or id, or what `components.build` gave. It joins the scope, as do
        `hyperparameters`, `purpose` ("learn" or "evaluate"), the `parent` run and the content of `backing_files`.
        """
        name, scope = label(name, "the run's name"), None if scope is None else label(scope, "scope")
        types, policy = Components(components), CachePolicy.of(cache, min_samples, max_age, reuse_failures)
        goals, direction = (None, direction) if objectives is None else declared_objectives(objectives, direction)
        mirror = None
        if iteration_dir is not None:
            from trajstore.ingest.formats.cloudai.mirror import MirrorFile

            mirror = MirrorFile(Path(iteration_dir), file_type, types)
        declared = Declaration(agent, hyperparameters, purpose, parent, backing_files)
        scope = self._declarations.for_trajectory(name, scope, declared)
        run = self._runs.setdefault(name, Run(self._engine, name))
        run.open(scope, direction, types, mirror, goals)
        return Trajectory(run, types, policy)

    def cached(
        self,
        scope: str,
        *,
        name: str | None = None,
        direction: str | None = None,
        ignore: Collection[str] = (),
        cache: bool = True,
        min_samples: int = 1,
        max_age: float | timedelta | None = None,
        claim: bool = False,
    ) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
        """A decorator that memoises a function by its name, arguments and captured values, except those in `ignore`.

        Each call is a trial of the run `name`, by default `<function>@<scope>`. An exception is recorded as a failed
        trial and raised again. The function's code is not in the key: change `scope` when the code changes.
        With `claim`, a call waits for the result of an equal call that another worker is running.
        """
        label(scope, "scope")
        CachePolicy.of(cache, min_samples, max_age)

        def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
            def open_run() -> Trajectory:
                return self.trajectory(
                    name or f"{function.__name__}@{scope}",
                    scope,
                    [memoize.CachedFunction, memoize.CachedReturn],
                    direction=direction,
                    cache=cache,
                    min_samples=min_samples,
                    max_age=max_age,
                )

            return memoize.memoize(function, open_run, ignore, claim=claim)

        return decorate

    def episode(
        self,
        run: str,
        observation: Any = None,
        *,
        roles: RolesLike | Roles | None = None,
        seed: int | None = None,
        info: Any = None,
        metadata: Mapping[str, Any] | None = None,
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = None,
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
    ) -> Episode:
        """Start an episode of the run of this name, from its first observation.

        `roles` is a roles table, or the path of a JSON file with one. `info` is what came with the observation, and
        `metadata` is anything else to keep with the episode. `agent` and the rest describe the run, as in `trajectory`.
        """
        table = roles if roles is None or isinstance(roles, Roles) else Roles(roles)
        name = label(run, "the run's name")
        if agent is not None or (hyperparameters, purpose, parent, backing_files) != (None, None, None, None):
            self._declarations.for_episode(name, Declaration(agent, hyperparameters, purpose, parent, backing_files))
        return Episode(self._engine, name, observation, roles=table, seed=seed, info=info, metadata=metadata)

    def team(self, run: str, env: Any, roles: RolesLike, *, metadata: Mapping[str, Any] | None = None) -> Team:
        """Let the roles share an environment that has `reset` and `step`. Each reset starts an episode of the run."""
        name, table = label(run, "the run's name"), Roles(roles)
        return Team(env, table, name, partial(self.episode, name, roles=table, metadata=metadata))

    def read_episodes(self, query: str, parameters: Parameters | None = None) -> Iterator[EpisodeArrays]:
        """The episodes whose `episode_id` the query selects, in its order, as exact NumPy arrays."""
        from trajstore.query.readback.episodes import read_episodes

        return read_episodes(self._engine, query, parameters)

    def read_transitions(
        self,
        query: str,
        parameters: Parameters | None = None,
        *,
        batch_size: int = 1024,
        arrow: bool = False,
        shuffle: bool = False,
        seed: int = 0,
        shard: tuple[int, int] | None = None,
    ) -> Iterator[Any]:
        """Batches for training: dicts of NumPy arrays or, with `arrow`, Arrow record batches.

        The query selects `episode_id` for whole episodes, or `episode_id, position` from `steps` for single steps.
        With `shuffle` the order follows from `seed`. `shard=(index, count)` gives one of `count` disjoint parts, such
        as that of a DataLoader's worker.
        """
        from trajstore.query.readback.episodes import read_transitions

        return read_transitions(
            self._engine, query, parameters, batch_size, arrow=arrow, shuffle=shuffle, seed=seed, shard=shard
        )

    def rollouts(self, run: str) -> Rollouts:
        """Start or resume the run of this name, to `add` conversations to it without a server."""
        from trajstore.record.rollouts.recorder import Rollouts

        if (name := label(run, "the run's name")) not in self._rollouts:
            self._rollouts[name] = Rollouts(self._engine, name)
        return self._rollouts[name]

    def save(self, run: str, path: PathLike, step: int | None = None, *, name: str | None = None) -> str:
        """Keep a copy of a file or folder, such as a checkpoint, with the run of this name, and return its hash.

        `name` is the file's own by default. Equal content is stored once.
        """
        from trajstore.record.artifacts import save

        return save(self._engine, label(run, "the run's name"), Path(path), step, name)

    def fetch(self, run: str, name: str, destination: PathLike, step: int | None = None) -> Path:
        """Copy a saved file or folder to `destination`, and return its path. Other content is never overwritten.

        Without `step`, it is that of the highest step, unless the last save had no step.
        """
        from trajstore.record.artifacts import fetch

        return fetch(self._engine, run, name, Path(destination), step)

    def log(self, run: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """Add a point to each of these curves of the run of this name. The values may be NumPy or torch scalars.

        `step` is any whole number from 0, in any order, and several calls may share one. By default it follows the
        run's highest step.
        """
        self._curves.log(run, values, step)

    def tag(self, run: str, /, *, note: str | None = None, **tags: Any) -> None:
        """Tag a run, or all runs of an experiment. None removes a tag, and an empty `note` the note.

        The tag `experiment` moves the runs to the experiment of that name.
        """
        from trajstore.query.runs import select_runs
        from trajstore.record.tags import tag

        tag(self._engine, [found.run_id for found in select_runs(self._engine, [run], exact=True)], tags, note)

    def flush(self) -> None:
        """Put buffered env steps and logged values on disk now, not within a second. Trials are never buffered."""
        self._engine.steps.flush()

    def flush_on_signal(self, *numbers: int) -> None:
        """Flush when one of these signals arrives, by default SIGTERM, as it does when a job is pre-empted.

        The signal then does what it did before: it runs the earlier handler, or ends the process.
        """
        for number in numbers or [signal.SIGTERM]:
            signals.flush_on(number, self.flush)

    def retract(
        self,
        run: str,
        step: int | None = None,
        *,
        trial_id: str | None = None,
        episodes: Iterable[str] | None = None,
        uids: Iterable[str | int] | None = None,
        query: str | None = None,
        reason: str | None = None,
        undo: bool = False,
        cache_only: bool = False,
    ) -> None:
        """Withdraw one trial, chosen episodes or rollouts, or the whole run, in every process; or `undo` that.

        `episodes` are episode ids and `uids` those of rollouts. `query` selects the column `trial_id`, `episode_id` or
        `uid`. With `cache_only` a trial is no longer reused, but stays in reports and comparisons.
        """
        retraction.retract(
            self._engine,
            run,
            step,
            trial_id,
            reason,
            undo=undo,
            cache_only=cache_only,
            episodes=episodes,
            uids=uids,
            query=query,
        )

    def ingest(
        self,
        *paths: PathLike | Iterable[PathLike],
        config: PathLike | None = None,
        system: str | None = None,
        roles: RolesLike | None = None,
        reward: str | None = None,
        step: str | None = None,
        params: Iterable[str] | None = None,
        direction: str | None = None,
        optuna: str | None = None,
        labels: Iterable[str] = (),
        encoding: str | None = None,
    ) -> IngestSummary:
        """Load result files and trees, as `trajstore ingest` does. Loading the same rows again adds nothing.

        `reward`, `step` and `params` name the columns of a flat table. `direction` is "maximize" or "minimize", for
        files that hold none. `optuna` is the URL of an Optuna storage. `labels`, such as "driver=570", join the
        job keys of the runs. `encoding` is for files that are not UTF-8, UTF-16 or Windows-1252.

        Raises `TrajstoreError`, after loading the rest, if a path is missing or a named file gave nothing readable.
        """
        host.check_libraries()
        from trajstore.ingest.job import ingest
        from trajstore.ingest.options import Options, Request

        request = Request(
            [Path(path) for item in paths for path in ([item] if isinstance(item, str | os.PathLike) else item)],
            [optuna] if optuna else [],
            Options.given(reward, step, params, direction),
            encoding,
            config=None if config is None else Path(config),
            system=system,
            labels=parse_labels(labels),
            roles=None if roles is None else Roles(roles),
        )
        summary = ingest(self._engine, request)
        self._declarations.forget()
        summary.raise_if_failed()
        return summary

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Run a query over the views, after catching up with the log. `parameters` fill `?` or `$name`."""
        return self._engine.sql(query, parameters)

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection with the views. Like an open shell, it sees rows as they are published."""
        from trajstore.projection import catalog
        from trajstore.query.session import open_database

        self.flush()
        tables = self._engine.projection.refresh().versions.tables
        connection = open_database()
        connection.execute("SET GLOBAL python_enable_replacements = true")
        catalog.create_all(connection, catalog.live(tables))
        return connection

    def close(self) -> None:
        """Finish this process's log segment. Using the store afterwards opens it again."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A component's name must mean to the copy what it means here, so the registered names go with it."""
        names = dict(self._declarations.own)
        return copies.reduced(self, (self._engine.token, *names.items()), _copy, type(self), self._engine, names)


def _copy(kind: type[Store], engine: Engine, names: dict[str, str | None]) -> Store:
    store = kind.__new__(kind)
    store._open(engine)
    store._declarations.own = names
    return store
