"""The scope of a sweep that has not run yet, equal to the one that ingest will derive from its results.

Some workloads fill in arguments while their command is generated. So CloudAI itself is asked to write a step's
test-run.toml, from copies of its objects and into a scratch folder, and that file is read as ingest reads it.
`env` is CloudAI's `CloudAIGymEnv` throughout.
"""

from __future__ import annotations

import contextlib
import copy
import logging
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trajstore.errors import TrajstoreError
from trajstore.ingest.cloudai.definition import Definition, settings_digest
from trajstore.ingest.cloudai.toml_files import read_toml


class UnknownScopeError(TrajstoreError):
    """The settings that a result depends on are not all known, or not the same for every step."""


def scope_of(definition: Definition | None, swept: Collection[str], system: str) -> str | None:
    """The Python twin of the column in the view internal.attempts."""
    settings = definition.settings(swept) if definition else None
    if definition is None or settings is None or not system:
        return None
    return f"{definition.workload}@{system}:{settings_digest(settings)}"


def step_scope(env: Any, test_run: Any, swept: Collection[str]) -> str:
    """The scope of a test run to which an action has been applied."""
    try:
        definition = _rehearse(env.runner, test_run)
    except Exception as error:  # Any workload's code runs here, and it may raise anything.
        raise UnknownScopeError(f"CloudAI gave no test-run.toml for it ({type(error).__name__}: {error})") from error
    scope = scope_of(definition, swept, env.runner.system.name)
    if scope is None:
        raise UnknownScopeError("the workload, the metrics, the node count or the system's name is unknown")
    return scope


def sweep_scope(env: Any) -> str:
    """The scope that the first step shares with one variation of each parameter, and with the last step."""
    space = env.define_action_space()
    first, last = ({key: candidates[end] for key, candidates in space.items() if candidates} for end in (0, -1))
    scopes, cause = set(), ""
    for number, action in enumerate([first, *(first | {key: last[key]} for key in last), last], 1):
        try:
            sample = env.params.sample(number) if env.params else {}
            scopes.add(step_scope(env, env.test_run.apply_params_set(action, env_params=sample), action))
        except (UnknownScopeError, ValueError) as error:  # Not every combination is a valid one.
            cause = str(error)
    if len(scopes) != 1:
        raise UnknownScopeError("arguments that are not swept differ from step to step" if scopes else cause)
    return scopes.pop()


def _rehearse(runner: Any, test_run: Any) -> Definition:
    system, test_run = copy.deepcopy(runner.system), copy.deepcopy(test_run)
    with tempfile.TemporaryDirectory(prefix="trajstore-") as scratch, _quiet():
        test_run.output_path = Path(scratch)
        try:
            strategy = runner.get_cmd_gen_strategy(system, test_run)
        except KeyError:  # Kubernetes jobs are JSON documents, not commands.
            strategy = runner.get_json_gen_strategy(system, test_run)
        strategy.store_test_run()
        return Definition.of(read_toml(Path(scratch, "test-run.toml")))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """CloudAI's log must not tell of steps that never ran."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
