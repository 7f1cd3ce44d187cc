"""The job that a step would run, known before it is submitted.

CloudAI itself writes the step's test-run.toml and scripts, as in a dry run, from copies of its objects and into a
scratch folder. They are read as ingest reads them, so both arrive at the same key. `env` is CloudAI's `CloudAIGymEnv`.
"""

from __future__ import annotations

import contextlib
import copy
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import jobs, labels, values
from trajstore.errors import TrajstoreError
from trajstore.ingest.formats.cloudai.folder import Folder, Step
from trajstore.ingest.formats.cloudai.job_config import scope_digest
from trajstore.ingest.formats.cloudai.job_settings import CASE_FIELDS, job_settings
from trajstore.ingest.formats.cloudai.scripts import ENV_SCRIPT


class UnknownJobError(TrajstoreError):
    """The settings that a result depends on are not all known, or not the same for every step."""


class KnownJob(NamedTuple):
    key: str
    scope: str
    config: str


class Site(NamedTuple):
    """What decides a job besides the step's own files, as `ingest --config --label` would supply it."""

    system: str
    labels: str
    on_slurm: bool
    job_settings: str | None

    @classmethod
    def of(cls, system: Any, test_run: Any, given_labels: str) -> Site:
        table = system.model_dump(mode="json", exclude_unset=True) | {"scheduler": system.scheduler}
        case = {name: getattr(test_run, name, None) for name in CASE_FIELDS}
        settings = job_settings(table, case, has_hooks=bool(test_run.pre_test or test_run.post_test))
        return cls(system.name, given_labels, system.scheduler == "slurm", settings)

    def job_of(self, step: Step | None, action: Mapping[str, Any]) -> KnownJob:
        """A step's job. This must agree with the views internal.attempts and internal.ingested_trials."""
        job = step.job_config(values.to_json(values.plain(action))) if step else None
        if step is None or step.definition is None or job is None:
            raise UnknownJobError("it has no test-run.toml")
        if job.digest is None or job.scope is None or not self.system:
            raise UnknownJobError("the workload, the metrics, the node count or the system's name is unknown")
        stand_in = "{}" if job.source == "script" else self.job_settings or (None if self.on_slurm else "{}")
        if stand_in is None:
            raise UnknownJobError("CloudAI writes no job script for this workload, and the scenario has hooks")
        digest = scope_digest(job.scope.definition_digest, job.scope.script_digest)
        digest = digest if stand_in == "{}" else jobs.text_hash(digest + stand_in)[:20]
        given = {"cloudai.system": self.system} | ({"cloudai.labels": self.labels} if self.labels else {})
        return KnownJob(
            jobs.job_key(job.digest, self.system, self.labels, stand_in),
            labels.labelled(f"{step.definition.workload}@{self.system}:{digest}", self.labels),
            values.to_json(values.from_json(job.config) | values.from_json(stand_in) | given),
        )

    def keys_without_scripts(self, step: Step, action: Mapping[str, Any]) -> list[str]:
        """The keys that the same job has in results that lost their scripts and were ingested with --config."""
        if not self.on_slurm or self.job_settings is None:
            return []
        remains = [{}, {name: script for name, script in step.scripts.items() if name == ENV_SCRIPT}]
        return [self.job_of(step._replace(scripts=scripts), action).key for scripts in remains]


def sweep_scope(env: Any, site: Site) -> str:
    """The scope that the first step shares with one variation of each parameter, and with the last step."""
    space = env.define_action_space()
    first, last = ({key: candidates[end] for key, candidates in space.items() if candidates} for end in (0, -1))
    scopes, cause = set(), ""
    for number, action in enumerate([first, *(first | {key: last[key]} for key in last), last], 1):
        try:
            sample = env.params.sample(number) if env.params else {}
            step = rehearse(env.runner, env.test_run.apply_params_set(action, env_params=sample))
            scopes.add(site.job_of(step, action).scope)
        except (UnknownJobError, ValueError) as error:  # Not every combination is a valid one.
            cause = str(error)
    if len(scopes) != 1:
        raise UnknownJobError("settings that are not swept differ from step to step" if scopes else cause)
    return scopes.pop()


def rehearse(runner: Any, test_run: Any, keep_definition_in: Path | None = None) -> Step:
    """The files of a test run to which an action has been applied."""

    def unreadable(path: Path, error: Exception) -> None:
        raise error

    try:
        system, test_run = copy.deepcopy(runner.system), copy.deepcopy(test_run)
        with tempfile.TemporaryDirectory(prefix="trajstore-") as scratch, _quiet():
            folder = Path(scratch, Path(scratch).name, test_run.name, str(test_run.current_iteration))
            test_run.output_path = folder / "1"
            test_run.output_path.mkdir(parents=True)
            _generate(runner, system, test_run)
            if keep_definition_in is not None:
                keep_definition_in.mkdir(parents=True, exist_ok=True)
                shutil.copy(test_run.output_path / "test-run.toml", keep_definition_in)
            return Folder(folder, unreadable).read_steps()[1]
    except Exception as error:  # Any workload's code runs here, and it may raise anything.
        raise UnknownJobError(f"CloudAI could not generate its job ({type(error).__name__}: {error})") from error


def _generate(runner: Any, system: Any, test_run: Any) -> None:
    """Call what CloudAI's runners call around a job, each time on a new strategy. Nothing is submitted."""
    try:
        runner.get_cmd_gen_strategy(system, test_run)
    except KeyError:  # Kubernetes jobs are JSON documents, not commands.
        runner.get_json_gen_strategy(system, test_run).store_test_run()
        return
    if system.scheduler == "slurm":
        runner.get_cmd_gen_strategy(system, test_run).store_test_run()
    runner.get_cmd_gen_strategy(system, test_run).gen_exec_command()
    if system.scheduler == "slurm":
        runner.get_cmd_gen_strategy(system, test_run).gen_srun_command()  # This writes env_vars.sh once more.


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence CloudAI's log, which must not mention steps that never ran."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
