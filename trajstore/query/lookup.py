"""One cache lookup for a person: the hit, or why there is none."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trajstore import identity, values
from trajstore.query.engine import Engine, sql_file
from trajstore.query.runs import all_runs, suggestion


@dataclass
class Lookup:
    """`hits` has the earliest match in the scope, or in each scope if none was given."""

    identity: str
    hits: list[dict[str, Any]]
    reasons: list[str] = field(default_factory=list)
    other_scopes: list[str] = field(default_factory=list)
    nearest: dict[str, Any] | None = None


def lookup(engine: Engine, action: dict[str, Any], env_params: dict[str, Any], scope: str | None) -> Lookup:
    action_digest = identity.digest(action)
    key = {"action": action_digest, "identity": identity.combine(action_digest, identity.digest(env_params))}
    everywhere = engine.records(sql_file("lookup_hits"), key, decoded=True)
    result = Lookup(str(key["identity"]), [hit for hit in everywhere if scope in (None, hit["scope"])])
    if result.hits:
        return result

    scopes = [run.scope for run in all_runs(engine)]
    if scope is not None and scope not in scopes:
        result.reasons.append(f"no run has the scope {scope!r}{suggestion(scope, scopes, 'trajstore runs')}")
    unusable = engine.rows(sql_file("lookup_unusable"), {**key, "scope": scope})
    result.reasons += [f"step {step} of {run} is this trial, but {why}" for run, step, why in unusable]
    result.other_scopes = [hit["scope"] for hit in everywhere]
    result.reasons += [f"the scope {hit['scope']} has it: step {hit['step']} of {hit['run']}" for hit in everywhere]
    if not unusable:
        result.nearest = _nearest(engine, {"action": action, "env_params": env_params}, scope)
    if result.nearest:
        where = f"the nearest trial is step {result.nearest['step']} of {result.nearest['run']}"
        result.reasons.append(f"{where}: {'; '.join(result.nearest['differences'])}")
    return result


def _nearest(engine: Engine, asked: dict[str, dict[str, Any]], scope: str | None) -> dict[str, Any] | None:
    fragments = [values.to_json({key: value})[1:-1] for part in asked.values() for key, value in part.items()] or [""]
    loose = [fragment.replace('"', "").lower().removesuffix(".0") for fragment in fragments]
    candidates = []
    parameters = {"scope": scope, "fragments": fragments, "loose_fragments": loose}
    for row in engine.records(sql_file("lookup_nearest"), parameters, decoded=True):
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
