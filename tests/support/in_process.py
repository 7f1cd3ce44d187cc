"""Running a command inside the test's own process, which is the quickest way."""

import importlib

from typer.testing import CliRunner

from trajstore.cli import _COMMAND_MODULES
from trajstore.cli.app import app
from trajstore.errors import TrajstoreError


def command(store, *arguments, status=0):
    """Returns stdout and stderr. An expected failure is added to stderr, as `main` does."""
    for module in _COMMAND_MODULES:
        importlib.import_module(f"trajstore.cli.{module}")
    done = CliRunner().invoke(app, ["--store", str(store.path), *map(str, arguments)])
    if done.exception is not None and not isinstance(done.exception, TrajstoreError | SystemExit):
        raise done.exception
    error = f"error: {done.exception}" if isinstance(done.exception, TrajstoreError) else ""
    assert done.exit_code == status, done.stderr + error
    return done.stdout, done.stderr + error
