"""Commands that analyse: `report` and `compare`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from trajstore.cli.app import FormatOption, StoreOption, app, opened
from trajstore.cli.output import Format, print_rows, tell
from trajstore.export.text_formats import strict_json
from trajstore.report import LARGE_RUN
from trajstore.report.wording import plural

_SHOWN_DIFFERENCES = 10


MetricOption = Annotated[str, typer.Option(metavar="NAME", help="Rank by this: reward, elapsed_s or any metric.")]
DirectionOption = Annotated[
    Literal["maximize", "minimize"] | None,
    typer.Option(help="Which values are best. Default: the run's for reward, else maximize."),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(metavar="'NAME OP VALUE'", help="Rank only matching trials. OP is < <= = != >= or >. Repeatable."),
]


@app.command()
def report(
    context: typer.Context,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Names, prefixes, globs or ids. Default: all runs.")
    ] = None,
    metric: MetricOption = "reward",
    direction: DirectionOption = None,
    where: WhereOption = None,
    top: Annotated[int, typer.Option(min=1, max=100_000, metavar="K", help="How many of the best to list.")] = 5,
    pareto: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:min,NAME:max", help="The objectives of a Pareto front. Repeatable."),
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

    For runs of episodes: learning curves, lengths, returns by role, the action mix and rejected calls.
    """
    from trajstore.report import episodes, model, text
    from trajstore.report.question import Question

    question = Question(
        runs or (), metric, direction, _conditions(where), top, _objectives(pareto), _prices(gpu_price), details
    )
    with opened(context, store) as engine:
        if html is None:
            found = model.build(engine, question)
        else:
            from trajstore.report import page

            found, markup = page.render(engine, question)
            html.parent.mkdir(parents=True, exist_ok=True)
            html.write_text(markup, encoding="utf-8")
            count = len(found["runs"]) + sum(len(experiment["runs"]) for experiment in found["experiments"])
            count += len(found["buffers"])
            tell(f"wrote {html} ({plural(count, 'run')}, {len(markup) / 1e6:.1f} MB)")
    if not (found["runs"] or found["experiments"] or found["buffers"]):
        tell("the store has no runs yet; load some with `trajstore ingest PATH`")
    if form is Format.json:
        print(strict_json(found))
    elif form is Format.jsonl:
        for run in found["runs"] + found["experiments"] + found["buffers"]:
            print(strict_json(run))
    elif form is Format.csv:
        rows = [model.summary(run) for run in found["runs"]] + list(map(episodes.summary, found["experiments"]))
        rows += map(episodes.summary, found["buffers"])
        columns = list(dict.fromkeys(name for row in rows for name in row)) or ["run"]
        print_rows(columns, [list(map(row.get, columns)) for row in rows], form)
    elif html is None:
        for line in text.report_lines(found):
            print(line)


@app.command()
def compare(
    context: typer.Context,
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="The baseline, then the runs to compare to it.")],
    metric: MetricOption = "reward",
    direction: DirectionOption = None,
    where: WhereOption = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**12,
            metavar="K",
            help=f"Trials to list per category, such as gains. Default: {_SHOWN_DIFFERENCES} in a table, else all.",
        ),
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Match the trials of runs by identity, and list gains, regressions and trials that only one run has."""
    from trajstore.report import comparison, text
    from trajstore.report.question import Question

    question = Question(runs, metric, direction, _conditions(where))
    with opened(context, store) as engine:
        found = comparison.compare(engine, question, top or (_SHOWN_DIFFERENCES if form is Format.table else None))
    if form is Format.table:
        for line in text.comparison_lines(found):
            print(line)
    elif form is Format.json:
        print(strict_json(found))
    else:
        rows = ([found["baseline"]["run"], run["run"], *row.values()] for run in found["runs"] for row in run["trials"])
        print_rows(["first_run", "second_run", *comparison.COLUMNS], rows, form)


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
