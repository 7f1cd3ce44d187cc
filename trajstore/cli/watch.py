"""`trajstore watch`."""

from __future__ import annotations

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trajstore.cli.app import LabelOption, StoreOption, app, labels_of, opened
from trajstore.cli.ingest import (
    ConfigOption,
    DirectionOption,
    EncodingOption,
    ParamOption,
    RewardOption,
    RolesOption,
    StepOption,
    SystemOption,
)
from trajstore.export.text_formats import inert
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.watch.watcher import Status

_STOP_WITHIN_S = 25  # By default, Slurm kills a job 30 s after SIGTERM.


@app.command()
def watch(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Result folders or files; they need not exist yet.", readable=False),
    ],
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.01, max=86400, help="The time between checks.")
    ] = 2.0,
    notify: Annotated[
        bool, typer.Option("--notify/--no-notify", help="Use filesystem notifications to react sooner.")
    ] = True,
    config: ConfigOption = None,
    system: SystemOption = None,
    label: LabelOption = None,
    roles: RolesOption = None,
    reward: RewardOption = None,
    step: StepOption = None,
    param: ParamOption = None,
    direction: DirectionOption = None,
    encoding: EncodingOption = None,
    store: StoreOption = None,
) -> None:
    """Ingest continuously, and publish what other processes record. Stop it with Ctrl-C or SIGTERM."""
    stoppers: list[Callable[[], None]] = []

    def stop(number: int, _frame: object) -> None:
        if not stoppers:
            raise typer.Exit
        signal.signal(number, signal.SIG_DFL)  # A second signal ends it at once, which is safe too.
        for stopper in stoppers:
            stopper()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    from trajstore.ingest.options import Options, Request
    from trajstore.record.roles import Roles
    from trajstore.watch.watcher import Watcher

    request = Request(
        paths,
        options=Options.given(reward, step, param, direction),
        encoding=encoding,
        config=config,
        system=system,
        labels=labels_of(label),
        roles=None if roles is None else Roles(roles),
    )
    with opened(context, store, create=True) as engine, _display() as display:
        watcher = Watcher(engine, request, display, interval=interval, notifications=notify)
        stoppers += watcher.stop, _countdown(display)
        display.info(f"watching {', '.join(map(str, paths))} into {engine.layout.root}, checking every {interval:g} s")
        watcher.run()
        display.info(f"stopped: {_describe(watcher.status)}")


def _countdown(display: _Display) -> Callable[[], None]:
    """A function, safe in a signal handler, after which the process ends in time even if one step takes very long."""
    started: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wait_and_exit() -> None:
        started.get()
        time.sleep(_STOP_WITHIN_S)
        display.warn(f"stopped unfinished after {_STOP_WITHIN_S} s; the next watch or ingest loads the rest")
        display.close()
        os._exit(0)  # The store is made to survive a kill at any point.

    threading.Thread(target=wait_and_exit, daemon=True).start()
    return lambda: started.put(None)


class _Display:
    """Log lines, and on a terminal a status line that stays below them."""

    def __init__(
        self, write: Callable[[str], None], show: Callable[[str], None] | None, close: Callable[[], None]
    ) -> None:
        self.close = close
        self._write = write
        self._show = show

    def update(self, status: Status) -> None:
        if self._show is not None:
            last = (
                f", last row at {time.strftime('%H:%M:%S', time.localtime(status.last_row_at))}"
                if status.last_row_at
                else ""
            )
            self._show(f"Watching {_describe(status)}{last}, notifications {'on' if status.notifications else 'off'}")

    def info(self, message: str) -> None:
        self._write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {inert(message)}")

    def warn(self, message: str) -> None:
        self.info(f"warning: {message}")


def _describe(status: Status) -> str:
    counts = [plural(status.new_rows, "new row"), plural(status.bad_lines, "rejected line")]
    counts += [plural(status.unreadable, "unreadable file")] if status.unreadable else []
    return f"{plural(status.files, 'file')} in {plural(status.folders, 'folder')}: {', '.join(counts)}"


def _log(line: str) -> None:
    with suppress(OSError):  # The log file may be on the disk that is full, which must not end the watcher.
        os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))


@contextmanager
def _display() -> Iterator[_Display]:
    if not sys.stderr.isatty():
        yield _Display(_log, None, lambda: None)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    shown = [""]
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:

        def show(line: str) -> None:
            if line != shown[0]:
                shown[0] = line
                live.update(Text(line, style="bold"), refresh=True)

        yield _Display(lambda line: live.console.print(Text(line), soft_wrap=True), show, live.stop)
