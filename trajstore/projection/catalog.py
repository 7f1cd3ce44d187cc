"""Loading the SQL views and macros, and creating them in DuckDB.

Each view or macro is defined by the file `views/<subject>/<name>.sql`. The comment that opens the file becomes its
comment in the shell, and a comment at the end of a line describes the column named just before it. Helpers are in
`views/<subject>/internal/`, and are created in the schema `internal`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from trajstore.projection import database, migrations, scans
from trajstore.projection.database import Connection, literal

_FOLDER = Path(__file__).with_name("views")
_COLUMN_COMMENT = re.compile(r"(\w+)\"?,? +-- (.*)")
_REFERENCE = re.compile(r"(?:internal\"?\.\"?)?\w+")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|if\(|\w+|.""", re.DOTALL | re.IGNORECASE)


@cache
def definitions() -> dict[str, str]:
    def read(path: Path) -> str:
        text = path.read_text(encoding="utf-8")
        return re.sub(r" *-- include (\w+)\n", lambda match: read(_FOLDER / "trials" / f"{match[1]}.inc"), text)

    public = {path.stem: read(path) for path in _FOLDER.glob("*/*.sql")}
    internal = {f"internal.{path.stem}": read(path) for path in _FOLDER.glob("*/internal/*.sql")}
    return dict(sorted(public.items()) + sorted(internal.items()))


def needed_by(names: Iterable[str]) -> dict[str, str]:
    """The code of these views and of all that they use."""
    return {name: _code(name) for name in _in_order(names, set())}


def base_tables() -> dict[str, dict[str, str]]:
    """What the views read from the slots, each with its columns."""
    structs = dict.fromkeys(["params", "results"], "STRUCT(_ BOOLEAN)")
    return migrations.tables() | {migrations.TYPED: scans.columns_of(migrations.TYPED) | structs}


def inline_trials(connection: Connection, tables: Path) -> None:
    """Define the typed records, and let `trials` read the slots directly too.

    One view less, and no macro to look up, save an eighth of the time of a small query.
    """
    typed, scan = f"internal.{migrations.TYPED}", scans.scan(tables, migrations.TYPED)
    connection.execute(f"CREATE OR REPLACE VIEW {typed} AS FROM {scan}")
    code = _portable(_without_macros(_code("trials"))).replace(typed, scan)
    connection.execute(f"CREATE OR REPLACE VIEW trials AS {code}")
    _add_comments(connection, ["trials"])


def _without_macros(code: str) -> str:
    """Put the body of each internal macro in the place of its call. The arguments must be plain names."""

    def body(call: re.Match[str]) -> str:
        _, parameters, text = re.split(r"\(([\w, ]*)\) AS\s", _code(call[1]), maxsplit=1)
        given = dict(zip(parameters.split(", "), call[2].split(", "), strict=True))
        return f"({_without_macros(''.join(given.get(token, token) for token in _TOKEN.findall(text)))})"

    return re.sub(r"(internal\.\w+)\(([\w, ]*)\)", body, code)


def names_in(query: str) -> list[str]:
    """The views and macros that a query may refer to."""
    words = {word.replace('"', "") for word in _REFERENCE.findall(query.lower())}
    return [name for name in definitions() if name in words]


def _code(name: str) -> str:
    return re.sub(r"-- .*", "", definitions()[name]).strip()


@cache
def _used_by(name: str) -> list[str]:
    used = set(re.findall(r"internal\.\w+|(?<=FROM )\w+|(?<=JOIN )\w+|(?<![.\w])\w++(?=\()", _code(name)))
    return [other for other in definitions() if other in used and other != name]


def _in_order(names: Iterable[str], done: set[str]) -> Iterator[str]:
    """Yield the names and everything they depend on, dependencies first. Names in `done` are skipped."""
    for name in names:
        if name not in done and name in definitions():
            yield from _in_order(_used_by(name), done)
            yield name
            done.add(name)


