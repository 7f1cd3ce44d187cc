"""What the sidecars say about all rows of one version of a file, and whether that is enough for a scope."""

from __future__ import annotations

from msgspec.structs import replace

from trajstore import values
from trajstore.events import RowAnnotated, SourceDescribed
from trajstore.ingest.cloudai.join import Join
from trajstore.ingest.text import printable

OVERWRITTEN = "the file was overwritten before its sidecars were read"
_REUSED = "its folder was reused, so the step folders may be those of other rows"
_DISAGREE = "the steps' test-run.toml files disagree on the workload or its fixed arguments"
_INCOMPLETE = "no row has a test-run.toml that gives the workload, the metrics and the node count"


def describe(known: SourceDescribed, join: Join, rows: list[RowAnnotated], *, reused: bool) -> SourceDescribed:
    """`known`, with what the folder adds to it. The scope is the one that all the `rows` agree on."""
    digests = {row.settings_digest for row in rows if row.settings_digest}
    systems = {row.system for row in rows if row.system}
    definitions = [step.definition for step in join.steps.values() if step.definition]
    telling = join.own_definitions
    if known.workload and (join.replaced or (digests and not telling)):
        definitions = []  # They may be a rerun's.
    elif definitions:
        telling = telling or definitions
        names = next((definition.metric_names for definition in telling if definition.metric_names), None)
        known = replace(
            known,
            workload=telling[0].workload,
            metric_names=values.to_json(_distinct(names)) if names else None,
            failure_value=telling[0].failure_value,
        )

    note = None
    if len(digests) > 1:
        note = _DISAGREE
    elif definitions and not digests:
        note = _INCOMPLETE
    if reused and digests:
        note = _REUSED
    digest = None if note else next(iter(digests), None)
    settings = values.to_json(join.settings[digest]) if digest in join.settings else known.settings if digest else None

    env, bad_lines = join.env, known.bad_lines
    if env is not None and join.folder.env_file is not None:
        path = printable(join.folder.env_file)
        bad_lines = values.to_json([{"path": path, **line} for line in env.bad_lines]) if env.bad_lines else None
    env_declared = (env is not None and env.declares_env) or any(item.env_names for item in definitions)
    return replace(
        known,
        env_declared=env_declared or (known.env_declared and (env is None or bool(join.replaced))),
        slurm=known.slurm or join.folder.has_slurm_files or any(item.on_slurm for item in definitions),
        system=next(iter(systems)) if len(systems) == 1 else None,
        settings=settings,
        settings_digest=digest,
        note=note,
        bad_lines=bad_lines,
    )


def _distinct(names: list[str]) -> list[str]:
    return [name if name not in names[:index] else f"{name}#{index + 1}" for index, name in enumerate(names)]
