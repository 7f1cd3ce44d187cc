"""Running a command without the cost of starting Python."""

import importlib

from typer.testing import CliRunner

from trajstore.cli import _COMMAND_MODULES
from trajstore.cli.app import app


def cli(*arguments, status=0):
    for module in _COMMAND_MODULES:
        importlib.import_module(f"trajstore.cli.{module}")
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done
