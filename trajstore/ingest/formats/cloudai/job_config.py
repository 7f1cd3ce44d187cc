"""The job that a step ran, from its test-run.toml and its scripts. Ingest and the launcher both read it here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from trajstore import credentials, jobs, values
from trajstore.ingest.formats.cloudai.definition import Definition
from trajstore.ingest.formats.cloudai.scripts import read_scripts
from trajstore.ingest.formats.cloudai.slurm import count_nodes
from trajstore.jobs import flatten

# The workload has a name of its own in the configuration, and the rest is worked out after the job.
_NOT_IN_JOB = ("test_template_name", "agent_metrics", "agent_reward_function")


class ScopeSettings(NamedTuple):
    """What stays fixed while the swept keys vary: its JSON, and the digests of its two parts."""

    text: str
    definition_digest: str
    script_digest: str


class JobConfig(NamedTuple):
    """`config` is JSON, and `source` is as in `events.RowAnnotated`. `files` are the scripts that it rests on.

    There is no `scope`, and no `digest`, if the workload, the metrics or the node count is unknown.
    """

    config: str
    digest: str | None
    source: str
    nodes: int | None
    files: list[str]
    scope: ScopeSettings | None


def read_job(definition: Definition, files: Mapping[str, str], action: Mapping[Any, Any]) -> JobConfig:
    """`files` has the text of the step's scripts by their paths from its folder."""
    secrets: dict[str, str] = {}
    applied = {key: value for key, value in flatten(dict(action)).items() if value is not None}
    arguments = credentials.mask(definition.arguments, secrets) | credentials.mask(applied, secrets)
    other = credentials.mask(definition.other, secrets)
    scripts = read_scripts(definition, files, secrets)
    arguments, other = credentials.mask([arguments, other], secrets)  # A secret may be repeated within another value.
    specs = [scripts.node_list] if scripts.node_list else definition.node_specs
    nodes = count_nodes(specs) if specs else definition.nodes

    test = {key: value for key, value in other.items() if key not in _NOT_IN_JOB}
    config = credentials.without_well_known(arguments | flatten(test, "cloudai.test."))
    config |= {jobs.NODES: nodes, "cloudai.workload": definition.workload, **scripts.settings}
    if definition.node_specs and (not scripts.node_list or any(":" in spec for spec in definition.node_specs)):
        config["cloudai.nodes"] = definition.node_specs
    config = dict(sorted(config.items(), key=lambda item: (item[0].startswith(jobs.PREFIX), item[0])))

    scope, varying = None, frozenset((*action, *definition.env_names))
    if definition.workload and definition.metric_names and (nodes is not None or jobs.NODES in varying):
        fixed = jobs.fixed_arguments(definition.workload, arguments, varying)
        settings = other | {
            "arguments": fixed,
            "nodes": "swept" if jobs.NODES in varying else definition.nodes,
            "metric_failure": definition.failure_value,
        }
        surroundings = jobs.fixed_surroundings(config, varying)
        shown = {key.removeprefix(jobs.PREFIX): value for key, value in surroundings.items() if key in scripts.settings}
        scope = ScopeSettings(
            values.to_json(settings | {"nodes": surroundings.get(jobs.NODES, "swept"), "job": shown}),
            jobs.digest(settings | {"arguments": credentials.without_well_known(fixed)}),
            jobs.digest(surroundings),
        )
    digest = jobs.digest(config) if scope else None
    source = "script" if scripts.complete else "definition"
    return JobConfig(values.to_json(config), digest, source, nodes, scripts.used, scope)


def scope_digest(definition_digest: str, script_digest: str | None) -> str:
    """Rows that an earlier version stored have no `script_digest`."""
    return definition_digest if script_digest is None else jobs.digest([definition_digest, script_digest])
