"""`store.duckdb`, the file that holds the views and macros for the DuckDB shell.

The catalogs of two stores differ only in how they find the slots, and creating the rest takes half a second.
So a template is generated from `views/` when the package is built, or by `make catalog`. An outdated template is
ignored.
"""

from __future__ import annotations

import contextlib
import tempfile
import zlib
from functools import cache
from hashlib import blake2b
from pathlib import Path

from trajstore.log.disk import Disk, draft_for
from trajstore.log.layout import Layout
from trajstore.projection import catalog, database, migrations, scans

TEMPLATE = Path(__file__).with_name("catalog.template")  # Its fingerprint, then the database compressed with zlib.
_STAMP = "catalog.stamp"


def is_current(layout: Layout) -> bool:
    """Whether `store.duckdb` exists and was built from the current views for the store's current path.

    A shell may have the file locked, so this check never opens it. It reads a stamp file beside the slots, which
    records what the catalog was built from.
    """
    try:
        return (layout.tables / _STAMP).read_bytes() == _stamp(layout.tables, layout.catalog)
    except FileNotFoundError:
        return False


def _stamp(tables: Path, file: Path) -> bytes:
    return b"%s %d" % (_fingerprint(tables), file.stat().st_ino)


@cache
def _fingerprint(tables: Path) -> bytes:
    parts = scans.query_text(tables, "mark", "name"), catalog.definitions(), migrations.script()
    return blake2b(repr(parts).encode()).hexdigest().encode()


def template() -> bytes | None:
    """The content of the shipped catalog, whose tables are placeholders. None if it is missing or outdated."""
    with contextlib.suppress(OSError, zlib.error):
        content, fingerprint = TEMPLATE.read_bytes(), _fingerprint(Path())
        if content.startswith(fingerprint):
            return zlib.decompress(content[len(fingerprint) :])
    return None


def write(layout: Layout, disk: Disk) -> None:
    draft = draft_for(layout.tables / "catalog")
    try:
        if content := template():
            draft.write_bytes(content)
        with database.connect(threads=1) as connection:
            database.attach_for_writing(connection, draft, "store")
            connection.execute("USE store")
            if not content:
                _create_views(connection)
            _define_reading(connection, scans.query_text(layout.tables, "mark", "name"))
            catalog.inline_trials(connection, layout.tables)
            database.finish_writing(connection, "store")
        stamp = _stamp(layout.tables, draft)
        disk.remove(layout.catalog.with_suffix(".duckdb.wal"))  # It belongs to the file being replaced.
        disk.publish(draft, layout.catalog)
        disk.replace_content(layout.tables / _STAMP, stamp)
    finally:
        disk.remove(draft)


def _create_views(connection: database.Connection) -> None:
    """Create everything over empty tables. They become a store's when the macro that reads them is defined again."""

    def arguments(table: str) -> str:
        return f"({', '.join(scans.arguments(table))})"

    cases = (
        f"WHEN (mark, name) = {arguments(table)} THEN {database.literal(catalog.nulls(columns.items()))}"
        for table, columns in catalog.base_tables().items()
    )
    connection.execute("CREATE SCHEMA internal")
    _define_reading(connection, f"CASE {' '.join(cases)} END")
    catalog.create_all(connection, lambda table: f"FROM query(internal.reading{arguments(table)})")


def _define_reading(connection: database.Connection, text: str) -> None:
    connection.execute(f"CREATE OR REPLACE MACRO internal.reading(mark, name) AS {text}")


def generate_template() -> None:
    with tempfile.TemporaryDirectory() as folder, database.connect() as connection:
        path = Path(folder, "catalog")
        database.attach_for_writing(connection, path, "store")
        connection.execute("USE store")
        _create_views(connection)
        database.finish_writing(connection, "store")
        TEMPLATE.write_bytes(_fingerprint(Path()) + zlib.compress(path.read_bytes(), 9))


if __name__ == "__main__":
    generate_template()
