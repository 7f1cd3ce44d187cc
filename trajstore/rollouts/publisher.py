"""Publishing from a process of its own, so that DuckDB takes neither the server's memory nor its interpreter."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from trajstore.errors import StorageError, TrajstoreError, reason
from trajstore.query.engine import Engine


def publish(root: Path) -> None:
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
