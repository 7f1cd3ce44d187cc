"""The command `shell`, and finding a DuckDB shell that can read the store."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys

import typer

from trajstore.cli.app import StoreOption, app, opened
from trajstore.cli.output import tell
from trajstore.errors import NotFoundError, StorageError

_OLDEST = (1, 5)  # Earlier ones lack read_duckdb.
_VERSION_WAIT_S = 30


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}
)
def shell(context: typer.Context, store: StoreOption = None) -> None:
    """Open the real DuckDB shell on the store, read-only. Further arguments go to the shell."""
    program = _duckdb_program()
    with opened(context, store) as engine:
        try:
            engine.projection.publish(wait_s=5)
        except StorageError as error:
            if not engine.projection.catalog_is_current():  # A stale catalog may point to another store's files.
                raise
            tell(f"warning: the shell may not show the latest rows: {error}")
    os.execv(program, [program, "-readonly", str(engine.layout.catalog), *context.args])


def _duckdb_program() -> str:
    """The first `duckdb` that is new enough, on PATH or beside this Python."""
    folders = [*os.get_exec_path(), os.path.dirname(sys.executable)]
    unfit = []
    for program in dict.fromkeys(filter(None, (shutil.which("duckdb", path=folder) for folder in folders))):
        version = _version(program)
        if version >= _OLDEST:
            return program
        unfit.append(f"{program} is {_dotted(version)}" if version else f"{program} does not tell its version")
    problem = f"the store needs DuckDB {_dotted(_OLDEST)} or later, but {' and '.join(unfit)}"
    raise NotFoundError(
        f"{problem if unfit else 'the DuckDB shell is not installed'}: "
        "put a current `duckdb` on PATH, or run `pip install --upgrade duckdb-cli`"
    )


def _version(program: str) -> tuple[int, ...]:
    try:
        done = subprocess.run(
            [program, "-init", os.devnull, "-version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_WAIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    found = re.search(rb"^v?(\d+)\.(\d+)\.(\d+)", done.stdout, re.MULTILINE)
    return tuple(map(int, found.groups())) if found else ()


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
