"""Publishing from a process of its own, so that DuckDB takes neither the server's memory nor its interpreter."""

from __future__ import annotations

import asyncio
import subprocess
import sys
import time
from pathlib import Path

from trajstore.engine import Engine
from trajstore.errors import StorageError, TrajstoreError, reason

_REST_FACTOR = 9  # Publishing takes about a tenth of the time.
_LONGEST_REST_S = 10.0  # So that an open shell never falls far behind.


class Publisher:
    """`appends` counts what the server has written to the log."""

    def __init__(self, root: Path) -> None:
        self.appends = 0
        self._root = root
        self._published = 0
        self._publish_at = 0.0

    async def publish_if_due(self) -> bool:
        """Whether it did."""
        began, appends = time.monotonic(), self.appends
        if appends == self._published or began < self._publish_at:
            return False
        self._publish_at = began + _LONGEST_REST_S  # Should it fail.
        await asyncio.to_thread(_publish, self._root)
        self._published = appends
        self._publish_at = time.monotonic() + min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST_S)
        return True


def _publish(root: Path) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, root],
            cwd=Path(__file__).parents[2],  # So that it runs this very copy of the package.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,  # Ctrl-C is for the server, which waits for it.
            check=False,
        )
    except OSError as error:
        raise StorageError(f"cannot start a process to update the tables: {reason(error)}") from error
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StorageError(cause or f"the process that updates the tables ended with status {done.returncode}")


if __name__ == "__main__":
    try:
        Engine(Path(sys.argv[1])).projection.publish()
    except TrajstoreError as failure:
        sys.exit(str(failure))
