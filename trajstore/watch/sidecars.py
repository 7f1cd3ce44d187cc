"""Which files of a CloudAI results tree describe a trajectory's rows, and where that trajectory is.

This must cover every file that `Folder` notes, or a change to it would wait for the next row.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from trajstore.ingest import sources
from trajstore.ingest.formats.cloudai.folder import HOOKS, Folder, is_node_file
from trajstore.log.clock import may_change_unseen

_JOB_FILE = "slurm-job.toml"


def is_sidecar(name: str) -> bool:
    name = name.removesuffix(".gz")
    return (
        name in ("test-run.toml", _JOB_FILE) or is_node_file(name) or name.endswith(".sh") or sources.is_env_file(name)
    )


def nearest_folders(folder: str) -> Iterator[str]:
    """Where the trajectory may be that a file in this folder describes, the nearest first."""
    for _ in range(4):  # A hook's script is in <iteration>/<step>/pre_test/<test>.
        yield folder
        folder = folder.rpartition(os.sep)[0]


def job_folder(path: str) -> str | None:
    """The folder of the Slurm job that a file describes: a step's, or with one job for all cases the run's root."""
    parent, name = os.path.split(path.removesuffix(".gz"))
    if is_node_file(name):
        return os.path.dirname(parent)
    if name != _JOB_FILE and not name.endswith(".sh"):
        return None
    above, hook = os.path.split(os.path.dirname(parent))
    return above if hook in HOOKS else parent


def run_folder(folder: str) -> str:
    """The highest folder that can hold sidecars of a trajectory in this one."""
    return os.path.dirname(os.path.dirname(folder)) if os.path.basename(folder).isdecimal() else folder


def signature(trajectory: str, now_ns: int) -> int:
    """A hash of the statuses of a trajectory's sidecars. It changes once more when they are old enough to trust."""
    folder = Folder(Path(trajectory).parent, lambda *_: None)
    racy = any(may_change_unseen(status, now_ns) for status in folder.files.values())
    return hash((frozenset(folder.files.items()), frozenset(folder.steps), racy))
