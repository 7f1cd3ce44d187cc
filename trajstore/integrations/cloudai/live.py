"""The trajectory of a running CloudAI environment, which knows the sweep's settings.

The scope is settled before the first job, from a few steps. So each hit and each result is checked against it
again, and a step with other settings neither gets a hit nor becomes one.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from trajstore import identity, values
from trajstore.errors import TrajstoreError
from trajstore.events import RunConfigured
from trajstore.ingest import sources
from trajstore.ingest.cloudai.config import Case
from trajstore.integrations.cloudai.outcome import Outcome, read_outcome
from trajstore.integrations.cloudai.rows import Row
from trajstore.integrations.cloudai.scope import UnknownScopeError, scope_of, step_scope, sweep_scope
from trajstore.integrations.cloudai.trajectory import Trajectory
from trajstore.store import Store


def say(message: str) -> None:
    print(f"trajstore: {message}", file=sys.stderr, flush=True)


def record_configuration(store: Store, run_id: str, env: Any) -> None:
    """What `ingest --config` would add to the run."""
    system = env.runner.system
    case = Case(None, env.original_test_run.param_space, env_declared=env.params is not None)
    space = None
    with contextlib.suppress(TrajstoreError):  # Candidates that are TOML dates; the size is still right.
        space = values.to_json(values.plain(case.space))
    event = RunConfigured(
        time_ns=time.time_ns(),
        run_id=run_id,
        system=system.name,
        gpus_per_node=getattr(system, "gpus_per_node", None),
        space=space,
        space_size=case.space_size,
        env_declared=case.env_declared or None,
    )
    store._engine.writer.append([event])


class LiveTrajectory(Trajectory):
    def __init__(self, env: Any, store: Store) -> None:
        self._env = env
        self._scope: str | None = None
        try:
            self._scope = sweep_scope(env)
            note = f"scope {self._scope}"
        except UnknownScopeError as error:
            note = f"the scope is this run alone, so no other run's results are reused: {error}"
        super().__init__(iteration_dir=env.iteration_dir, store=store, scope=self._scope)
        # This also shows that the store can be written, before a job is paid for.
        record_configuration(store, identity.run_id("name", self._run.name), env)
        say(f"{self._run.name}: {note}")

    def find(
        self, *, action: Mapping[str, Any], env_params: Mapping[str, Any] | None = None, **more: Any
    ) -> Row | None:
        hit = super().find(action=action, env_params=env_params, **more)
        if hit is not None and not self._fits(hit, action):
            hit = self._served = None
        return hit

    def report(self) -> None:
        cached = sum(entry.cached for entry in self._run)
        caveat = ". CloudAI's own report leaves them out; see `trajstore show`" if cached else ""
        say(f"{self._run.name}: {cached} of {len(self)} steps came from the store{caveat}")

    def _fits(self, hit: Row, action: Mapping[str, Any]) -> bool:
        if any(f"observation.{name}" not in hit for name in self._metric_names()):
            return False
        try:
            return self._scope is None or step_scope(self._env, self._env.test_run, action) == self._scope
        except UnknownScopeError:
            return False

    def _outcome(self, step: int, action: Mapping[str, Any], observation: Any) -> Outcome:
        runner = self._env.runner
        on_slurm, failure_value = runner.system.scheduler == "slurm", self._env.rewards.metric_failure
        outcome = read_outcome(self._folder, step, observation, failure_value=failure_value, on_slurm=on_slurm)
        if self._scope not in (None, scope_of(outcome.definition, action, runner.system.name)):
            doubt = "its test-run.toml is missing or has other settings than the scope"
        elif not outcome.settled:
            doubt = "Slurm's job state is missing"
        elif runner.shutting_down and not outcome.error:
            doubt = "CloudAI stopped its job, so the metrics may be partial"
        else:
            return outcome
        say(f"{self._run.name}: step {step} is stored but will not be reused: {doubt}")
        return outcome._replace(settled=False)

    def _run_name(self) -> str:
        """A sweep of the same name may have started elsewhere in the same second. This one must not resume it."""
        name = super()._run_name()
        taken, _ = self._store._engine.follower.run(identity.run_id("name", name))
        return name if taken is None else str(sources.real_path(self.output_path).parent)

    def _metric_names(self) -> Sequence[str]:
        return list(self._env.test_run.test.agent_metrics)
