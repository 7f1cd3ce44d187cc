"""A step's test-run.toml, and the settings in it that decide where a result may be reused.

Everything in the test definition counts unless it is known not to affect the result, so a workload field that
is new to us costs a missed hit and never a false one.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.ingest.cloudai.toml_files import count, flatten, get, number
from trajstore.ingest.literals import parse_literal

DEFAULT_FAILURE_VALUE = -1.0
_IRRELEVANT = {"name", "description", "agent", "agent_steps", "agent_config", "dse_excluded_args", "env_params"}
_NOT_OTHER = _IRRELEVANT | {"cmd_args", "extra_env_vars"}
_EMPTY: tuple[object, ...] = ([], {})
_INSTALL_KEYS = {"installed_path", "_installed_path", "venv_path"}
_INSTALLABLE_KEYS = {"src", "url", "git_repo"}  # Elsewhere, a key such as venv_path is the user's own argument.
_NEMO_FACTORS = ("data.global_batch_size", "trainer.max_steps")
_SHIPPED_SCRIPT = re.compile(r"/(cloudai/workloads/[^']+)")


@dataclass(slots=True)
class Definition:
    workload: str | None
    metric_names: list[str] | None
    failure_value: float
    env_names: list[str]
    nodes: int | None
    on_slurm: bool
    arguments: dict[str, Any]  # By the keys that actions use.
    _other: dict[str, Any]

    @classmethod
    def of(cls, test_run: dict[str, Any]) -> Definition:
        test = get(test_run, dict, "test_definition")
        if not test:
            raise InvalidValueError("it has no [test_definition] table")
        test = _portable(test)
        names = get(test, list, "agent_metrics")
        failure = number(test, "agent_config", "rewards", "metric_failure")
        arguments = flatten(get(test, dict, "cmd_args") or {})
        arguments |= flatten(get(test, dict, "extra_env_vars") or {}, "extra_env_vars.")
        return cls(
            workload=get(test, str, "test_template_name"),
            metric_names=list(map(str, names)) if names else None,
            failure_value=DEFAULT_FAILURE_VALUE if failure is None else failure,
            env_names=list(get(test, dict, "env_params") or {}),
            nodes=count(test_run, "nnodes"),
            on_slurm=(get(test_run, str, "full_cmd") or "").startswith("srun "),
            arguments=arguments,
            _other={key: value for key, value in test.items() if key not in _NOT_OTHER and value not in _EMPTY},
        )

    def settings(self, swept: Collection[object]) -> dict[str, Any] | None:
        """What stays fixed when the keys in `swept` vary, or None if part of that is unknown."""
        nodes_swept = "NUM_NODES" in swept
        if not (self.workload and self.metric_names and (self.nodes is not None or nodes_swept)):
            return None
        varying = frozenset((*swept, *self.env_names))
        fixed = {key: self.arguments[key] for key in _fixed_keys(tuple(self.arguments), varying)}
        if self.workload == "NeMoRun" and not varying.isdisjoint(_NEMO_FACTORS):
            factors = [self.arguments.get(key) for key in _NEMO_FACTORS]
            if all(type(factor) is int for factor in factors):
                fixed.pop("data.num_train_samples", None)  # CloudAI overwrites it with their product.
        return {
            **self._other,
            "arguments": fixed,
            "nodes": "swept" if nodes_swept else self.nodes,
            "metric_failure": self.failure_value,
        }


def settings_digest(settings: dict[str, Any]) -> str:
    return identity.digest(settings).hex()[:20]


@lru_cache(64)  # The steps of a sweep have the same keys.
def _fixed_keys(keys: tuple[str, ...], varying: frozenset[object]) -> list[str]:
    return [key for key in keys if not _is_under(key, varying)]


def _is_under(key: str, names: Collection[object]) -> bool:
    while key and key not in names:
        key = key.rpartition(".")[0]
    return bool(key)


def _portable(value: Any) -> Any:
    """A plain value, without what depends on where CloudAI is installed, and with NumPy's reprs read back."""
    kind = type(value)
    if kind is str:
        if value.startswith("np."):
            with contextlib.suppress(InvalidValueError):
                return values.plain(parse_literal(value))
        return value
    if kind is dict:
        if value.keys().isdisjoint(_INSTALLABLE_KEYS):
            return {key: _portable(item) for key, item in value.items()}
        kept = {key: _portable(item) for key, item in value.items() if key not in _INSTALL_KEYS}
        script = _SHIPPED_SCRIPT.search(str(kept.get("src")))
        return kept | {"src": script[1]} if script else kept
    if kind is list:
        return [_portable(item) for item in value]
    if kind is int or kind is float or kind is bool:
        return values.plain(value, "test_definition")
    return value.isoformat()  # A date or a time.
