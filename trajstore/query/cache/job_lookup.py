"""Finding the stored CloudAI jobs that match a requested action, without running CloudAI to generate the job.

The requested job is built from the configuration of a stored trial of the scope, by substituting the action into it. A
stored job matches if it has the same arguments and the same other settings, ignoring the settings that are derived from
the substituted arguments.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from trajstore import credentials, jobs, values
from trajstore.query.database import Database, sql_file

_SHOWN_JOBS = 3
_SHOWN_DIFFERENCES = 6


class JobMatches(NamedTuple):
    """The result of `matching_jobs`.

    `keys` are the keys of the matching jobs. `reward_function` and `metric_names` belong to the requested scope. `near`
    has messages that say how the most similar other jobs differ.
    """

    keys: list[str]
    reward_function: str | None
    metric_names: list[str] | None
    near: list[str]


NO_JOBS = JobMatches([], None, None, [])


def matching_jobs(
    database: Database, scope: str, identity: str, action: dict[str, Any], env_params: dict[str, Any], *, failures: bool
) -> JobMatches:
    models = database.records(sql_file("lookup_model", __file__), {"scope": scope, "identity": identity}, decoded=True)
    model = models[0] if models else None
    if model is None or model["action"].keys() - action.keys() or model["env_params"].keys() - env_params.keys():
        return NO_JOBS  # A request must give every key that the scope sweeps or samples.
    given = credentials.without_well_known(jobs.flatten(action | env_params))
    wanted = {key: value for key, value in (model["config"] | credentials.mask(given)).items() if value is not None}
    changed = set(_differing(model["config"], wanted))
    settings = _comparable(model["config"], wanted, changed)

    fragments: dict[bool, list[str]] = {True: [], False: []}
    for key, value in wanted.items():
        fragments[key.startswith(jobs.PREFIX)].append(values.to_json({key: value})[1:-1])
    asked = {"arguments": fragments[False], "others": fragments[True], "failures": failures}
    keys, near = [] if changed else [model["job_key"]], []
    for job in database.records(sql_file("lookup_jobs", __file__), asked, decoded=True):
        theirs = _comparable(job["config"], job["config"], changed)
        if differing := _differing(settings, theirs):
            near.append((sum(not key.startswith(jobs.PREFIX) for key in differing), job, theirs, differing))
        elif changed:
            keys.append(job["job_key"])
    near.sort(key=lambda item: (item[0], len(item[3])))
    same_arguments = [item for item in near if not item[0]][:_SHOWN_JOBS]
    notes = [_explained(job, settings, theirs, differing) for _, job, theirs, differing in same_arguments or near[:1]]
    return JobMatches(keys, model["reward_function"], model["metric_names"], notes)


def _comparable(config: Mapping[str, Any], arguments: Mapping[str, Any], changed: set[str]) -> jobs.Config:
    """The settings to compare: `arguments`, plus the other settings of `config` that do not derive from `changed`."""
    if not changed:
        return dict(config)
    own = {key: value for key, value in arguments.items() if not key.startswith(jobs.PREFIX)}
    fixed = jobs.fixed_arguments(config.get("cloudai.workload"), own, changed)
    # Some workloads also receive a swept node count as an option, so the job differs from one with a fixed count.
    leak = {"the option --NUM_NODES": True} if jobs.NODES in config.get(jobs.COMMAND, "") else {}
    return jobs.fixed_surroundings(config, changed) | fixed | {key: own[key] for key in changed & own.keys()} | leak


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [key for key in {**one, **other} if values.canonical(one.get(key)) != values.canonical(other.get(key))]


def _explained(job: dict[str, Any], wanted: jobs.Config, theirs: jobs.Config, differing: list[str]) -> str:
    if any(not key.startswith(jobs.PREFIX) for key in differing):
        differing = [key for key in differing if key != jobs.COMMAND]  # The command only repeats the arguments.
    notes = [_difference(key, theirs.get(key), wanted.get(key)) for key in differing[:_SHOWN_DIFFERENCES]]
    notes += [f"and {len(differing) - len(notes)} more"] if len(differing) > len(notes) else []
    return f"step {job['step']} of {job['run']} ran another job: {'; '.join(notes)}"


def _difference(key: str, theirs: Any, wanted: Any) -> str:
    if key != jobs.COMMAND and not key.startswith(jobs.SCRIPT_KEYS):
        there, here = ("unset" if value is None else values.to_json(value) for value in (theirs, wanted))
        return f"{key} is {there}, not {here}"
    words = [" ".join([text] if isinstance(text, str) else text or ()).split() for text in (theirs, wanted)]
    matcher = difflib.SequenceMatcher(None, words[0], words[1], autojunk=False)
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    there = " ".join(word for _, start, end, _, _ in edits for word in words[0][start:end])
    here = " ".join(word for *_, start, end in edits for word in words[1][start:end])
    parts = [f"has `{there:.120}`"] * bool(there) + [f"lacks `{here:.120}`"] * bool(here)
    return f"{key} {' and '.join(parts) or 'has other spacing'}"
