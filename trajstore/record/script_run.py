"""A run that many short-lived processes append to at once, such as the tasks of a Slurm array."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from trajstore.engine import Engine
from trajstore.query.cache.policy import CachePolicy
from trajstore.record.components import Components
from trajstore.record.entry import Entry
from trajstore.record.run import Run
from trajstore.record.trajectory import Trajectory
from trajstore.record.trial_values import label


class ScriptRun:
    def __init__(self, engine: Engine, name: str, scope: str, direction: str | None, policy: CachePolicy) -> None:
        components = Components(())
        self._run = Run(engine, label(name, "the run's name"), shared=True)
        self._run.open(label(scope, "scope"), direction, components, None)
        self.trajectory = Trajectory(self._run, components, policy)

    def check_writable(self) -> None:
        self._run.check_writable()

    def append(self, *, settled: bool = True, **trial: Any) -> Entry:
        """Call `Trajectory.append` with this host and Slurm job, and a step number that no other process has used."""
        event = {"settled": settled, "job_id": _slurm_job_id(), "node_info": json.dumps({"host": os.uname().nodename})}
        return self.trajectory.append(_event=event, **trial)


def _slurm_job_id() -> int | None:
    text = os.environ.get("SLURM_JOB_ID", "")
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None
