"""How a step that has just ended went, by the rules that ingest applies to the same files."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import reason
from trajstore.ingest.formats.cloudai.folder import Folder, Step
from trajstore.ingest.formats.cloudai.slurm import Job
from trajstore.text.lines import printable


class Outcome(NamedTuple):
    """`error` says why the step failed, if it did. One that is not `settled` is kept but never a hit.

    `job` has the trial's job key, configuration and scope, where those are known.
    """

    error: str | None
    settled: bool
    step: Step | None
    slurm: Job
    job: Mapping[str, str] = {}

    def fields(self, action: Mapping[str, Any]) -> dict[str, Any]:
        """The outcome as fields of `events.TrialRecorded`."""
        fields = {
            "status": "failed" if self.error else "ok",
            "error": self.error,
            "settled": self.settled,
            "job_state": self.slurm.state,
            "job_id": self.slurm.id,
            "elapsed_s": self.slurm.elapsed_s,
        }
        if self.step is not None:
            config, node = self.step.job_config(values.to_json(values.plain(action))), self.step.node
            fields |= {"path": printable(Path(os.path.realpath(self.step.path))), "nodes": config and config.nodes}
            fields |= {"gpu": node.gpu, "node_info": node.info} if node else {}
        return {**fields, **self.job}


def read_outcome(
    iteration_dir: Path, step: int, observation: Any, *, failure_value: float | None = None, on_slurm: bool = False
) -> Outcome:
    """Read a step's outcome from its folder. The keyword arguments supply facts whose files may be missing."""

    def unreadable(path: Path, error: Exception) -> None:
        if iteration_dir / str(step) in path.parents:
            warnings.warn(f"{path}: {reason(error)}", stacklevel=1)

    steps: dict[int, Step] = {}
    job = None
    with contextlib.suppress(FileNotFoundError):
        folder = Folder(iteration_dir, unreadable, only=None if failure_value is None else step)
        steps, on_slurm = folder.read_steps(), on_slurm or folder.has_slurm_files
        job = steps[step].job if step in steps else folder.batch_part(step)
    own = steps.get(step)
    definitions = [item.definition for item in (own, *steps.values()) if item and item.definition]
    on_slurm = on_slurm or any(definition.on_slurm for definition in definitions)
    if failure_value is None and definitions:
        failure_value = definitions[0].failure_value

    job = job or Job(unproven=on_slurm)
    error = _failed_metric(observation, failure_value)
    if job.state not in (None, "COMPLETED"):
        error = f"the Slurm job ended as {job.state}"
    return Outcome(error, not job.unproven, own, job)


def _failed_metric(observation: Any, failure_value: float | None) -> str | None:
    """An error message if a metric has CloudAI's failure value. `observation` holds plain values."""
    if not isinstance(observation, Mapping):
        observation = dict(enumerate(observation if isinstance(observation, list) else [observation], 1))
    for name, value in observation.items():
        is_number = type(value) in (int, float)
        if is_number and (value == failure_value or repr(value) == repr(failure_value)):  # The repr is for NaN.
            return f"the metric {name} has the failure value {failure_value}"
    return None
