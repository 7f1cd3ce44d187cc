"""What Slurm's side of a job left behind: slurm-job.toml, the nodes' metadata, and lists of node names."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

from trajstore import credentials, values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.cloudai.stamps import StampedFile
from trajstore.ingest.sources import local_time_ns
from trajstore.text.toml_files import count, get, number, plain

_STEP_FOLDER = re.compile(r"/(?=([^/\n=]+/\d+/\d+)(?![\w.-]))")  # <case>/<iteration>/<step>
_RANGES = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]")
_MOST_NODES = 1_000_000
_UNKNOWN = ("", "null", "(null)")


class Job(NamedTuple):
    """How the job of one step went. It is `unproven` if Slurm's records do not show that.

    A step of a `--single-sbatch` run has the id and end time of the whole `batch` job too.
    """

    state: str | None = None
    elapsed_s: float | None = None
    ended_at: int | None = None
    id: int | None = None
    batch: tuple[int | None, int | None] | None = None
    unproven: bool = False


class JobFile(NamedTuple):
    """A slurm-job.toml: the job, and its srun steps by the step folders that their command lines name."""

    job: Job
    sruns: dict[str, list[Job]]
    all_completed: bool

    @classmethod
    def of(cls, table: dict[str, Any]) -> JobFile:
        job = _job(table)
        if not job.state:
            raise InvalidValueError("it gives no job state")
        entries = get(table, list, "job_steps") or []
        lines = [get(entry, str, "submit_line") or "" for entry in entries]
        states = [get(entry, str, "state") or "" for entry in entries]
        all_completed = {job.state, *states} == {"COMPLETED"}
        sruns = defaultdict(list)
        if table.get("is_single_sbatch") is not False:
            for entry, line in zip(entries, lines, strict=True):
                for folder in set(_STEP_FOLDER.findall(line)):
                    sruns[folder].append(_job(entry))
        # A job's state is that of its script's last command. With a post_test hook, that is not the workload.
        hook = next((index for index, line in enumerate(lines) if "/post_test/" in line), 0)
        if hook and job.state == "COMPLETED" and states[hook - 1] in ("FAILED", "OUT_OF_MEMORY", "TIMEOUT"):
            job = job._replace(state=states[hook - 1])
        return cls(job, dict(sruns), all_completed)

    def part(self, folder: str) -> Job:
        """The share of a batch job that ran in `<case>/<iteration>/<step>`.

        The batch script goes on after a failure, so the job's own state is only that of its last srun.
        """
        whole = self.job._replace(elapsed_s=None, batch=(self.job.id, self.job.ended_at))
        sruns = self.sruns.get(folder)
        if not sruns:  # If it names other steps, this one never started, or the file is an earlier run's.
            return whole._replace(unproven=bool(self.sruns) or not self.all_completed)
        states = [srun.state or "" for srun in sruns]
        failed = [state for state in states if state != "COMPLETED"]
        # A workload with a server cancels that when it is done, which looks like a user's cancellation.
        doubtful = "" in states or (0 < len(failed) < len(states) and all(s.startswith("CANCELLED") for s in failed))
        ends = [(srun.ended_at, srun.elapsed_s) for srun in sruns if srun.ended_at and srun.elapsed_s is not None]
        last = max((end for end, _ in ends), default=None)
        elapsed_s = max(((last or end) - end) / 1e9 + seconds for end, seconds in ends) if ends else sruns[0].elapsed_s
        return whole._replace(
            state=failed[0] if failed and not doubtful else "COMPLETED",
            elapsed_s=elapsed_s,
            ended_at=last or whole.ended_at,
            unproven=doubtful,
        )


def _job(table: Any) -> Job:
    ended_at = local_time_ns(str(table.get("end_time")))
    return Job(get(table, str, "state"), number(table, "elapsed_time_sec"), ended_at, count(table, "job_id"))


class Node(NamedTuple):
    """A metadata/node-<host>.toml. `info` is the JSON of all that it knows."""

    file: StampedFile
    gpu: str | None
    system: str | None
    job_id: int | None
    info: str

    @classmethod
    def of(cls, file: StampedFile, table: dict[str, Any]) -> Node:
        table = _known(table)
        job_id = str((get(table, dict, "slurm") or {}).get("job_id"))
        return cls(
            file,
            get(table, str, "system", "gpu_arch_type"),
            get(table, str, "slurm", "cluster_name"),
            int(job_id) if job_id.isdecimal() and len(job_id) < 19 else None,
            values.to_json(credentials.mask(plain(table))),
        )

    def belongs_to(self, job_id: int | None) -> bool:
        return None in (job_id, self.job_id) or job_id == self.job_id


def _known(table: dict[str, Any]) -> dict[str, Any]:
    """CloudAI writes "null" for what it could not find out."""
    return {key: _known(item) if type(item) is dict else item for key, item in table.items() if item not in _UNKNOWN}


def count_nodes(specs: list[str]) -> int | None:
    """How many nodes names, ranges such as `n[1-8]` and `partition:group:N` stand for. None if that is unknown."""
    names: set[str] = set()
    from_groups = 0
    for spec in specs:
        if ":" in spec:
            wanted = spec.rpartition(":")[2]
            if not wanted.isdecimal() or len(wanted) > 9:
                return None  # max_avail
            from_groups += int(wanted)
            continue
        for host in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", spec):
            parts = _RANGES.split(host)
            ranges = [[(ends.split("-") * 2)[:2] for ends in part.split(",")] for part in parts[1::2]]
            size = math.prod(sum(abs(int(last) - int(first)) + 1 for first, last in part) for part in ranges)
            if "[" in "".join(parts[::2]) or len(names) + size > _MOST_NODES:
                return None
            numbers = [
                [str(n).zfill(len(first)) for first, last in part for n in range(int(first), int(last) + 1)]
                for part in ranges
            ]
            for choice in product(*numbers):
                names.add("".join(text + digits for text, digits in zip(parts[::2], (*choice, ""), strict=True)))
    return len(names) + from_groups or None
