"""The command group, and the options that commands share.

Every invocation imports all the command modules. To keep start-up fast, each command imports its dependencies inside
its own function.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

import trajstore
from trajstore.cli.output import Format, tell
from trajstore.cli.progress import ProjectingBar
from trajstore.errors import InvalidValueError, NotFoundError

if TYPE_CHECKING:
    from trajstore.engine import Engine


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List each command with its whole first sentence, which would otherwise be cut to fit one line."""
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=200)
        super().format_commands(ctx, formatter)


app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

StoreOption = Annotated[
    Path | None, typer.Option("--store", metavar="DIR", help="The store. Default: $TRAJSTORE_DIR, else ./.trajstore.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the data.")]
TagOption = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="Only the runs with this tag; KEY alone is any value. Repeatable."),
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label to add to the job key, such as driver=570. Repeatable."),
]


def labels_of(given: list[str] | None) -> str:
    from trajstore import labels

    try:
        return labels.parse(given or ())
    except InvalidValueError as error:
        raise typer.BadParameter(str(error), param_hint="--label") from None


def _print_version(asked: bool) -> None:
    if asked:
        print(f"trajstore {trajstore.__version__}")
        raise typer.Exit


@app.callback()
def _group(
    context: typer.Context,
    store: StoreOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Keep every trial of every sweep in one log, and query it with SQL."""
    context.obj = store


def store_path(context: typer.Context, store: Path | None) -> Path:
    """The store's folder. `--store` may be given before or after the command name."""
    from trajstore.engine import store_folder

    return store_folder(store or context.obj)


@contextmanager
def opened(context: typer.Context, store: Path | None, *, create: bool = False, warn: bool = True) -> Iterator[Engine]:
    """Open the store. Only commands that write create it, so a mistyped path is not mistaken for an empty store."""
    from trajstore.engine import Engine
    from trajstore.log.layout import Layout

    path = store_path(context, store)
    if not create and not Layout(path).exists() and not (path.is_dir() and not any(path.iterdir())):
        raise NotFoundError(
            f"there is no store at {path}; create one with `trajstore ingest PATH`, or give --store DIR"
        )
    with closing(Engine(path)) as engine:
        if sys.stderr.isatty():
            engine.on_progress = ProjectingBar().update
        yield engine
        if warn and (damage := engine.projection.damage()):
            tell(f"warning: the log is damaged, so rows may be missing ({damage[0]}); run `trajstore verify`")
