"""The `search` command."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trajstore.cli.app import FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import SHOWN_ROWS, Format, print_records, row_limit, tell, tell_rest
from trajstore.export.text_formats import inert
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.query.conversations import Hits


@app.command()
def search(
    context: typer.Context,
    phrase: Annotated[str, typer.Argument(metavar="PHRASE", help="Literal text, in any case. It is no pattern.")],
    runs: Annotated[
        list[str] | None, typer.Option("--run", metavar="RUN", help="Only this run or experiment. Repeatable.")
    ] = None,
    tag: TagOption = None,
    roles: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="Only turns of system, user, assistant or tool. Repeatable."),
    ] = None,
    retracted: Annotated[bool, typer.Option("--retracted", help="Search retracted conversations too.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"At most this many turns. Default: {SHOWN_ROWS} in a table, else all."),
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Find the turns of rollouts and agents' trajectories whose text, thoughts or tool calls hold a phrase."""
    from trajstore.query import conversations
    from trajstore.query.runs import select_runs

    if not phrase:
        raise typer.BadParameter("the phrase is empty", param_hint="PHRASE")
    with opened(context, store) as engine:
        chosen = select_runs(engine, runs or (), tag or ())
        hits = conversations.search(engine, phrase, chosen, roles or (), row_limit(limit, form), retracted=retracted)
    if form is Format.table:
        _print_hits(hits.rows)
    else:
        print_records(conversations.HIT_COLUMNS, hits.rows, form)
    sys.stdout.flush()
    if not hits.total:
        whose = f" of {' or '.join(roles)}" if roles else ""
        has_any = any(run.kind in ("rollouts", "episodes") for run in chosen)
        tell(f"no turn{whose} matches {phrase!r}" + ("" if has_any else "; the chosen runs have no conversations"))
    _tell_more(hits, form)


def _print_hits(rows: list[dict[str, Any]]) -> None:
    """A table would be shortened to fit the terminal, and lose the uids or the phrase."""
    for row in rows:
        excerpt = " ".join(row["excerpt"].split())
        turn = f"{row['run']}  {row['uid']}  {row['position']} {row['role'] or '-'}{' (retracted)' * row['retracted']}"
        print(inert(f"{turn}: {excerpt}"))


def _tell_more(hits: Hits, form: Format) -> None:
    tell_rest(len(hits.rows), hits.total, "matching turn")
    if hits.hidden:
        tell(f"left out {plural(hits.hidden, 'matching turn')} of retracted conversations; --retracted shows them")
    if hits.rows and form is Format.table:
        has_episodes = any(row["kind"] == "episode" for row in hits.rows)
        tell("to read one, run `trajstore show UID`" + "; for an agent's episode, add --messages" * has_episodes)
