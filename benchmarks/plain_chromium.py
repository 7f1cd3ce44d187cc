"""A Chromium whose inspector is off, as a user's is.

Playwright turns the inspector on. Chromium then parses a large script again to give its first stack trace line numbers,
which adds most of a second to any page that loads plotly.js.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_FLAGS += ["--disable-component-update", "--disable-sync", "--disable-extensions", "--remote-debugging-pipe"]
_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["--no-sandbox"] * (os.geteuid() == 0)]


class Browser:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None and process.stdout is not None
        self._commands, self._replies = process.stdin, process.stdout

    def _call(self, method: str, session: str | None = None, **params: object) -> Any:
        """One command of the DevTools protocol. Each message ends in a zero byte."""
        message = {"id": 1, "method": method, "params": params} | ({"sessionId": session} if session else {})
        self._commands.write(json.dumps(message).encode() + b"\0")
        self._commands.flush()
        while text := b"".join(iter(lambda: self._replies.read(1).strip(b"\0"), b"")):
            if "result" in (reply := json.loads(text)):
                return reply["result"]
            if "error" in reply:
                raise SystemExit(f"failed: {method}: {reply['error']}")
        raise SystemExit("failed: Chromium has ended")

    def value_at(self, url: str, expression: str) -> Any:
        """Open an address in a new tab with an empty cache, and await the expression there."""
        context = self._call("Target.createBrowserContext")
        target = self._call("Target.createTarget", url="about:blank", **context)
        session = self._call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        size = {"width": 1300, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", session, **size)
        self._call("Page.navigate", session, url=url)
        done = self._call("Runtime.evaluate", session, expression=expression, awaitPromise=True, returnByValue=True)
        self._call("Target.disposeBrowserContext", **context)
        return done["result"].get("value")


@contextmanager
def chromium(profile: Path) -> Iterator[Browser]:
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        raise SystemExit("failed: no Chromium")
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", path, *_FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
