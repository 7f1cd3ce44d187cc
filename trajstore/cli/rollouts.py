"""`trajstore serve` and `trajstore rollouts`."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from trajstore.cli.app import FormatOption, StoreOption, app, opened
from trajstore.cli.output import Format, print_records, tell
from trajstore.errors import needs_extra
from trajstore.text.phrases import plural

_MOST = 1 << 31


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str | None, typer.Option(metavar="H", help="The address to bind. Default: 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="P", min=0, max=65535, help="Default: 8889. With 0, any free port.")
    ] = None,
    env: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this bash file and take settings from it. Flags win.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The run to start or resume. Default: the run of --database, else rollouts."),
    ] = None,
    group_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=_MOST, help="The size of a group, until a trainer gives one.")
    ] = None,
    batch_groups: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=_MOST, help="How many groups the trainer takes per rollout.")
    ] = None,
    whole_batches: Annotated[
        bool, typer.Option("--whole-batches", help="Serve exactly --batch-groups groups at a time.")
    ] = False,
    sessions: Annotated[
        bool, typer.Option("--sessions", help="A group is N completed sessions, each with its terminal reward.")
    ] = False,
    ack: Annotated[bool, typer.Option("--ack", help="Repeat a batch until it is acknowledged.")] = False,
    off_by_n: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=_MOST, help="Drop groups more than N weight versions old.")
    ] = None,
    dapo: Annotated[
        bool | None, typer.Option("--dapo/--no-dapo", help="Drop groups whose rewards are all equal.")
    ] = None,
    expire_after: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Drop incomplete groups idle this long; 0 is never.")
    ] = None,
    database: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also serve the steps in this SAfactory SQLite database.")
    ] = None,
    on_start: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Launch this on /start_rollout, with the request on stdin.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Require the token in this file. Default: $TRAJSTORE_TOKEN.")
    ] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Allow an address other than loopback without a token.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Run a durable rollout buffer for slime and SAfactory trainers. Stop it with Ctrl-C or SIGTERM."""
    from trajstore.rollouts import env_file
    from trajstore.rollouts.settings import Settings

    try:
        from trajstore.rollouts import server
    except ModuleNotFoundError as error:
        raise needs_extra("serve", error.name, "serve") from error

    token = token_file.read_text(encoding="ascii", errors="replace").strip() if token_file else None
    flags: dict[str, Any] = {**context.params, "database": database, "token": token}  # `params` has a path as text.
    chosen = {field.name: flags[field.name] for field in fields(Settings) if flags.get(field.name) is not None}
    if env is not None:
        variables = env_file.source(env)
        chosen = env_file.settings_in(variables, chosen, lambda message: _log(f"warning: {env}: {message}"))
        chosen["environment"] = variables
    chosen.setdefault("token", os.environ.get("TRAJSTORE_TOKEN") or None)
    settings = Settings(**chosen)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)  # Used until the server starts and installs its own handlers.
    with opened(context, store, create=True) as engine:
        server.serve(engine, settings, _log)


def _stop(_number: int, _frame: object) -> None:
    raise SystemExit(0)


def _log(message: str) -> None:
    with suppress(OSError):  # The log file may be on the disk that is full.
        tell(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}")


@app.command()
def rollouts(
    context: typer.Context,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A buffer's name or id. Default: all.")] = None,
    batches: Annotated[bool, typer.Option("--batches", help="List the batches that were served or dropped.")] = False,
    requeue: Annotated[
        str | None, typer.Option(metavar="BATCH", help="Make a batch pending again: its id, or `last`.")
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Show the state of rollout buffers, or requeue a batch that a trainer lost."""
    from trajstore.rollouts import inspection

    with opened(context, store) as engine:
        if requeue is not None:
            batch = inspection.requeue(engine, run, requeue)
            done = "was requeued before" if batch["state"] == "requeued" else "is requeued"
            tell(f"the batch {batch['batch']} of {plural(batch['items'], 'item')} {done}")
        rows = (inspection.batches if batches else inspection.buffers)(engine, run)
        if rows or form is Format.json:
            print_records(list(rows[0]) if rows else [], rows, form)
        else:
            tell(f"there are no {'batches' if batches else 'rollout buffers'} in this store")
