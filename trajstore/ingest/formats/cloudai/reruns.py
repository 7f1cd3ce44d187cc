"""Telling whether a step's folder is that of the job which gave a row.

A rerun in the same folder replaces sidecars and rows one after the other, in either order. So a row is bound to
the job that it was first seen with, and it is disputed, which keeps it out of the cache, while the folder says
something else about it or another result is bound to the same job.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from trajstore import values
from trajstore.events import RowAnnotated
from trajstore.ingest.formats.cloudai.env_files import same_text
from trajstore.ingest.formats.cloudai.folder import Step
from trajstore.ingest.formats.cloudai.slurm import Job
from trajstore.ingest.formats.cloudai.stamps import StampedFile
from trajstore.ingest.resume.stored import Result

Claim = tuple[int, Result, RowAnnotated]  # A row's step, its result and the facts that it was given.
_UNFINISHED = {None, "PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "RESIZING"}
_BATCH = "batch job"  # Among the stamps of a row's files, the id and end time of the batch job that it was a part of.
_NODE = "metadata/"


def job_stamps(facts: RowAnnotated) -> dict[str, bytes]:
    """The stamps of the scripts and the node metadata that the row was seen with, by their paths."""
    return msgspec.msgpack.decode(facts.job_stamps, type=dict[str, bytes]) if facts.job_stamps else {}


def restamped(
    known: RowAnnotated, step: Step, job: Job | None, scripts: Iterable[str] | None, *, anew: bool
) -> bytes | None:
    """The row's stamps once it has taken the step's job, its node and these `scripts`. None keeps the known scripts."""
    stamps, files = job_stamps(known), _files(step)

    def replace_all(kind: set[str], names: Iterable[str]) -> None:
        taken = {name: files[name].stamp_after(None if anew else stamps.get(name)) for name in names}
        for name in kind:
            del stamps[name]
        stamps.update(taken)

    if scripts is not None:
        replace_all({name for name in stamps if name.endswith(".sh")}, scripts)
    if step.node is not None:
        replace_all({name for name in stamps if name.startswith(_NODE)}, files.keys() - step.scripts.keys())
    if job is not None:
        stamps.pop(_BATCH, None)
        stamps |= {_BATCH: repr(job.batch).encode()} if job.batch else {}
    return msgspec.msgpack.encode(stamps, order="sorted") if stamps else None


def _files(step: Step) -> dict[str, StampedFile]:
    files = {name: script.file for name, script in step.scripts.items()}
    if step.node is not None:
        files[_NODE + step.node.file.path.rpartition("/")[2].removesuffix(".gz")] = step.node.file
    return files


def lost_a_script(known: RowAnnotated, step: Step) -> bool:
    """Whether a script that the row was seen with has been deleted, and not replaced by those of another job."""
    stamps = {name: stamp for name, stamp in job_stamps(known).items() if name.endswith(".sh")}
    kept = stamps.keys() & step.scripts.keys()
    return len(kept) < len(stamps) and all(step.scripts[name].file.has_text_of(stamps[name]) for name in kept)


def had_own_job(facts: RowAnnotated) -> bool:
    """Whether the row's state is from a slurm-job.toml in its own folder, and not from a batch job's."""
    return facts.elapsed_s is not None and _BATCH not in job_stamps(facts)


def suspects(rows: list[Claim], own: set[int], overwritten: set[int]) -> set[int]:
    """The chains of the rows that may have another row's facts. `own` are those that this version of the file added."""
    found = _contested(rows) | _left_over(rows, own, overwritten)
    if not found.isdisjoint(own) and not found.isdisjoint(overwritten):
        return found | own  # The folders are behind the file, so any of the version's rows may have an old job.
    if overwritten and any(facts.stamp for _, _, facts in rows):
        # The sampled values may be the old run's too, and only a row's own test-run.toml would show it.
        unchecked = (facts for _, _, facts in rows if facts.env_params and not facts.stamp and facts.copy_of is None)
        return found | (own & {facts.chain for facts in unchecked})
    return found


def _contested(rows: list[Claim]) -> set[int]:
    """The chains of the rows that share a test-run.toml or a job with another result."""
    claims: dict[object, dict[int, Result]] = defaultdict(dict)
    for step, result, facts in rows:
        if facts.stamp is not None:
            claims[step, facts.stamp][facts.chain] = result
        if facts.ended_at is not None:
            claims[step, facts.ended_at, facts.elapsed_s][facts.chain] = result
    return {chain for claim in claims.values() if len(set(claim.values())) > 1 for chain in claim}


def _left_over(rows: list[Claim], own: set[int], overwritten: set[int]) -> set[int]:
    """The chains of the rows that share a script, node metadata or a batch job with a result that the file has lost.

    One batch job serves many steps, so here the steps need not be the same.
    """
    present = {(step, result) for step, result, facts in rows if facts.chain not in overwritten}
    lost: dict[tuple[str, bytes], set[int]] = defaultdict(set)
    for step, result, facts in rows:
        if facts.chain in overwritten and (step, result) not in present:
            for item in job_stamps(facts).items():
                lost[item].add(facts.chain)
    found = set()
    for _, _, facts in rows if lost else ():
        if facts.chain in own and (shared := job_stamps(facts).items() & lost.keys()):
            found |= {facts.chain}.union(*(lost[item] for item in shared))
    return found


def is_replaced(known: RowAnnotated, step: Step, job: Job | None, offered: RowAnnotated) -> bool:
    """Whether the folder has a file of another job than the one known. `offered` is what it would give the row."""
    if step.test_run is not None:
        if known.stamp is not None:
            if not step.test_run.file.continues(known.stamp):
                return True
        elif _differ(known.settings_digest, offered.settings_digest):  # Stored before there were stamps.
            return True
    stamps = job_stamps(known)
    if any(name in stamps and not file.continues(stamps[name]) for name, file in _files(step).items()):
        return True
    if job is not None and known.ended_at is not None and known.job_state not in _UNFINISHED:
        if job.batch is None:
            is_another = had_own_job(known) and job.ended_at != known.ended_at
        elif _BATCH in stamps:
            is_another = stamps[_BATCH] != repr(job.batch).encode()
        else:  # An earlier version gave every step the end time of the whole batch job.
            is_another = job.batch[1] != known.ended_at
        if is_another:
            return True
    return _differ(known.system, offered.system)


def contradicts(known: RowAnnotated, offered: RowAnnotated) -> bool:
    """Whether the two differ in what a cache hit rests on, other than the sampled values."""
    return (
        known.settings_digest != offered.settings_digest
        or _differ(known.job_digest, offered.job_digest)
        or _differ(known.system, offered.system)
        or other_outcome(known, offered.job_state)
    )


def other_outcome(known: RowAnnotated, job_state: str | None) -> bool:
    return known.job_state not in _UNFINISHED and _differ(known.job_state, job_state)


def other_sample(known: RowAnnotated, offered: RowAnnotated, *, typed: bool) -> bool:
    """Whether sure values are now others, or in doubt. Unless they are `typed`, their types may rightly change."""
    if known.env_params is None or not known.env_sure:
        return False
    if known.env_digest == offered.env_digest:
        return not offered.env_sure
    return typed or not same_text(values.from_json(known.env_params), values.from_json(offered.env_params or "{}"))


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
