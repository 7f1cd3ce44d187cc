"""Finding the files in which a trial's job left its output."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore.errors import NotFoundError

_OUTPUTS = ("stdout.txt", "stderr.txt")


def output_files(trial: dict[str, Any], name: str) -> list[Path]:
    """`trial` is a row of output_folder.sql, and `name` is what an error calls it."""
    if trial["path"] is None:
        job = "" if trial["job_id"] is None else f"; it ran in Slurm job {trial['job_id']}"
        raise NotFoundError(f"the store knows no output folder of {name}{job}. For a CloudAI run, ingest its folder")
    places = [Path(trial["path"]), *(Path(file).with_name(str(trial["step"])) for file in trial["files"] or ())]
    folder = next(filter(Path.is_dir, places), None)
    if folder is None:
        raise NotFoundError(f"{places[0]} is not there; if the results were moved, ingest them in their new place")
    files = [path for name in _OUTPUTS for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
    if not files:
        raise NotFoundError(f"{folder} has no {' or '.join(_OUTPUTS)}")
    return files
