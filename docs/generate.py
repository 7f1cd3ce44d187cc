"""Write the reference pages from the catalog's comments, the command line's help and docstrings: `make docs`."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import msgspec
import typer

import trajstore
import trajstore.cli
from trajstore.cli.app import app
from trajstore.components.graph import Component
from trajstore.components.registry import Registry
from trajstore.ingest.summary import IngestSummary
from trajstore.projection import catalog
from trajstore.query.readback.episodes import EpisodeArrays
from trajstore.query.result import Result
from trajstore.record.rollouts.recorder import Rollouts
from trajstore.record.team import Reply

NOTICE = "<!-- Written by `make docs`. Edit {}, not this page. -->"


def prose(text):
    """Help is plain text, in which Markdown must not find markup outside `code`."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([<*|$])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def table(heading, rows):
    lines = [f"| `{name}` | {prose(text)} |" for name, text in rows]
    return ["\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])] if lines else []


def views_page():
    views, macros = [], []
    for name, text in catalog.definitions().items():
        if not name.startswith("internal."):
            summary = prose(catalog.description(name))
            if signature := re.search(r"CREATE MACRO (\w+\(.*?\)) AS\b", text, re.DOTALL):
                macros += [f"### {name}", f"    {' '.join(signature[1].split())}", summary]
            else:
                views += [f"### {name}", summary, *table("Column", catalog.column_comments(name).items())]
    return [
        NOTICE.format("the comments in trajstore/projection/views"),
        "# Views and macros",
        "They are the same in `trajstore sql`, `Store.sql` and the DuckDB shell. [sql.md](sql.md) has examples.",
        "## Views",
        *views,
        "## Macros",
        "A `pattern` is a run's name, a glob over names, or a comma-separated list of run ids.",
        *macros,
    ]


def plain(usage):
    """An argument as manuals write it, without Python's types or doubled brackets and dots."""
    usage = re.sub(r" <(str|list\[\w+\])>$|[{}]", "", usage).replace("<int range>", "N")
    return re.sub(r"^\[(\[.*\]\.*)\]\.*$", r"\1", usage).replace("......", "...").replace("...]...", "]...")


def commands_page():
    for module in pkgutil.iter_modules(trajstore.cli.__path__):
        importlib.import_module(f"trajstore.cli.{module.name}")
    blocks = [
        NOTICE.format("the help in trajstore/cli"),
        "# Commands",
        "The store is `--store DIR`, else `TRAJSTORE_DIR`, else `./.trajstore`. Data goes to standard output and\n"
        "messages to standard error. Exit status 0 is success, 1 a miss, damage or failure, and 2 wrong usage.",
    ]
    commands = dict(typer.main.get_command(app).commands)
    for name, group in list(commands.items()):
        commands |= {f"{name} {verb}": command for verb, command in getattr(group, "commands", {}).items()}
    for name, command in sorted(commands.items()):
        context = command.context_class(command, info_name=name)
        records = [param.get_help_record(context) for param in command.params if param.name != "store"]
        blocks += [f"## {name}", f"    trajstore {name} {' '.join(map(plain, command.collect_usage_pieces(context)))}"]
        blocks += map(prose, command.help.split("\n\n"))
        blocks += table(
            "Argument",
            [(plain(usage).replace("|", r"\|"), text) for usage, text in filter(None, records)],
        )
    return blocks


def signature(name, function):
    """Without annotations, which the package ships for editors."""
    parameters = [
        parameter.replace(
            annotation=parameter.empty, default=... if type(parameter.default) is object else parameter.default
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def field_names(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return cls.__struct_fields__ if issubclass(cls, msgspec.Struct) else getattr(cls, "_fields", ())


API_OPENING = """Everything starts from a `Store`. [Recording](recording.md) is the guide, and this page the reference.

```python
from trajstore import Store

with Store(".trajstore") as store:
    run = store.trajectory("sweep", scope="llama-8b@h100")
    if run.find({"tp": 4}) is None:
        run.append(action={"tp": 4}, reward=0.5, observation=[2.0])
    print(store.sql("SELECT run, action, reward FROM best_trials").fetchall())
```"""


def api_page():
    blocks = [
        NOTICE.format("the docstrings"),
        "# Python API",
        API_OPENING,
        "The integrations are described with [episodes](episodes.md) and [CloudAI](cloudai.md).",
    ]
    exported = [getattr(trajstore, name) for name in trajstore.__all__ if name not in ("Store", "__version__")]
    for cls in [trajstore.Store, *exported, Reply, Rollouts, Result, EpisodeArrays, IngestSummary, Registry, Component]:
        blocks += [f"## {cls.__name__}", *map(prose, inspect.getdoc(cls).split("\n\n"))]
        members = [(name, "") for name in field_names(cls) if not name.startswith("_")]
        for name, member in vars(cls).items() if cls is not IngestSummary else ():  # Its methods are for ingest itself.
            is_property = isinstance(member, property | functools.cached_property)
            if not name.startswith("_") and (is_property or inspect.isfunction(member)):
                members.append((signature(name, member) if callable(member) else name, member.__doc__ or ""))
        blocks += ["\n".join(f"- `{name}`{text and ': '}{prose(text)}" for name, text in members)] if members else []
    return blocks


def pages():
    blocks = {"views.md": views_page(), "commands.md": commands_page(), "api.md": api_page()}
    return {name: "\n\n".join(page) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
