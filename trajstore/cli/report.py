"""Commands that analyse: `report` and `compare`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from trajstore.cli.app import FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import Format, print_rows, tell
from trajstore.export.text_formats import strict_json
from trajstore.report import LARGE_RUN
from trajstore.text.phrases import plural

_SHOWN_DIFFERENCES = 10


MetricOption = Annotated[
    str, typer.Option(metavar="NAME", help="Rank by this: reward, elapsed_s, any metric or a curve.")
]
DirectionOption = Annotated[
    Literal["maximize", "minimize"] | None,
    typer.Option(help="Which values are best. Default: the objective's direction, else assumed from the name."),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(metavar="'NAME OP VALUE'", help="Rank only matching trials. OP is < <= = != >= or >. Repeatable."),
]


@app.command()
def report(
    context: typer.Context,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Runs or experiments: names, prefixes, globs or ids. Default: all."),
    ] = None,
    metric: MetricOption = "reward",
    direction: DirectionOption = None,
    where: WhereOption = None,
    tag: TagOption = None,
    top: Annotated[int, typer.Option(min=1, max=100_000, metavar="K", help="How many of the best to list.")] = 5,
    pareto: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:min,NAME:max",
            help="The objectives of a Pareto front; :min and :max are optional. Repeatable.",
        ),
    ] = None,
    gpu_price: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=USD", help="The hourly price of GPUs whose type contains NAME. Repeatable."),
    ] = None,
    details: Annotated[
        bool | None,
        typer.Option(
            "--details/--no-details",
            help=f"Per-configuration statistics, effects and importance. Default: up to {LARGE_RUN:,} trials.",
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write a self-contained page with charts.")
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Report which configuration is best, how sure that is, and what the search saved.

    For runs of episodes: learning curves, lengths, returns by role, the action mix and rejected calls. For curves: the
    last and the best value of each.
    """
    from trajstore.report import model, text
    from trajstore.report.question import Question, ids

    question = Question(
        runs or (),
        metric,
        direction,
        _conditions(where),
        top,
        _objectives(pareto),
        _prices(gpu_price),
        details,
        tag or (),
    )
    every_run = form is not Format.table
    with opened(context, store) as engine:
        if html is None:
            found = model.build(engine, question, every_run=every_run)
        else:
            from trajstore.ui import file

            found, markup = file.render(engine, question, every_run=every_run)
            html.parent.mkdir(parents=True, exist_ok=True)
            html.write_text(markup, encoding="utf-8")
            count = len(set(ids(found["runs"] + found["experiments"]).split(",")) - {""})
            tell(f"wrote {html} ({plural(count, 'run')}, {len(markup) / 1e6:.1f} MB)")
    if not (found["runs"] or found["experiments"] or found["buffers"] or found["retracted_experiments"]):
        tell("the store has no runs yet; load some with `trajstore ingest PATH`")
    if form is Format.json:
        print(strict_json(found))
    elif form is Format.jsonl:
        for run in model.records(found):
            print(strict_json(run))
    elif form is Format.csv:
        _print_records(list(model.rows(found)), form)
    elif html is None:
        for line in text.report_lines(found):
            print(line)


@app.command()
def compare(
    context: typer.Context,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN...", help="The baseline, then the runs or experiments to compare to it."),
    ] = None,
    metric: MetricOption = "reward",
    direction: DirectionOption = None,
    where: WhereOption = None,
    tag: TagOption = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**12,
            metavar="K",
            help=f"Trials to list per category, such as gains. Default: {_SHOWN_DIFFERENCES} in a table, else all.",
        ),
    ] = None,
    by: Annotated[
        Literal["steps", "episodes"] | None,
        typer.Option(help="How to align trainings. Default: steps, which for episodes are env steps."),
    ] = None,
    at: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10**17,
            metavar="N",
            help="Compare trainings after N steps or episodes. Default: where the shortest seed ends.",
        ),
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Compare sweeps trial by trial, or trainings by their final return or value over seeds.

    For sweeps: gains, regressions and trials that only one has. For episodes and curves: each side's mean with its 95%
    interval, and the difference.
    """
    from trajstore.report import comparison, progress, text
    from trajstore.report.question import Question

    if not (runs or tag):
        raise typer.BadParameter("give the runs or experiments to compare, or --tag")
    question = Question(runs or (), metric, direction, _conditions(where), tags=tag or ())
    limit = top or (_SHOWN_DIFFERENCES if form is Format.table else None)
    with opened(context, store) as engine:
        found = comparison.compare(engine, question, limit, by, at)
    if form is Format.table:
        for line in text.comparison_lines(found):
            print(line)
    elif form is Format.json:
        print(strict_json(found))
    elif found["kind"] != "sweep":
        _print_records(list(progress.rows(found)), form)
    else:
        rows = ([found["baseline"]["run"], run["run"], *row.values()] for run in found["runs"] for row in run["trials"])
        print_rows(["first_run", "second_run", *comparison.COLUMNS], rows, form)


def _print_records(rows: list[dict[str, Any]], form: Format) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["run"]
    print_rows(columns, [list(map(row.get, columns)) for row in rows], form)


def _conditions(texts: list[str] | None) -> list[str]:
    from trajstore.report.question import CONDITION

    for condition in texts or ():
        if not CONDITION.fullmatch(condition):
            raise typer.BadParameter(
                f"expected NAME OP VALUE, such as 'latency <= 20'; got {condition!r}", param_hint="--where"
            )
    return texts or []


def _objectives(texts: list[str] | None) -> list[str]:
    goals = [goal.strip() for listed in texts or () for goal in listed.split(",") if goal.strip()]
    if texts and len(goals) < 2:
        raise typer.BadParameter("give two or more objectives, such as latency:min,reward:max", param_hint="--pareto")
    return goals


def _prices(texts: list[str] | None) -> dict[str, float]:
    prices = {}
    for pair in texts or ():
        name, _, amount = pair.rpartition("=")
        try:
            usd = float(amount)
        except ValueError:
            usd = math.nan
        if not name.strip() or not 0 <= usd < math.inf:
            raise typer.BadParameter(f"expected NAME=USD, such as H100=2.5; got {pair!r}", param_hint="--gpu-price")
        prices[name.strip().upper()] = usd
    return prices