def create(connection: Connection, names: Iterable[str], existing: set[str]) -> None:
    """Create the named views and macros and those they need, over existing tables. Updates `existing`."""
    for name in _in_order(names, existing):
        code = _code(name)
        connection.execute(code if code.startswith("CREATE") else f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {code}")


def create_all(connection: Connection, source: Callable[[str], str]) -> None:
    """Create all views and macros, with their comments.

    `source` returns the query that reads a given table from the slots.

    Creating a view or macro makes DuckDB bind everything that it depends on, which would take seconds in total. So each
    internal view starts as a placeholder with the right columns, and gets its real definition only after everything
    that uses it has been created.
    """

    def stand_in(name: str, columns: Iterable[Sequence[str]]) -> None:
        connection.execute(f"CREATE OR REPLACE VIEW {name} AS {nulls(columns)}")

    connection.execute("CREATE SCHEMA IF NOT EXISTS internal")
    real = {}
    for table, columns in base_tables().items():
        stand_in(f"internal.{table}", columns.items())
        real[f"internal.{table}"] = source(table)
    for name in _in_order(definitions(), set()):
        code = _portable(_code(name))
        if code.startswith("CREATE"):
            connection.execute(code.replace("CREATE", "CREATE OR REPLACE", 1))
        elif name.startswith("internal."):
            stand_in(name, connection.execute(f"DESCRIBE {code}").fetchall())
            real[name] = code
        else:
            connection.execute(f"CREATE OR REPLACE VIEW {name} AS {code}")
    _add_comments(connection, definitions())
    for name, code in reversed(real.items()):
        connection.execute(f"CREATE OR REPLACE VIEW {name} AS {code}")


def nulls(columns: Iterable[Sequence[str]]) -> str:
    """A query for one row of NULLs, with these names and types."""
    return "SELECT " + ", ".join(f"NULL::{kind} AS {database.identifier(name)}" for name, kind, *_ in columns)


def _portable(code: str) -> str:
    """Spell each `if(a, b, c)` as a CASE. DuckDB 2.0 would store it as a call of a function that 1.5 lacks."""
    pieces: list[str] = []
    brackets: list[list[str]] = []  # For each open bracket, the words that will replace its commas and its end.
    for token in _TOKEN.findall(code):
        if token.lower() == "if(":
            brackets.append([" END)", " ELSE", " THEN"])
            token = "(CASE WHEN "
        elif token in ("(", "[", "{"):
            brackets.append([])
        elif token in (")", "]", "}"):
            token = "".join(brackets.pop()) or token
        elif token == "," and brackets and brackets[-1]:
            token = brackets[-1].pop()
        pieces.append(token)
    return "".join(pieces)


def live(tables: Path) -> Callable[[str], str]:
    """A `source` that reads whichever slots are in the folder when a query starts."""
    return lambda table: f"FROM {scans.scan(tables, table)}"


def description(name: str) -> str:
    return " ".join(line[3:] for line in re.findall(r"\A(?:-- .*\n)*", definitions()[name])[0].splitlines())


def column_comments(name: str) -> dict[str, str]:
    code = [line for line in definitions()[name].splitlines() if not line.lstrip().startswith("--")]
    return dict(_COLUMN_COMMENT.findall("\n".join(code)))


def _add_comments(connection: Connection, names: Iterable[str]) -> None:
    statements = []
    for name, text in ((name, definitions()[name]) for name in names):
        if not name.startswith("internal."):
            kind = "VIEW" if "CREATE MACRO" not in text else "MACRO TABLE" if " AS TABLE" in text else "MACRO"
            statements.append(f"COMMENT ON {kind} {name} IS {literal(description(name))}")
            if kind == "VIEW":
                statements += [
                    f"COMMENT ON COLUMN {name}.{database.identifier(column)} IS {literal(comment)}"
                    for column, comment in column_comments(name).items()
                ]
    connection.execute(";".join(statements))
