"""A step's test-run.toml.

Everything in the test definition counts unless it is known not to affect the result, so a workload field that
is new to us costs a missed hit and never a false one.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.jobs import flatten
from trajstore.text.literals import parse_literal
from trajstore.text.toml_files import count, get, number, plain

DEFAULT_FAILURE_VALUE = -1.0
_IRRELEVANT = {"name", "description", "agent", "agent_steps", "agent_config", "dse_excluded_args", "env_params"}
_NOT_OTHER = _IRRELEVANT | {"cmd_args", "extra_env_vars"}
_EMPTY: tuple[object, ...] = ([], {})
_INSTALL_KEYS = {"installed_path", "_installed_path", "venv_path"}
_INSTALLABLE_KEYS = {"src", "url", "git_repo"}  # Elsewhere, a key such as venv_path is the user's own argument.
_RUN_FIELDS = {"name", "nnodes", "nodes", "output_path", "iterations", "current_iteration", "step"}
_RUN_FIELDS |= {"test_cmd", "full_cmd", "test_definition"}
_SHIPPED_SCRIPT = re.compile(r"/(cloudai/workloads/[^']+)")


@dataclass(slots=True)
class Definition:
    """Its values may hold credentials. `nodes` is not the real count if there are `node_specs`."""

    workload: str | None
    metric_names: list[str] | None
    failure_value: float
    env_names: list[str]
    nodes: int | None
    node_specs: list[str]
    output_path: str
    command: str
    full_command: str
    arguments: dict[str, Any]  # By the keys that actions use.
    other: dict[str, Any]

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
        other = {key: value for key, value in test.items() if key not in _NOT_OTHER}
        other["test_run"] = {key: _portable(value) for key, value in test_run.items() if key not in _RUN_FIELDS}
        return cls(
            workload=get(test, str, "test_template_name"),
            metric_names=list(map(str, names)) if names else None,
            failure_value=DEFAULT_FAILURE_VALUE if failure is None else failure,
            env_names=list(get(test, dict, "env_params") or {}),
            nodes=count(test_run, "nnodes"),
            node_specs=list(map(str, get(test_run, list, "nodes") or [])),
            output_path=get(test_run, str, "output_path") or "",
            command=get(test_run, str, "test_cmd") or "",
            full_command=get(test_run, str, "full_cmd") or "",
            arguments=arguments,
            other={key: value for key, value in other.items() if value not in _EMPTY},
        )

    @property
    def on_slurm(self) -> bool:
        return self.full_command.startswith("srun ") or "\nsrun " in self.full_command

    @property
    def reward_function(self) -> str | None:
        return get(self.other, str, "agent_reward_function")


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
    return plain(value)
