"""`trajstore ingest`."""

from __future__ import annotations

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from trajstore.cli.app import LabelOption, StoreOption, app, labels_of, opened, store_path
from trajstore.cli.output import tell
from trajstore.cli.progress import bar
from trajstore.export.text_formats import inert
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.ingest.options import Request
    from trajstore.ingest.summary import IngestSummary
    from trajstore.ingest.workers import Workers

ConfigOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder with the CloudAI system, scenario and test TOML files.")
]
RolesOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A roles table, to work out credit from step logs' raw rewards.")
]
RewardOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The reward's column in a table, or Ray's or SB3's metric.")
]
StepOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The step's column. Default: the row's position.")
]
ParamOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="A parameter's column, or a glob. Repeatable. Default: all other columns."),
]
DirectionOption = Annotated[
    Literal["maximize", "minimize"] | None, typer.Option(help="Which rewards are best, for files that do not say.")
]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The encoding of files that are not UTF-8, UTF-16 or Windows-1252.")
]
SystemOption = Annotated[str | None, typer.Option(metavar="NAME", help="The name of the system that the runs ran on.")]


@app.command()
def ingest(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Result files and folders; - is standard input.", readable=False),
    ] = None,
    config: ConfigOption = None,
    system: SystemOption = None,
    label: LabelOption = None,
    relabel: Annotated[
        bool, typer.Option("--relabel", help="Replace the labels that the runs have, instead of keeping them.")
    ] = False,
    roles: RolesOption = None,
    reward: RewardOption = None,
    step: StepOption = None,
    param: ParamOption = None,
    direction: DirectionOption = None,
    encoding: EncodingOption = None,
    optuna: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="An Optuna storage, read through Optuna. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be read, and as what; write nothing.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if any line or file could not be read.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Spread the files over N local processes. Default: up to 3, for large inputs."
        ),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Load only part I of N, as one task of a Slurm array.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the files over an existing Ray cluster.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Load result files and trees. Loading the same rows again adds nothing.

    With --config and no PATH, describe the stored runs of those scenarios. With --roles and no PATH, score all stored
    step logs by that table.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # PyArrow loads NumPy, which starts a busy thread per core.
    from trajstore.ingest import job
    from trajstore.ingest.discovery import STANDARD_INPUT, with_standard_input
    from trajstore.ingest.options import Options, Request
    from trajstore.record.roles import Roles

    if not paths and not optuna and config is None and roles is None:
        raise typer.BadParameter("give at least one file or folder", param_hint="PATH")
    if any(re.match(r"[a-z][\w+]+:/", str(path)) and not os.path.lexists(path) for path in paths or []):
        # The message leaves the URL out, as it may hold a password.
        raise typer.BadParameter(
            "a URL is no file or folder; for an Optuna storage, give --optuna URL", param_hint="PATH"
        )
    if jobs not in (None, 1) and ray is not None:
        raise typer.BadParameter("give --jobs or --ray, not both")
    request = Request(
        paths or [],
        optuna or [],
        Options.given(reward, step, param, direction),
        encoding,
        config,
        system,
        labels_of(label),
        relabel,
        roles=None if roles is None else Roles(roles),
        shard=None if shard is None else _parse_shard(shard),
    )
    if STANDARD_INPUT in request.paths:
        if ray is not None or sys.stdin is None:
            raise typer.BadParameter("- needs standard input, and cannot be combined with --ray", param_hint="PATH")
        request.paths = context.with_resource(with_standard_input(request.paths, sys.stdin.buffer))
    if dry_run:
        return _dry_run(store_path(context, store), request, strict)
    started = time.monotonic()
    with _workers(jobs, ray) as workers, opened(context, store, create=True) as engine, _progress_bar() as progress:
        engine.projection.be_patient()  # Other shards may be publishing.
        summary = job.ingest(engine, request, workers, progress)
    given = store or context.obj
    _print_summary(summary, time.monotonic() - started, f" --store {shlex.quote(str(given))}" if given else "")
    _exit_if_failed(summary, strict)


