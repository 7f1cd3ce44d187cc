"""What the user's system and scenario files say about a job. It stands in for a job script that the results lack."""

from __future__ import annotations

from typing import Any

from trajstore import credentials, values
from trajstore.jobs import flatten
from trajstore.text.toml_files import plain

# A field that is not listed here counts, so a new one can cost a hit but cannot cause a false one.
_NOT_IN_JOB = {"name", "install_path", "output_path", "monitor_interval", "partitions", "reports", "data_repository"}
_NOT_IN_JOB |= {"extra_transient_status_errors", "status_retry_pause_seconds"}
CASE_FIELDS = ("time_limit", "exclude_nodes", "extra_srun_args")


def job_settings(system: dict[str, Any], case: dict[str, Any], *, has_hooks: bool) -> str | None:
    """Their JSON. None for a standalone system, which adds nothing to a job, and with hooks, which are elsewhere."""
    if has_hooks or system.get("scheduler") in (None, "standalone"):
        return None
    settings = flatten({key: value for key, value in system.items() if key not in _NOT_IN_JOB}, "cloudai.system.")
    settings |= {f"cloudai.case.{key}": case.get(key) for key in CASE_FIELDS}
    kept = {
        key: plain(value)
        for key, value in sorted(settings.items())
        if value not in (None, []) and not credentials.is_well_known(key)
    }
    return values.to_json(credentials.mask(kept))
