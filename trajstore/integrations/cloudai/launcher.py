"""Running CloudAI's own command line with each sweep's trajectory replaced. CloudAI's files are not touched."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from trajstore.errors import TrajstoreError
from trajstore.ingest import sources
from trajstore.integrations.cloudai.live import LiveTrajectory, record_configuration, say
from trajstore.store import Store

_PROGRAM = "python -m trajstore.integrations.cloudai"


def main(arguments: Sequence[str]) -> int:
    """CloudAI ends by raising `SystemExit` with its own status."""
    try:
        environment, sweeps = _supported_environment(), _Sweeps()
        original = environment.__init__

        @functools.wraps(original)
        def initialize(env: Any, *args: Any, **kwargs: Any) -> None:
            original(env, *args, **kwargs)
            sweeps.adopt(env)

        environment.__init__ = initialize
        try:
            importlib.import_module("cloudai.cli").main(list(arguments), prog_name=_PROGRAM)
        finally:
            environment.__init__ = original
            sweeps.finish()
    except TrajstoreError as error:
        say(str(error))
        return 1
    return 0


def _supported_environment() -> Any:
    """CloudAI's environment class. It is judged by its interface, as version numbers do not tell the commits apart."""
    if importlib.util.find_spec("cloudai") is None:
        raise TrajstoreError(f"CloudAI is not installed for {sys.executable}; install trajstore where CloudAI is")
    try:
        importlib.import_module("cloudai.cli")
        gym = importlib.import_module("cloudai.configurator.cloudai_gym")
        environment = gym.CloudAIGymEnv
        if list(inspect.signature(gym.Trajectory).parameters) != ["iteration_dir", "dataframe"]:
            raise TypeError("its Trajectory class takes other arguments")
        if list(inspect.signature(gym.Trajectory.find).parameters)[1:] != ["values"]:
            raise TypeError("its Trajectory.find takes other arguments")
        if not hasattr(environment, "iteration_dir"):
            raise TypeError("its environment has no iteration_dir")
    except (ImportError, AttributeError, TypeError) as error:
        raise TrajstoreError(
            f"this version of CloudAI is not supported ({error}). Use one with the Trajectory class of commit "
            "5b5c0f72, or run it as usual and load its results with `trajstore ingest`"
        ) from error
    return environment


class _Sweeps:
    """The store is opened for the first real sweep, so that other commands create none."""

    def __init__(self) -> None:
        self._live: list[LiveTrajectory] = []
        self._batched: list[Any] = []

    @functools.cached_property
    def _store(self) -> Store:
        return Store()

    def adopt(self, env: Any) -> None:
        if env.runner.mode != "run":
            say("this is a dry run, so the store is neither read nor written")
        elif any(kind.__name__ == "SingleSbatchRunner" for kind in type(env.runner).__mro__):
            # Every step has run by now, and the job's state is written only after the rows.
            self._batched.append(env)
        else:
            env.trajectory = LiveTrajectory(env, self._store)
            self._live.append(env.trajectory)

    def finish(self) -> None:
        for trajectory in self._live:
            trajectory.report()
        for env in self._batched:
            path = env.trajectory.output_path
            if path.exists():
                source = sources.identify(sources.real_path(path))
                self._store.ingest(path, system=env.runner.system.name)
                record_configuration(self._store, source.run_id, env)
                say(f"{source.run}: stored. With --single-sbatch every step runs, whatever the store has")
        if self._live or self._batched:
            self._store.close()
