"""The user's CloudAI system, scenario and test files, which hold what the results lack."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import credentials, values
from trajstore.errors import InvalidValueError, TrajstoreError, reason
from trajstore.ingest.formats.cloudai.job_settings import job_settings
from trajstore.ingest.options import Request
from trajstore.jobs import flatten
from trajstore.text.toml_files import count, get, read_toml


class Case(NamedTuple):
    workload: str | None
    space: dict[str, list[Any]] | None
    env_declared: bool
    job_settings: str | None = None

    @property
    def space_size(self) -> float | None:
        return None if self.space is None else float(min(math.prod(map(len, self.space.values())), sys.float_info.max))

    def fields(self) -> dict[str, Any]:
        """As `events.RunConfigured` has them."""
        try:
            space = None if self.space is None else values.to_json(credentials.mask(values.plain(self.space)))
        except TrajstoreError:
            space = None  # Candidates that are TOML dates; the size is still right.
        return {
            "space": space,
            "space_size": self.space_size,
            "env_declared": self.env_declared or None,
            "job_settings": self.job_settings,
        }


@dataclass
class Config:
    named_system: str | None = None  # From --system, which holds for a run whether or not the files describe it.
    system: str | None = None
    labels: str = ""
    relabel: bool = False
    gpus_per_node: int | None = None
    cases: dict[tuple[str, str], list[Case]] = field(default_factory=dict)  # By scenario name and case id.
    warnings: list[tuple[Path, str]] = field(default_factory=list)


def read_request(request: Request) -> Config | None:
    """What `--config`, `--system`, `--label` and `--relabel` say, if any was given."""
    folder, system = request.config, request.system
    if not (folder or system or request.labels or request.relabel):
        return None
    config = read_config(folder, system) if folder else Config(system, system)
    return replace(config, labels=request.labels, relabel=request.relabel)


def read_config(folder: Path, system: str | None) -> Config:
    """Files are told apart by content. `system` chooses among several system files, or overrides the one."""
    paths = sorted(folder.rglob("*.toml")) if folder.is_dir() else []
    if not paths:
        raise TrajstoreError(f"--config {folder}: expected a folder with CloudAI's TOML files, found none")
    config = Config(system, system)
    tables = {}
    for path in paths:
        try:
            tables[path] = read_toml(path)
        except (OSError, InvalidValueError) as error:
            raise TrajstoreError(f"{path}: {reason(error)}") from error

    systems = [table for table in tables.values() if "scheduler" in table and isinstance(table.get("name"), str)]
    names = sorted({table["name"] for table in systems})
    if len(names) > 1:
        if system is None:
            raise TrajstoreError(
                f"--config {folder} describes the systems {', '.join(names)}; choose one with --system"
            )
        systems = [table for table in systems if table["name"] == system]
    if systems:
        config.system = system or systems[0]["name"]
        counts = {count(table, "gpus_per_node") for table in systems}
        config.gpus_per_node = counts.pop() if len(counts) == 1 else None

    tests = [table for table in tables.values() if "test_template_name" in table]
    for path, table in tables.items():
        for entry in get(table, list, "Tests") or []:
            name = get(entry, str, "test_name")
            bases = [test for test in tests if test.get("name") == name] if name else [{}]
            cases = config.cases.setdefault((str(table.get("name")), str(get(entry, str, "id"))), [])
            if not bases:
                config.warnings.append((path, f"no file defines the test {name!r}, so its parameter space is unknown"))
                cases.append(Case(None, None, env_declared=False))
            if isinstance(entry, dict):
                has_hooks = "pre_test" in table or "post_test" in table
                settings = {job_settings(one, entry, has_hooks=has_hooks) for one in systems}
                agreed = settings.pop() if len(settings) == 1 else None
                cases += [_case(_merged(base, entry))._replace(job_settings=agreed) for base in bases]
    return config


def _merged(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = _merged(base[key], value) if both_tables else value
    return result


def _case(test: dict[str, Any]) -> Case:
    sampled = get(test, dict, "env_params") or {}
    excluded = tuple(f"{name}." for name in get(test, list, "dse_excluded_args") or [])
    candidates = {
        key: value
        for key, value in flatten(get(test, dict, "cmd_args") or {}).items()
        if key not in sampled and not f"cmd_args.{key}.".startswith(excluded)
    }
    candidates |= flatten(get(test, dict, "extra_env_vars") or {}, "extra_env_vars.")
    candidates["NUM_NODES"] = test.get("num_nodes")
    space = {key: value for key, value in candidates.items() if isinstance(value, list)}
    return Case(get(test, str, "test_template_name"), space, bool(sampled))
