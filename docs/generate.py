"""Write views.md from the catalog's comments and commands.md from the command line's help: `make docs`."""

import importlib
import pkgutil
import re
from pathlib import Path

import typer

import trajstore.cli
from trajstore.cli.app import app
from trajstore.projection import catalog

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
        blocks += [f"## {name}", f"    trajstore {name} {' '.join(command.collect_usage_pieces(context))}"]
        blocks += map(prose, command.help.split("\n\n"))
        blocks += table(
            "Argument",
            [(usage.removesuffix(" <list[str]>").replace("|", r"\|"), text) for usage, text in filter(None, records)],
        )
    return blocks


def pages():
    return {"views.md": "\n\n".join(views_page()) + "\n", "commands.md": "\n\n".join(commands_page()) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
