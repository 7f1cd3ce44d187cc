"""The trajectory of a running CloudAI environment, which looks results up by the job that a step would run.

A step is looked up by the job key that a dry run predicts (see `rehearsal`), and stored under the key of the files that
the real job wrote.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trajstore import identity
from trajstore.events import RunConfigured
from trajstore.ingest import sources
from trajstore.ingest.formats.cloudai.config import Case
from trajstore.integrations.cloudai.outcome import Outcome, read_outcome
from trajstore.integrations.cloudai.rehearsal import Site, UnknownJobError, rehearse, sweep_scope
from trajstore.integrations.cloudai.rows import Row, flat
from trajstore.integrations.cloudai.trajectory import Trajectory
from trajstore.query.cache.policy import CachePolicy
from trajstore.query.cache.stored_trials import JOBS, Trial, key_of_job
from trajstore.record.claims import claimed
from trajstore.record.entry import Entry
from trajstore.store import Store


class Reuse(NamedTuple):
    """The launcher's own options."""

    policy: CachePolicy = CachePolicy()
    labels: str = ""
    claim: bool = True


def say(message: str) -> None:
    print(f"trajstore: {message}", file=sys.stderr, flush=True)


def record_configuration(store: Store, run_id: str, site: Site, system: Any, test_run: Any) -> None:
    """Record the facts that `ingest --config --label` would add to the run."""
    case = Case(None, test_run.param_space, bool(test_run.test.env_params), site.job_settings)
    event = RunConfigured(
        time_ns=time.time_ns(),
        run_id=run_id,
        system=site.system,
        gpus_per_node=getattr(system, "gpus_per_node", None),
        labels=site.labels or None,
        **case.fields(),
    )
    store._engine.writer.append([event])


