"""Running a command in a process of its own, forked from one that has already imported the package.

Starting Python and importing take longer than most commands, and the tests run hundreds of them.
"""

import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

_IMPORTED = ("pyarrow.compute", "trajstore.cli.app", "trajstore.store", "trajstore.ingest.job")
_IMPORTED += ("trajstore.projection.projection", "trajstore.projection.resolve.resolver", "trajstore.query.session")
_TIMEOUT_S = 120
_busy = threading.Lock()


def _environment():
    return {name: value for name, value in os.environ.items() if name not in ("PYTEST_CURRENT_TEST", "TRAJSTORE_DIR")}


_USUAL = _environment()


@cache
def _parent():
    return subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(arguments):
    """The finished `trajstore` process. None if it needs a new Python, as it does after a change of environment."""
    if _environment() != _USUAL or not _busy.acquire(blocking=False):
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            os.umask(mask := os.umask(0o22))
            request = [arguments, os.getcwd(), dict(os.environ), mask, folder]
            print(json.dumps(request), file=_parent().stdin, flush=True)
            status = int(_parent().stdout.readline())
            return subprocess.CompletedProcess(arguments, status, *(Path(folder, name).read_text() for name in "12"))
    finally:
        _busy.release()


def _serve():
    """It returns only in a child, which is then ready to run its command."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    del sys.path[0]
    for name in _IMPORTED:
        importlib.import_module(name)
    sys.modules["typer.main"].get_command(sys.modules["trajstore.cli.app"].app)  # Typer imports more on its first use.
    for line in iter(sys.stdin.readline, ""):
        arguments, directory, environment, mask, folder = json.loads(line)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in (1, 2):
            os.dup2(os.open(Path(folder, str(number)), os.O_WRONLY | os.O_CREAT), number)
        os.chdir(directory)
        os.umask(mask)
        os.environ.pop("TRAJSTORE_DIR", None)
        os.environ.update(environment)
        sys.path.insert(0, directory)
        sys.argv[1:] = arguments
        signal.alarm(_TIMEOUT_S)
        return
    sys.exit()


if __name__ == "__main__":
    _serve()
    runpy.run_module("trajstore", run_name="__main__", alter_sys=True)
