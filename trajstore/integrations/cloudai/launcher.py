"""Running CloudAI's own command line with each sweep's trajectory replaced. CloudAI's files are not touched."""

from __future__ import annotations

import argparse
import functools
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trajstore import labels
from trajstore.errors import TrajstoreError
from trajstore.ingest import sources
from trajstore.integrations.cloudai import versions
from trajstore.integrations.cloudai.live import LiveTrajectory, Reuse, record_configuration, say
from trajstore.integrations.cloudai.rehearsal import Site
from trajstore.query.cache.policy import CachePolicy, parse_duration
from trajstore.store import Store

_PROGRAM = "python -m trajstore.integrations.cloudai"


def main(arguments: Sequence[str]) -> int:
    """CloudAI ends by raising `SystemExit` with its own status."""
    try:
        parser = _parser()
        own, others = parser.parse_known_args(arguments)
        max_age = None if own.max_age is None else parse_duration(own.max_age)
        policy = CachePolicy.of(True, own.min_samples, max_age)._replace(reuse_failures=own.reuse_failures)
        gym = versions.gym_module()
        sweeps = _Sweeps(gym, own.store, Reuse(policy, labels.parse(own.label), own.claim))
        if "--help" in others or "-h" in others:
            print(parser.format_help())
        original = gym.CloudAIGymEnv.__init__

        @functools.wraps(original)
        def initialize(env: Any, *args: Any, **kwargs: Any) -> None:
            original(env, *args, **kwargs)
            sweeps.adopt(env)

        gym.CloudAIGymEnv.__init__ = initialize
        try:
            importlib.import_module("cloudai.cli").main(others, prog_name=_PROGRAM)
        finally:
            gym.CloudAIGymEnv.__init__ = original
            sweeps.finish()
    except TrajstoreError as error:
        say(str(error))
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        _PROGRAM,
        usage="%(prog)s [OPTIONS] CLOUDAI_ARGUMENTS...",
        description="Run CloudAI through the store. These options may stand anywhere; all others are CloudAI's.",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--store", metavar="DIR", help="The store. Default: $TRAJSTORE_DIR, else ./.trajstore.")
    add("--label", action="append", default=[], metavar="KEY=VALUE", help="A label that joins the job key. Repeatable.")
    add("--max-age", metavar="DURATION", help="Reuse no result older than this: seconds, or 30m, 12h, 7d.")
    add("--min-samples", type=int, default=1, metavar="N", help="Run a job until the store has N results of it.")
    add("--reuse-failures", action="store_true", help="Do not run a job again that has failed before.")
    add(
        "--claim",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Wait for a job that another sweep is running, and take its result. This is the default.",
    )
    return parser


class _Sweeps:
    """The store is opened for the first real sweep, so that other commands create none."""

    def __init__(self, gym: Any, store: str | None, reuse: Reuse) -> None:
        self._gym = gym
        self._store_path = store
        self._reuse = reuse
        self._live: list[LiveTrajectory] = []
        self._batched: dict[Path, Any] = {}  # By file, as released CloudAI makes an environment for each step.

    @functools.cached_property
    def _store(self) -> Store:
        return Store(self._store_path)

    def adopt(self, env: Any) -> None:
        if env.runner.mode != "run":
            say("this is a dry run, so the store is neither read nor written")
        elif any(kind.__name__ == "SingleSbatchRunner" for kind in type(env.runner).__mro__):
            # Every step has run by now, and the job's state is written only after the rows.
            self._batched[env.iteration_dir / "trajectory.csv"] = env
        else:
            self._live.append(LiveTrajectory(env, self._store, self._reuse))
            versions.install(self._gym, env, self._live[-1])

    def finish(self) -> None:
        for trajectory in self._live:
            trajectory.report()
        for path, env in self._batched.items():
            if path.exists():
                source, system = sources.identify(sources.real_path(path)), env.runner.system
                case = next(case for case in env.runner.test_scenario.test_runs if case.name == env.test_run.name)
                # Record this before the rows, so that they never appear without their labels.
                record_configuration(
                    self._store, source.run_id, Site.of(system, case, self._reuse.labels), system, case
                )
                self._store.ingest(path)
                say(f"{source.run}: stored. With --single-sbatch every step runs, whatever the store has")
        if self._live or self._batched:
            self._store.close()