class LiveTrajectory(Trajectory):
    def __init__(self, env: Any, store: Store, reuse: Reuse) -> None:
        self._env = env
        self._reuse = reuse
        self._site = Site.of(env.runner.system, env.original_test_run, reuse.labels)
        self._claims = contextlib.ExitStack()
        self._hit: Trial | None = None
        self._asked: dict[str, Any] = {}  # The step's fields that follow from its rehearsal.
        self._scope: str | None = None
        try:
            self._scope = sweep_scope(env, self._site)
            note = f"scope {self._scope}"
        except UnknownJobError as error:
            note = f"the scope is this run alone, so results are shared by job key only: {error}"
        super().__init__(iteration_dir=env.iteration_dir, store=store, scope=self._scope)
        # This also shows that the store can be written, before a job is paid for.
        run_id = identity.named_run_id(self._run.name)
        record_configuration(store, run_id, self._site, env.runner.system, env.original_test_run)
        say(f"{self._run.name}: {note}")

    @contextlib.contextmanager
    def taking_step(self) -> Iterator[None]:
        """A job that `find` claims within this block is released at its end, whether or not the job ran."""
        with self._claims:
            yield

    def find(
        self, *, action: Mapping[str, Any], env_params: Mapping[str, Any] | None = None, **more: Any
    ) -> Row | None:
        """A stored result of this step's job, with the reward that this sweep's function gives its metrics."""
        self._hit, self._asked = None, {}
        try:
            step = rehearse(self._env.runner, self._env.test_run)
            job = self._site.job_of(step, action)
            keys = [job.key, *self._site.keys_without_scripts(step, action)]
        except UnknownJobError as error:
            say(f"{self._run.name}: step {self._env.test_run.step} is not looked up in other runs: {error}")
            return super().find(action=action, env_params=env_params) if self._scope is None else None
        self._asked = {"job_key": job.key, "config": job.config, "scope": self._own_scope(job.scope)}
        self._hit = self._claim(keys) if self._reuse.claim and self._reuse.policy.enabled else self._stored(keys)
        if self._hit is None:
            return None
        if self._hit.status != "ok":
            self._leave_definition()
        stored, failure = Entry(self._hit, ()).observation, self._env.rewards.metric_failure
        metrics = {name: stored[name] if self._hit.status == "ok" else failure for name in self._metric_names()}
        reward = self._env.reward_function(list(metrics.values()))
        return flat({"step": self._hit.step, "action": action, "reward": reward, "observation": metrics})

    def _leave_definition(self) -> None:
        """Write the step's test-run.toml, which names the failure value, so that no ingest ranks a reused failure."""
        test_run = self._env.test_run
        try:
            rehearse(self._env.runner, test_run, keep_definition_in=self._folder / str(test_run.step))
        except UnknownJobError as error:
            say(f"{self._run.name}: step {test_run.step} repeats a failure, but its folder will not show that: {error}")

    def _stored(self, keys: Sequence[str]) -> Trial | None:
        names = set(self._metric_names())

        def has_metrics(trial: Trial) -> bool:
            """A success needs the wanted metrics. A failure needs exactly those, as any other may have caused it."""
            measured = Entry(trial, ()).observation
            return isinstance(measured, dict) and (
                names <= set(measured) if trial.status == "ok" else names == set(measured)
            )

        found = (
            self._reuse.policy.find(self._store._engine.follower, JOBS, key_of_job(key), has_metrics) for key in keys
        )
        return next((hit for hit in found if hit is not None), None)

    def _claim(self, keys: Sequence[str]) -> Trial | None:
        runner = self._env.runner
        runner.shutting_down = False  # A failed job leaves it set. Setting it is all that CloudAI does on a signal.

        def find() -> Trial | None:
            if runner.shutting_down:
                raise KeyboardInterrupt
            return self._stored(keys)

        def on_wait(message: str) -> None:
            say(f"{self._run.name}: step {self._env.test_run.step}: {message}")

        return self._claims.enter_context(claimed(self._store._engine, keys[0], find, on_wait))

    def report(self) -> None:
        cached = sum(entry.cached for entry in self._run)
        caveat = ". CloudAI's own report leaves them out; see `trajstore show`" if cached else ""
        say(f"{self._run.name}: {cached} of {len(self)} steps came from the store{caveat}")

    def _facts(self, step: int, action: Mapping[str, Any], row: Row, observation: Any) -> dict[str, Any]:
        hit, self._hit = self._hit, None
        own = {"reward_function": self._env.test_run.test.agent_reward_function}
        if hit is None:
            return super()._facts(step, action, row, observation) | own
        repeat = {"cached": True, "copy_of": hit.trial, "copy_of_run": hit.run_id}
        return {"status": hit.status, "error": hit.error, **repeat, **self._asked, **own}

    def _outcome(self, step: int, action: Mapping[str, Any], observation: Any) -> Outcome:
        runner, failure_value = self._env.runner, self._env.rewards.metric_failure
        outcome = read_outcome(
            self._folder, step, observation, failure_value=failure_value, on_slurm=self._site.on_slurm
        )
        doubt = None
        try:
            job = self._site.job_of(outcome.step, action)
            outcome = outcome._replace(
                job={"job_key": job.key, "config": job.config, "scope": self._own_scope(job.scope)}
            )
            if self._asked.get("job_key", job.key) != job.key:
                say(f"{self._run.name}: step {step} ran another job than its rehearsal showed, and is stored as that")
        except UnknownJobError as error:
            doubt = str(error) if self._scope is not None else None
        if not outcome.settled:
            doubt = "Slurm's records do not show how its job went"
        elif runner.shutting_down and not outcome.error:
            doubt = "CloudAI stopped its job, so the metrics may be partial"
        if doubt is None:
            return outcome
        say(f"{self._run.name}: step {step} is stored but will not be reused: {doubt}")
        return outcome._replace(settled=False)

    def _own_scope(self, scope: str) -> str:
        """The scope to store a step in. The sweep's was inferred from a few steps, so one that differs stays out."""
        return scope if scope == self._scope else f"run:{identity.named_run_id(self._run.name)}"

    def _run_name(self) -> str:
        """A sweep of the same name may have started elsewhere in the same second. This one must not resume it."""
        name = super()._run_name()
        taken = self._store._engine.follower.settings(identity.named_run_id(name))
        return name if taken is None else str(sources.real_path(self.output_path).parent)

    def _metric_names(self) -> Sequence[str]:
        return list(self._env.test_run.test.agent_metrics)