def _dry_run(store: Path, request: Request, strict: bool) -> None:
    from trajstore.ingest.job import dry_run
    from trajstore.ingest.summary import IngestSummary

    summary = IngestSummary()
    root = Path(os.path.realpath(store))
    for entry in dry_run(root, request, summary):
        facts = [] if entry.rows is None else [f"run {entry.run}", plural(entry.rows, "row")]
        facts += [plural(entry.bad_lines, "rejected line")] if entry.bad_lines else []
        print(inert(f"{entry.path}: {', '.join([entry.format, *facts])}"))
    _print_notices(summary)
    tell(f"{plural(summary.files, 'file')}; nothing was written")
    _exit_if_failed(summary, strict)


def _exit_if_failed(summary: IngestSummary, strict: bool) -> None:
    if summary.failed or (strict and (summary.bad_lines or summary.problems or summary._plug_in_failures)):
        raise typer.Exit(1)


def _parse_shard(text: str) -> tuple[int, int]:
    """Part N is part 0, so that arrays numbered 0 to N-1 and 1 to N both cover everything."""
    match = re.fullmatch(r"([0-9]{1,9})/([1-9][0-9]{0,8})", text)
    if match is None or int(match[1]) > int(match[2]):
        raise typer.BadParameter(f"expected I/N with I from 0 to N, such as 3/16; got {text!r}", param_hint="--shard")
    return int(match[1]), int(match[2])


def _workers(jobs: int | None, ray: str | None) -> AbstractContextManager[Workers]:
    from trajstore.ingest.workers import Workers
    from trajstore.integrations.ray_workers import ray_workers

    return nullcontext(Workers(jobs)) if ray is None else ray_workers(ray)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with bar("Ingesting") as shown:
        yield lambda done, total: shown.update(shown.task_ids[0], completed=done, total=total)


def _print_notices(summary: IngestSummary) -> None:
    from trajstore.ingest.summary import grouped

    for notice in [*grouped(summary.warnings), *map(str, summary.first_bad_lines)]:
        tell(f"warning: {notice}")
    if summary.bad_lines > len(summary.first_bad_lines):
        tell(f"warning: and {plural(summary.bad_lines - len(summary.first_bad_lines), 'more rejected line')}")
    for notice in grouped(summary.not_loaded, named=8):
        tell(f"warning: not loaded: {notice}")
    for notice in map(str, summary.problems):
        tell(f"cannot read {notice}")
    for path in summary.failed:
        tell(f"error: nothing readable in {path}")


def _print_summary(summary: IngestSummary, seconds: float, store_flag: str) -> None:
    _print_notices(summary)
    parts = [
        plural(summary.files, "file")
        + (f" ({summary.unchanged_files:,} unchanged)" if summary.unchanged_files else ""),
        plural(summary.new_rows, "new row")
        + (f" ({plural(summary.new_rollouts, 'rollout')})" if summary.new_rollouts else ""),
        *([plural(summary.corrected_rows, "row") + " corrected"] if summary.corrected_rows else []),
        plural(summary.bad_lines, "rejected line"),
        *([plural(summary.new_components, "new component")] if summary.manifests else []),
        *([plural(len(summary.problems), "unreadable file")] if summary.problems else []),
        *([plural(len(summary.not_loaded), "file") + " not loaded"] if summary.not_loaded else []),
        *([plural(summary.configured_runs, "run") + " configured"] if summary.configured_runs else []),
    ]
    print(f"{', '.join(parts)} in {seconds:.1f} s")
    first = "sql 'select run, steps, joint_reward from episodes'" if summary.new_steps else "report"
    if summary.new_rollouts:
        first = "sql 'select run, step, count(*), avg(reward) from rollouts group by all order by all'"
    hints = ["runs", first, "shell"] if summary.new_rows else []
    hints += ["sql 'from bad_lines'"] if summary.bad_lines else []
    if hints:
        sys.stdout.flush()
        tell("Try next:" + "".join(f"\n  trajstore{store_flag} {hint}" for hint in hints))
