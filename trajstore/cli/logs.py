"""`trajstore logs`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.cli.output import tell
from trajstore.errors import NotFoundError
from trajstore.export.text_formats import inert


@app.command()
def logs(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name, a unique part of it, or its id.")],
    step: Annotated[int | None, typer.Option(metavar="N", help="The trial's step number.")] = None,
    trial: Annotated[str | None, typer.Option(metavar="ID", help="The trial_id, if a step number repeats.")] = None,
    tag: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Print the stdout and stderr of a trial's job. For a cache hit, print those of the job that it repeats."""
    from trajstore.query.database import sql_file
    from trajstore.query.job_output import output_files
    from trajstore.query.runs import find_run

    if (step is None) == (trial is None):
        raise typer.BadParameter("give --step or --trial")
    with opened(context, store) as engine:
        found = find_run(engine, run, tags=tag or ())
        matches = engine.records(sql_file("output_folder"), {"run": found.run_id, "step": step, "trial_id": trial})
    which = f"step {step}" if trial is None else f"trial {trial}"
    if not matches:
        raise NotFoundError(f"the run {found.run} has no {which}")
    chosen = matches[-1]
    if len(matches) > 1:
        others = ", ".join(match["trial_id"] for match in matches[:-1][:20])
        tell(f"note: {which} repeats, and this is the latest. For an earlier one, give --trial: {others}")
    if chosen["cached"] and chosen["run"] is not None:
        tell(f"{which} came from the cache; this is the output of step {chosen['step']} of {chosen['run']}")
    for path in output_files(chosen, f"{which} of {found.run}"):
        print(inert(f"==> {path} <=="))
        _print_file(path)


def _print_file(path: Path) -> None:
    """Print a file with control characters other than tabs escaped, so that job output cannot control a terminal."""
    import gzip

    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", errors="backslashreplace") as file:
        for line in file:
            print(inert(line.removesuffix("\n"), keep="\t"))
