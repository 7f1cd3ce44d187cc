"""Telling whether a step's folder is that of the job which gave a row.

A rerun in the same folder replaces sidecars and rows one after the other, in either order. So a row is bound to
the job that it was first seen with, and it is disputed, which keeps it out of the cache, while the folder says
something else about it or another result is bound to the same job.
"""

from __future__ import annotations

from collections import defaultdict

from trajstore import values
from trajstore.events import RowAnnotated
from trajstore.ingest.cloudai.env_files import same_text
from trajstore.ingest.cloudai.folder import Job, Step
from trajstore.ingest.cloudai.rows import Result

Claim = tuple[int, Result, RowAnnotated]  # A row's step, its result and the facts that it was given.
_UNFINISHED = {None, "PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "RESIZING"}


def suspects(rows: list[Claim], own: set[int], overwritten: set[int]) -> set[int]:
    """The chains of the rows that may have another row's facts. `own` are those that this version of the file added."""
    found = _contested(rows)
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


def is_replaced(known: RowAnnotated, step: Step, job: Job | None, offered: RowAnnotated) -> bool:
    """Whether the folder has a file of another job than the one known. `offered` is what it would give the row."""
    if step.test_run is not None:
        if known.stamp is not None:
            if not step.test_run.continues(known.stamp):
                return True
        elif _differ(known.settings_digest, offered.settings_digest):  # Stored before there were stamps.
            return True
    if job is not None and known.ended_at is not None and known.job_state not in _UNFINISHED:
        had_root_job = known.elapsed_s is None and step.job is not None
        if job.ended_at != known.ended_at and not had_root_job:
            return True
    return _differ(known.system, offered.system)


def contradicts(known: RowAnnotated, offered: RowAnnotated) -> bool:
    """Whether the two differ in what a cache hit rests on, other than the sampled values."""
    return (
        known.settings_digest != offered.settings_digest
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
