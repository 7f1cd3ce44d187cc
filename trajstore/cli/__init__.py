"""The `trajstore` command: argument parsing and printing only."""

from __future__ import annotations

import gc
import os
import sys

from trajstore import host
from trajstore.errors import TrajstoreError, reason

# Importing each of these modules registers its commands.
_COMMAND_MODULES = (
    *("browse", "runs", "shell", "lookup", "logs", "components", "export", "ingest"),
    *("jobs", "report", "retract", "rollouts", "upkeep", "watch", "conversations", "artifacts", "ui", "copy"),
)


def main() -> None:
    """Run the command line. An expected failure prints one message and exits with status 1, without a traceback."""
    # Arrow's own allocator reserves a gigabyte at once, which counts against a `ulimit -v` or `ulimit -d`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(50_000)  # Imports and decoding make many objects and few cycles.
    for module in _COMMAND_MODULES:
        __import__(f"trajstore.cli.{module}")
    from trajstore.cli.app import app
    from trajstore.cli.output import tell

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="trajstore")
        finally:
            gc.freeze()  # Skip the garbage collector's pass over every object at exit.
            sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            tell(f"error: {host.explained(error) or (f'{error.filename}: ' if error.filename else '') + reason(error)}")
        # Discard stdout, or the interpreter's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
    except Exception as error:
        known = host.explained(error) or error
        if not isinstance(known, TrajstoreError):
            raise
        tell(f"error: {known}")
        sys.exit(1)
