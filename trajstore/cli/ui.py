"""The `ui` command."""

from __future__ import annotations

import contextlib
import signal
import socket
from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, app, opened
from trajstore.cli.output import tell


@app.command()
def ui(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="H", help="The address or name to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="Default: any free port.")] = 0,
    store: StoreOption = None,
) -> None:
    """Serve a live page of the store, and print its address."""
    from trajstore.ui.server import Server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with opened(context, store) as engine, Server(engine, host, port) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        tell("Open that address in a browser. It holds a token, so keep it to yourself. Ctrl-C stops the server.")
        if server.is_local:
            target = f"[{server.name}]" if ":" in server.name else server.name
            tunnel = f"ssh -N -L {server.port}:{target}:{server.port} {socket.gethostname()}"
            tell(f"From another machine, first run there: {tunnel}")
        else:
            tell(
                "warning: other machines can reach this port, and the token and the data travel unencrypted; "
                "an ssh tunnel to the default --host is safer"
            )
        server.serve_forever()
