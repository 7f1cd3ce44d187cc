"""A part of the package imports only from the rows above its own, and heavy packages load only when needed."""

import ast
import subprocess
import sys

from helpers import PROJECT

ROWS = [
    {"errors", "values", "identity", "credentials", "labels", "jobs", "objectives", "events", "upgrades"},
    {"log", "text"},
    {"projection"},
    {"query"},
    {"engine"},
    {"record"},
    {"components"},
    {"ingest"},
    {"store"},
    {"watch", "report", "export", "rollouts", "integrations"},
    {"cli"},
]
RANK = {part: rank for rank, row in enumerate(ROWS) for part in row}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("trajstore."))


def test_no_part_imports_from_a_row_below_it():
    package = PROJECT / "trajstore"
    wrong = []
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            assert part in RANK, f"give {part} a row"
            wrong += [f"{path} imports {other}" for other in imported_parts(path) if RANK.get(other, 0) > RANK[part]]
    assert wrong == []


def test_opening_a_store_loads_no_heavy_package():
    code = "import sys, trajstore; trajstore.Store('s').close(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "trajstore.store" in loaded
    assert not {"duckdb", "pyarrow", "typer"} & set(loaded)


def test_help_loads_nothing_of_the_store():
    command = [sys.executable, "-X", "importtime", "-m", "trajstore", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "trajstore.cli.report" in imports
    assert not {"duckdb", "pyarrow", "msgspec"} & set(imports)
