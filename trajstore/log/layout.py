"""Where things are in a store's folder, and the check of its format version."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from trajstore.errors import NewerFormatError, StorageError, reason
from trajstore.log.disk import Disk
from trajstore.log.frames import FORMAT_VERSION


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def log(self) -> Path:
        return self.root / "log"

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def catalog(self) -> Path:
        return self.root / "store.duckdb"

    @property
    def version_file(self) -> Path:
        return self.root / "format.json"

    def exists(self) -> bool:
        return self.version_file.exists() or self.log.is_dir()

    def check_version(self) -> None:
        """Refuse a store of a later format before anything in it is touched."""
        try:
            version = int(json.loads(self.version_file.read_bytes())["format_version"])
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StorageError(
                f"cannot read the store's format version from {self.version_file}: {reason(error)}"
            ) from error
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"the store at {self.root} has format version {version}, newer than the version {FORMAT_VERSION} "
                "that this trajstore reads; upgrade trajstore to open it"
            )

    def prepare(self, disk: Disk) -> None:
        """Check an existing store, or create an empty one."""
        self.check_version()
        try:
            disk.make_folder(self.log)
        except OSError as error:
            raise StorageError(f"cannot create a store at {self.root}: {reason(error)}") from error
        if not self.version_file.exists():
            with contextlib.suppress(OSError):  # A read-only copy of a log still opens: frames carry the version.
                disk.replace_content(self.version_file, b'{"format_version": %d}\n' % FORMAT_VERSION)
