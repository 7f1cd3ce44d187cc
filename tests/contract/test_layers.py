"""A part of the package imports only from the rows above its own, and heavy packages load only when needed."""

import ast
import re
import subprocess
import sys

from helpers import PROJECT

ROWS = [
    {"errors", "values", "identity", "credentials", "labels", "jobs", "objectives", "events", "upgrades", "host"},
    {"log", "text"},
    {"projection"},
    {"query"},
    {"engine"},
    {"record"},
    {"components"},
    {"ingest"},
    {"store"},
    {"watch", "report", "export", "rollouts", "integrations"},
    {"ui"},
    {"cli"},
]
RANK = {part: rank for rank, row in enumerate(ROWS) for part in row}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.removeprefix("trajstore.") for name in names if name.startswith("trajstore."))


def test_no_part_imports_from_a_row_below_it():
    package = PROJECT / "trajstore"
    wrong = []
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            assert part in RANK, f"give {part} a row"
            others = (name.split(".")[0] for name in imported_names(path))
            wrong += [f"{path} imports {other}" for other in others if RANK.get(other, 0) > RANK[part]]
    assert wrong == []


def test_the_stages_of_an_ingest_reach_formats_only_through_the_registry():
    general = r"registry|protocol|shared|flat_table"
    # These apply --config, --label and --roles to stored runs, and complete recorded trials. They read no result file.
    settings = r"cloudai\.(config|configure|complete)|teams\.roles"
    particular = re.compile(rf"ingest\.formats\.(?!({general}|{settings})\b)")
    ingest = PROJECT / "trajstore/ingest"
    stages = [path for path in ingest.rglob("*.py") if ingest / "formats" not in path.parents]
    assert [(path.name, name) for path in stages for name in imported_names(path) if particular.match(name)] == []


def test_the_search_for_files_names_no_tool():
    tool = re.compile(r"(?i)mlflow|harbor|atif|cloudai|optuna|ray.?tune|sb3|tensorboard|trainer_state|safactory")
    for name in ("discovery.py", "not_loaded.py", "formats/registry.py", "formats/protocol.py"):
        assert tool.findall((PROJECT / "trajstore/ingest" / name).read_text()) == [], name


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
