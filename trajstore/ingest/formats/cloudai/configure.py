"""Applying `--config`, `--system` and `--label` to stored runs. What does not fit a run is not applied."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from trajstore import values
from trajstore.events import RunConfigured
from trajstore.ingest.formats.cloudai.config import Case, Config
from trajstore.ingest.resume.stored import Query
from trajstore.ingest.sources import scenario_and_case
from trajstore.log import clock

_FIELDS = ("system", "gpus_per_node", "space", "space_size", "env_declared", "job_settings", "labels")
_RUNS = f"""
    SELECT r.run_id, r.run, r.workload, t.action, c.time_ns,
        r.run_id IN (SELECT run_id FROM internal.files WHERE contains(traits, 'jobs')),
        {", ".join(f"c.{name}" for name in _FIELDS)}
    FROM runs r
    LEFT JOIN (SELECT run_id, arg_max(action, attempt) AS action FROM internal.ingested_trials GROUP BY run_id) t
        USING (run_id)
    LEFT JOIN internal.run_configs c USING (run_id)
    WHERE r.source IS NOT NULL AND r.kind = 'sweep'
    ORDER BY r.run
"""


def configure(
    query: Query, config: Config, run_ids: Collection[str] | None, warn: Callable[[str, str], None]
) -> Iterator[RunConfigured]:
    """Events for the given runs; with None, for every stored run of the configuration's scenarios.

    With None, a run that already has another system keeps it: scenario names are no proof of origin.
    """
    for run_id, run, workload, action, stored_at, is_cloudai, *stored in query(_RUNS, []):
        cases = config.cases.get(scenario_and_case(run) or ("", ""), [])
        if run_id not in run_ids if run_ids is not None else not cases or stored[0] not in (None, config.system):
            continue
        fields: dict[str, object] = {"system": config.system, "gpus_per_node": config.gpus_per_node}
        if config.cases:
            fitting = [case for case in cases if _fits(case, workload, action)]
            if not fitting:
                cause = "its case has another workload or other parameters" if cases else "no scenario has this case"
                if is_cloudai:
                    warn(run, f"--config does not describe this run ({cause}), so it was not applied")
                fields = {"system": config.named_system}
            elif any(case != fitting[0] for case in fitting):
                warn(run, "several files in --config describe this run differently, so its parameter space is unknown")
            else:
                fields |= fitting[0].fields()
        if config.relabel or (config.labels and not stored[-1]):
            fields["labels"] = config.labels if config.labels or stored[-1] else None
        elif config.labels not in ("", stored[-1]):
            warn(run, f"it keeps its labels {stored[-1]}; to replace them, ingest it with --relabel")
        if any(fields.get(name) not in (None, old) for name, old in zip(_FIELDS, stored, strict=True)):
            yield RunConfigured(time_ns=clock.after(stored_at), run_id=run_id, **fields)  # type: ignore[arg-type]


def _fits(case: Case, workload: str | None, action: str | None) -> bool:
    if workload and case.workload and workload != case.workload:
        return False
    return action is None or set(case.space or ()) <= set(values.from_json(action))
