"""Commands for job scripts: `exec` and `record`."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trajstore.cli.app import LabelOption, StoreOption, app, labels_of, opened
from trajstore.cli.cache_options import (
    ActionOption,
    EnvParamsOption,
    MaxAgeOption,
    MinSamplesOption,
    ReuseFailuresOption,
    json_object,
    json_value,
)
from trajstore.cli.output import tell
from trajstore.errors import StorageError, TrajstoreError, reason
from trajstore.export.text_formats import inert

if TYPE_CHECKING:
    from trajstore.query.cache.policy import CachePolicy
    from trajstore.record.entry import Entry
    from trajstore.record.script_run import ScriptRun

RunOption = Annotated[str, typer.Option("--run", metavar="R", help="The run to append to. A new name starts a run.")]
ScopeOption = Annotated[
    str, typer.Option("--scope", metavar="S", help="A name for all other inputs that affect the result.")
]
DirectionOption = Annotated[
    str | None, typer.Option("--direction", metavar="D", help="maximize (the default for a new run) or minimize.")
]


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="The program and its arguments.")],
    run: RunOption,
    scope: ScopeOption,
    action: ActionOption,
    env_params: EnvParamsOption = "{}",
    label: LabelOption = None,
    max_age: MaxAgeOption = None,
    min_samples: MinSamplesOption = 1,
    reuse_failures: ReuseFailuresOption = False,
    direction: DirectionOption = None,
    store: StoreOption = None,
) -> None:
    """Print a job's stored result, or else run its command and record it.

    Put `--` before the command. If another worker is running the same job, this waits for its result. The result is
    the last line of standard output: a number, or a JSON object with `reward` and metrics. A non-zero exit is a
    failed trial, and the status is passed on. The command is not part of the key: change the scope when it changes.
    """
    from trajstore.cli.child import handling_stop_signals
    from trajstore.query.cache.policy import CachePolicy

    job = _job(action, env_params)
    policy = CachePolicy.of(True, min_samples, max_age, reuse_failures)
    with (
        handling_stop_signals(lambda number, frame: sys.exit(128 + number)),
        _opened_run(context, store, run, scope, label, direction, policy) as shared,
        shared.trajectory.claim(**job, _on_wait=_tell_if_possible) as hit,
    ):
        status = _run(shared, job, command) if hit is None else _repeat(shared, job, hit)
    raise typer.Exit(status)


def _run(shared: ScriptRun, job: dict[str, Any], command: list[str]) -> int:
    from trajstore.cli import job_result
    from trajstore.cli.child import Child, handling_stop_signals

    try:
        shared.check_writable()
    except StorageError as error:
        raise StorageError(f"the command was not run, because its result could not be stored: {error}") from error
    child = Child()
    with handling_stop_signals(child.pass_on):
        try:
            child.run(command)
        except OSError as error:
            outcome = job_result.not_started(command[0], error)
        else:
            outcome = job_result.outcome_of(child)
        messages, status = [outcome.message], outcome.exit_status
        try:
            shared.append(**job, **outcome.trial, cached=False)
        except TrajstoreError as error:
            messages.append(f"error: the trial may not have been stored: {error}")
            if "reward" in outcome.trial:
                messages.append(f"Keep its result, for `trajstore record`: {child.last_line.decode()}")
            status = status or 1
    if child.write_error is not None and not isinstance(child.write_error, BrokenPipeError):
        messages.append(f"error: cannot pass on the command's output: {reason(child.write_error)}")
        status = status or 1
    for message in filter(None, messages):
        _tell_if_possible(message)
    return status


def _repeat(shared: ScriptRun, job: dict[str, Any], hit: Entry) -> int:
    from trajstore.cli import job_result

    try:
        shared.append(
            **job, status=hit.status, reward=hit.reward, observation=hit.observation, error=hit.error, cached=True
        )
    except TrajstoreError as error:
        _tell_if_possible(f"warning: the repeat was not recorded: {error}")
    if hit.status == "ok":
        _tell_if_possible(f"reusing step {hit.step} of {hit.run}")
        print(job_result.line_of(hit))
    else:
        _tell_if_possible(f"error: reusing the failure of step {hit.step} of {hit.run}: {hit.error or 'it failed'}")
    return job_result.exit_status_of(hit)


@app.command()
def record(
    context: typer.Context,
    run: RunOption,
    scope: ScopeOption,
    action: ActionOption,
    env_params: EnvParamsOption = "{}",
    reward: Annotated[float | None, typer.Option(metavar="X", help="The trial's reward.")] = None,
    observation: Annotated[
        str | None, typer.Option(metavar="JSON", help="What was measured. An object gives named metrics.")
    ] = None,
    status: Annotated[str, typer.Option(metavar="S", help="ok, failed, rejected or pruned.")] = "ok",
    error: Annotated[str | None, typer.Option(metavar="TEXT", help="Why the trial failed.")] = None,
    label: LabelOption = None,
    direction: DirectionOption = None,
    store: StoreOption = None,
) -> None:
    """Record one trial from a script. A trial that is ok needs a reward or an observation."""
    from trajstore.query.cache.policy import CachePolicy
    from trajstore.record.trial_values import STATUSES

    job = _job(action, env_params)
    measured = None if observation is None else json_value(observation, "--observation")
    if status not in STATUSES:
        raise typer.BadParameter(f"expected one of {', '.join(STATUSES)}", param_hint="--status")
    if status == "ok" and reward is None and measured is None:
        raise typer.BadParameter("give --reward or --observation, or a --status other than ok")
    if status == "ok" and error:
        raise typer.BadParameter("a trial that is ok would be reused; add --status failed", param_hint="--error")
    with _opened_run(context, store, run, scope, label, direction, CachePolicy()) as shared:
        entry = shared.append(**job, status=status, reward=reward, observation=measured, error=error or None)
    print(inert(f"recorded step {entry.step} of {entry.run}"))


def _job(action: str, env_params: str) -> dict[str, Any]:
    return {"action": json_object(action, "--action"), "env_params": json_object(env_params, "--env-params")}


@contextlib.contextmanager
def _opened_run(
    context: typer.Context,
    store: Path | None,
    name: str,
    scope: str,
    labels: list[str] | None,
    direction: str | None,
    policy: CachePolicy,
) -> Iterator[ScriptRun]:
    from trajstore.labels import labelled
    from trajstore.objectives import DIRECTIONS
    from trajstore.record.script_run import ScriptRun

    for option, text in (("--run", name), ("--scope", scope)):
        if not text.strip():  # Typically an unset shell variable.
            raise typer.BadParameter("it must not be empty", param_hint=option)
    if direction not in (None, *DIRECTIONS):
        raise typer.BadParameter("expected maximize or minimize", param_hint="--direction")
    scope = labelled(scope, labels_of(labels))
    with warnings.catch_warnings(), opened(context, store, create=True, warn=False) as engine:
        warnings.simplefilter("default", UserWarning)  # Otherwise PYTHONWARNINGS=error could lose a result.
        warnings.showwarning = lambda message, *_, **__: _tell_if_possible(f"warning: {message}")
        yield ScriptRun(engine, name, scope, direction, policy)


def _tell_if_possible(message: str) -> None:
    """Print a message and ignore errors, so that a closed or full standard error cannot lose a result."""
    with contextlib.suppress(OSError):
        tell(message)
