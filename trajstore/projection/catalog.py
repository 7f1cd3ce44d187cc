"""The views and macros, and `store.duckdb`, the file that holds them for the DuckDB shell.

Each is one file in `views/`, named like it. The comment that opens the file is its comment in the shell, and a
comment that ends a line describes the column named just before it. Helpers are in the schema `internal`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b
from pathlib import Path

from trajstore.log.disk import Disk, draft_for
from trajstore.log.layout import Layout
from trajstore.projection import database, migrations
from trajstore.projection.database import Connection, literal

_FOLDER = Path(__file__).with_name("views")
_STAMP = "catalog.stamp"
_COLUMN_COMMENT = re.compile(r"(\w+)\"?,? +-- (.*)")
_REFERENCE = re.compile(r"(?:internal\"?\.\"?)?\w+")


@cache
def definitions() -> dict[str, str]:
    def read(path: Path) -> str:
        text = path.read_text(encoding="utf-8")
        return re.sub(r" *-- include (\w+)\n", lambda match: read(_FOLDER / "shared" / f"{match[1]}.sql"), text)

    public = {path.stem: read(path) for path in sorted(_FOLDER.glob("*.sql"))}
    return public | {f"internal.{path.stem}": read(path) for path in sorted(_FOLDER.glob("internal/*.sql"))}


def all_names() -> list[str]:
    return [*definitions(), *(f"internal.{table}" for table in migrations.tables())]


def names_in(query: str) -> list[str]:
    """The views and macros that a query may refer to."""
    words = {word.replace('"', "") for word in _REFERENCE.findall(query.lower())}
    return [name for name in all_names() if name in words]


def create(connection: Connection, tables: Path, names: Iterable[str], existing: set[str]) -> None:
    """Create the named views and those they need, unless they are in `existing`, which is kept up to date."""
    for name in names:
        if name in existing:
            continue
        if not existing:
            connection.execute("CREATE SCHEMA IF NOT EXISTS internal")
        text = definitions().get(name) or f"FROM {database.scan(tables, name.removeprefix('internal.'))}"
        code = re.sub(r"-- .*", "", text) if name in definitions() else text
        if name in definitions():
            used = re.findall(r"internal\.\w+|(?<=FROM )\w+|(?<=JOIN )\w+|\w+(?=\()", code)
            create(connection, tables, [other for other in all_names() if other in used and other != name], existing)
        connection.execute(code if code.lstrip().startswith("CREATE") else f"CREATE VIEW {name} AS {code}")
        existing.add(name)


def description(name: str) -> str:
    return " ".join(line[3:] for line in re.findall(r"\A(?:-- .*\n)*", definitions()[name])[0].splitlines())


def column_comments(name: str) -> dict[str, str]:
    code = [line for line in definitions()[name].splitlines() if not line.lstrip().startswith("--")]
    return dict(_COLUMN_COMMENT.findall("\n".join(code)))


def create_all(connection: Connection, tables: Path, existing: set[str]) -> None:
    create(connection, tables, all_names(), existing)
    statements = []
    for name, text in definitions().items():
        if not name.startswith("internal."):
            kind = "VIEW" if "CREATE MACRO" not in text else "MACRO TABLE" if " AS TABLE" in text else "MACRO"
            statements.append(f"COMMENT ON {kind} {name} IS {literal(description(name))}")
            if kind == "VIEW":
                statements += [
                    f"COMMENT ON COLUMN {name}.{database.identifier(column)} IS {literal(comment)}"
                    for column, comment in column_comments(name).items()
                ]
    connection.execute(";".join(statements))


def is_current(layout: Layout) -> bool:
    """Whether `store.duckdb` exists and was made from these views for this place.

    A shell may have it locked, so it is never opened: a stamp beside the slots says what it was made from.
    """
    try:
        return (layout.tables / _STAMP).read_bytes() == _stamp(layout.tables, layout.catalog)
    except FileNotFoundError:
        return False


def _stamp(tables: Path, file: Path) -> bytes:
    return b"%s %d" % (_fingerprint(tables), file.stat().st_ino)


@cache
def _fingerprint(tables: Path) -> bytes:
    return blake2b(repr((str(tables), definitions(), migrations.script())).encode()).hexdigest().encode()


def write_file(layout: Layout, disk: Disk) -> None:
    draft = draft_for(layout.tables / "catalog")
    try:
        with database.connect() as connection:
            database.attach_for_writing(connection, draft, "store")
            create_all(connection, layout.tables, set())
            database.finish_writing(connection, "store")
        stamp = _stamp(layout.tables, draft)
        disk.remove(layout.catalog.with_suffix(".duckdb.wal"))  # It belongs to the file being replaced.
        disk.publish(draft, layout.catalog)
        disk.replace_content(layout.tables / _STAMP, stamp)
    finally:
        disk.remove(draft)
