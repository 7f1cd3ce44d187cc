"""How a step that has just ended went, by the rules that ingest applies to the same files."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trajstore.errors import reason
from trajstore.ingest.cloudai.definition import Definition
from trajstore.ingest.cloudai.folder import Folder, Job, Node, Step


class Outcome(NamedTuple):
    """`error` says why the step failed, if it did. One that is not `settled` is kept but never a hit."""

    error: str | None = None
    settled: bool = True
    job: Job = Job()
    gpu: str | None = None
    definition: Definition | None = None


def read_outcome(
    iteration_dir: Path, step: int, observation: Any, *, failure_value: float | None = None, on_slurm: bool = False
) -> Outcome:
    """The keywords give what the caller knows even if the files are missing."""

    def unreadable(path: Path, error: Exception) -> None:
        if iteration_dir / str(step) in path.parents:
            warnings.warn(f"{path}: {reason(error)}", stacklevel=1)

    steps: dict[int, Step] = {}
    own = root = Step(None, None, None)
    try:
        folder = Folder(iteration_dir, unreadable)
    except FileNotFoundError:
        pass
    else:
        steps, root, on_slurm = folder.read_steps(), folder.read_root(), on_slurm or folder.has_slurm_files
    own = steps.get(step, own)
    definitions = [item.definition for item in steps.values() if item.definition]
    on_slurm = on_slurm or any(definition.on_slurm for definition in definitions)
    if failure_value is None and definitions:
        failure_value = (own.definition or definitions[0]).failure_value

    # With --single-sbatch the job is the whole run's, so its elapsed time is not the step's.
    job = own.job or (root.job or Job())._replace(elapsed_s=None)
    error = _failed_metric(observation, failure_value)
    if job.state not in (None, "COMPLETED"):
        error = f"the Slurm job ended as {job.state}"
    gpu = (own.node or root.node or Node()).gpu
    return Outcome(error, job.state is not None or not on_slurm, job, gpu, own.definition)


def _failed_metric(observation: Any, failure_value: float | None) -> str | None:
    """`observation` holds plain values."""
    if not isinstance(observation, Mapping):
        observation = dict(enumerate(observation if isinstance(observation, list) else [observation], 1))
    for name, value in observation.items():
        is_number = type(value) in (int, float)
        if is_number and (value == failure_value or repr(value) == repr(failure_value)):  # The repr is for NaN.
            return f"the metric {name} has the failure value {failure_value}"
    return None
