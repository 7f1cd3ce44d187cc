"""Messages for tests of conversations, and the command line without a process of its own."""

import json

from typer.testing import CliRunner

from trajstore import cli
from trajstore.cli.app import app
from trajstore.errors import TrajstoreError

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}}


def user(content):
    return {"role": "user", "content": content}


def said(content):
    return {"role": "assistant", "content": content}


def calling(*calls):
    """An assistant's turn. Each call is an id, a tool and its arguments."""
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": as_written(arguments)}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def as_written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def command(store, *arguments, status=0):
    """Returns stdout and stderr. An expected failure is added to stderr, as `main` does."""
    for module in cli._COMMAND_MODULES:
        __import__(f"trajstore.cli.{module}")
    done = CliRunner().invoke(app, ["--store", str(store.path), *map(str, arguments)])
    if done.exception is not None and not isinstance(done.exception, TrajstoreError | SystemExit):
        raise done.exception
    error = f"error: {done.exception}" if isinstance(done.exception, TrajstoreError) else ""
    assert done.exit_code == status, done.stderr + error
    return done.stdout, done.stderr + error
