"""A cache lookup for the command line, which returns the hit or explains why there is none."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from trajstore import credentials, identity, values
from trajstore.query.cache.job_lookup import NO_JOBS, JobMatches, matching_jobs
from trajstore.query.cache.policy import CachePolicy
from trajstore.query.database import Database, sql_file
from trajstore.query.runs import suggestion

Record = dict[str, Any]


@dataclass
class Lookup:
    """`hits` has the earliest match for the scope, or in each scope if none was given.

    `reasons` explains a miss, or holds caveats about a hit.
    """

    identity: str
    hits: list[Record] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    other_scopes: list[str] = field(default_factory=list)
    nearest: Record | None = None


def lookup(database: Database, action: Record, env_params: Record, scope: str | None, policy: CachePolicy) -> Lookup:
    action_digest = identity.digest(action)
    result = Lookup(identity.combine(action_digest, identity.digest(env_params)))
    key = {"action": action_digest, "identity": result.identity}
    jobs = NO_JOBS
    if scope is not None:
        jobs = matching_jobs(database, scope, result.identity, action, env_params, failures=policy.reuse_failures)
    asked = {**key, "jobs": jobs.keys, "function": jobs.reward_function, "names": jobs.metric_names}
    by_scope: dict[str, list[Record]] = {}
    for row in database.records(sql_file("lookup_hits", __file__), asked, decoded=True):
        if row["status"] == "ok" or policy.reuse_failures:
            same_job = scope is not None and row["job_key"] in jobs.keys
            if same_job and (missing := set(jobs.metric_names or ()) - set(row["metrics"] or ())):
                result.reasons.append(f"{_place(row)} ran this job, but did not measure {', '.join(sorted(missing))}")
            else:
                by_scope.setdefault(scope if same_job and scope else row["scope"], []).append(row)

    notes = dict(database.rows("SELECT scope, max(scope_note) FROM runs GROUP BY scope"))
    for name in sorted(by_scope) if scope is None else [scope] if scope in by_scope else []:
        _choose(result, by_scope[name], policy, jobs)
    if not result.hits:
        others = {name: rows[0] for name, rows in sorted(by_scope.items()) if scope not in (None, name)}
        _explain_miss(database, result, key, {"action": action, "env_params": env_params}, scope, others, notes)
        result.reasons += jobs.near
    elif scope is None and (note := notes.get(result.hits[0]["scope"])):
        result.reasons.append(f"this result is reused in its own run only: {note}")
    result.reasons = list(dict.fromkeys(result.reasons))[:20]
    return result


def _place(row: Record) -> str:
    return f"step {row['step']} of {row['run']}"


def _choose(result: Lookup, rows: list[Record], policy: CachePolicy, jobs: JobMatches) -> None:
    """Add the hit among one scope's trials to `result`, or the reason that the policy accepts none of them.

    A successful trial is preferred to a failed one.
    """
    fresh = [vars(row) for row in policy.fresh([SimpleNamespace(**row) for row in rows])]
    if len(fresh) < policy.min_samples:
        stale = f", and {len(rows) - len(fresh)} too old or of unknown age" if len(fresh) < len(rows) else ""
        counts = f"{policy.min_samples} needed, {len(fresh)} found{stale}"
        result.reasons.insert(0, f"{_place(rows[0])} is this trial, but there are too few samples: {counts}")
        return
    hit = min(fresh, key=lambda row: row["status"] != "ok") | {"samples": len(fresh)}
    del hit["measured_at"]
    result.hits.append(hit)
    result.reasons = []
    if hit["reward"] is None and jobs.reward_function:
        result.reasons.append(
            f"the reward function {jobs.reward_function} gives no reward for this result, but its metrics are valid"
        )


def _explain_miss(
    database: Database,
    result: Lookup,
    key: Record,
    asked: dict[str, Record],
    scope: str | None,
    others: dict[str, Record],
    notes: dict[str, str | None],
) -> None:
    explained = bool(result.reasons)  # A stored trial was found but not accepted.
    if scope is not None and scope not in notes:
        result.reasons.append(f"no run has the scope {scope!r}{suggestion(scope, notes, 'trajstore runs')}")
    elif scope is not None and notes[scope]:
        result.reasons.append(f"the scope is limited to one run: {notes[scope]}")
    unusable = [] if explained else database.rows(sql_file("lookup_unusable", __file__), {**key, "scope": scope})
    result.reasons += [f"step {step} of {run} is this trial, but {why}" for run, step, why in unusable]
    result.other_scopes = list(others)
    for name, row in others.items():
        note = f", which is reused in its own run only: {notes[name]}" if notes.get(name) else ""
        result.reasons.append(f"the scope {name} has it: {_place(row)}{note}")
    if not unusable and not explained:
        result.nearest = _nearest(database, credentials.mask(asked), scope)
    if result.nearest:
        result.reasons.append(
            f"the nearest trial is {_place(result.nearest)}: {'; '.join(result.nearest['differences'])}"
        )


def _nearest(database: Database, asked: dict[str, dict[str, Any]], scope: str | None) -> dict[str, Any] | None:
    fragments = [values.to_json({key: value})[1:-1] for part in asked.values() for key, value in part.items()] or [""]
    loose = [fragment.replace('"', "").lower().removesuffix(".0") for fragment in fragments]
    candidates = []
    parameters = {"scope": scope, "fragments": fragments, "loose_fragments": loose}
    for row in database.records(sql_file("lookup_nearest", __file__), parameters, decoded=True):
        row["env_params"] = row["env_params"] or {}
        differences = [text for name, part in asked.items() for text in _differences(name, part, row[name])]
        if row.pop("has_components"):
            differences.append("it also has identity components, which only the Python API can ask for")
        candidates.append(row | {"differences": differences or ["it holds values that JSON cannot express"]})
    return min(candidates, key=lambda row: len(row["differences"]), default=None)


def _differences(name: str, asked: dict[str, Any], stored: dict[str, Any]) -> list[str]:
    found = []
    for key in asked | stored:
        if key not in stored:
            found.append(f"it has no {name} key {key!r}")
        elif key not in asked:
            found.append(f"it also has {name} {key!r} = {values.to_json(stored[key])}")
        elif values.canonical(asked[key]) != values.canonical(stored[key]):
            typed = type(asked[key]) is not type(stored[key])
            there, here = (
                values.to_json(value) + (f" ({type(value).__name__})" if typed else "")
                for value in (stored[key], asked[key])
            )
            found.append(f"{name} {key!r} is {there}, not {here}")
    return found
