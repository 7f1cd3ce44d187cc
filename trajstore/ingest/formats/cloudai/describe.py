"""What the sidecars say about all rows of one version of a file, and whether that is enough for a scope."""

from __future__ import annotations

from msgspec.structs import replace

from trajstore import credentials, values
from trajstore.events import RowAnnotated, SourceDescribed
from trajstore.ingest.formats.cloudai.job_config import scope_digest
from trajstore.ingest.formats.cloudai.join import Join
from trajstore.text.lines import printable

OVERWRITTEN = "the file was overwritten before its sidecars were read"
_REUSED = "its folder was reused, so the step folders may be those of other rows"
_DISAGREE = "the steps' test-run.toml files disagree on the workload or its fixed arguments"
_SCRIPTS_DIFFER = "the steps' job scripts differ in more than the swept values, so results are shared by job key alone"
_SCRIPTS_DISAGREE = "the steps' job scripts disagree, and some were written after the rows"
_INCOMPLETE = "no row has a test-run.toml that gives the workload, the metrics and the node count"


def describe(
    known: SourceDescribed, join: Join, rows: list[RowAnnotated], *, reused: bool, rewritten: bool
) -> SourceDescribed:
    """`known`, with what the folder adds to it. The scope is the one that all the `rows` agree on.

    The folder was `rewritten` if a row's test-run.toml is newer than the file of rows.
    """
    # The scope comes from the rows that have a job script. If none has, it comes from those with a test-run.toml,
    # or else from the rows that an earlier trajstore annotated.
    sources = {row.job_source for row in rows if row.settings_digest}
    source = next((name for name in ("script", "definition") if name in sources), None)
    digests = {row.settings_digest for row in rows if row.settings_digest and (row.job_source or not source)}
    script_digests = {row.script_digest for row in rows if row.settings_digest and row.job_source == source}
    systems = {row.system for row in rows if row.system}
    definitions = [step.definition for step in join.steps.values() if step.definition]
    own = join.own_definitions
    if known.workload and (join.replaced or (digests and not own)):
        definitions = []  # They may be a rerun's.
    elif definitions:
        own = own or definitions
        names = next((definition.metric_names for definition in own if definition.metric_names), None)
        known = replace(
            known,
            workload=own[0].workload,
            metric_names=values.to_json(_distinct(names)) if names else None,
            failure_value=own[0].failure_value,
            reward_function=own[0].reward_function,
        )

    note = None
    if len(digests) > 1:
        note = _DISAGREE
    elif len(script_digests) > 1:
        note = _SCRIPTS_DISAGREE if rewritten else _SCRIPTS_DIFFER
    elif definitions and not digests:
        note = _INCOMPLETE
    if reused and digests:
        note = _REUSED
    digest = settings = None
    if digests and not note:
        parts = digests.pop(), script_digests.pop()
        digest, settings = scope_digest(*parts), join.settings.get(parts, known.settings)

    env, bad_lines = join.env, known.bad_lines
    if env is not None and join.folder.env_file is not None:
        path = printable(join.folder.env_file)
        lines = [{"path": path, **credentials.mask(line)} for line in env.bad_lines]
        bad_lines = values.to_json(lines) if lines else None
    env_declared = (env is not None and env.declares_env) or any(item.env_names for item in definitions)
    return replace(
        known,
        env_declared=env_declared or (known.env_declared and (env is None or bool(join.replaced))),
        slurm=known.slurm or join.folder.has_slurm_files or any(item.on_slurm for item in definitions),
        system=next(iter(systems)) if len(systems) == 1 else None,
        settings=settings,
        settings_digest=digest,
        job_source=source if note in (None, _SCRIPTS_DIFFER) else None,
        note=note,
        bad_lines=bad_lines,
    )


def _distinct(names: list[str]) -> list[str]:
    return [name if name not in names[:index] else f"{name}#{index + 1}" for index, name in enumerate(names)]
