"""`trajstore components`: the registry of agents and their parts."""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trajstore.cli.app import Commands, FormatOption, StoreOption, app, opened
from trajstore.cli.output import Format, print_result, print_rows, rounded, tell, warn
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.export.text_formats import inert, strict_json
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.components.changes import Change
    from trajstore.components.graph import Component
    from trajstore.components.registration import Stored
    from trajstore.engine import Engine

group = typer.Typer(cls=Commands, rich_markup_mode=None)
app.add_typer(group, name="components")

_SHORT = 12
_HELP = "A component's name or id, or a run that names an agent."
_EDGE = ("from_id", "to_id", "from_name", "to_name", "attribute")


class Drawing(enum.StrEnum):
    table = "table"
    tree = "tree"
    mermaid = "mermaid"
    dot = "dot"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"


@group.callback(invoke_without_command=True)
def components(context: typer.Context, form: FormatOption = Format.table, store: StoreOption = None) -> None:
    """Register, list, show and compare agents and their components. Without a subcommand, list them."""
    context.obj = store or context.obj
    if context.invoked_subcommand is None:
        list_components(context, form, store)


@group.command()
def register(
    context: typer.Context,
    manifests: Annotated[list[Path], typer.Argument(metavar="MANIFEST...", help="Ini or YAML files.", readable=False)],
    store: StoreOption = None,
) -> None:
    """Register the components of manifests and keep their source, without running it. A repeat adds nothing."""
    from trajstore.components.registry import register_file

    failed = False
    with opened(context, store, create=True) as engine:
        for path in manifests:
            try:
                found, new = register_file(engine, path, warn)
            except InvalidValueError as error:
                tell(f"error: {error}")
                failed = True
                continue
            edges = plural(sum(len(one.dependencies) for one in found.values()), "edge")
            print(inert(f"{path}: {plural(len(found), 'component')} ({new:,} new), {edges}"), flush=True)
            if absent := [one.sources[0].path for one in found.values() if one.sources and not one.sources[0].hash]:
                tell(f"note: no code in the id of {plural(len(absent), 'component')}: {absent[0]} does not exist")
        engine.projection.refresh()
    if failed:
        raise typer.Exit(1)


@group.command("list")
def list_components(context: typer.Context, form: FormatOption = Format.table, store: StoreOption = None) -> None:
    """List every version of every component."""
    from trajstore.query.database import sql_file

    with opened(context, store) as engine:
        print_result(
            engine.sql(
                sql_file("component_list") if form is Format.table else "FROM components ORDER BY name, registered_at"
            ),
            form,
        )


@group.command()
def show(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help=_HELP)],
    form: Annotated[Drawing, typer.Option("--format", help="table prints a tree; csv, the edges.")] = Drawing.table,
    store: StoreOption = None,
) -> None:
    """Show a component and all that it depends on, with cycles marked."""
    import msgspec

    from trajstore.components import drawing
    from trajstore.components.registration import Stored

    with opened(context, store) as engine:
        stored = Stored(engine)
        found = _resolve(engine, stored, name)
        if isinstance(found, str):
            ((agent_id,),) = engine.rows("SELECT agent_id FROM agent_runs WHERE run_id = ?", [found])
            if agent_id is None:
                raise NotFoundError(f"the run {name!r} names no agent")
            found = stored.versions(agent_id)[0]
    graph = stored.graph(found)
    members = graph.members.values()
    if form is Drawing.csv:
        edges = [(one.id, to.id, one.name, to.name, to.attribute) for one in members for to in one.dependencies]
        print_rows(_EDGE, edges, Format.csv)
    elif form in (Drawing.json, Drawing.jsonl):
        records = [msgspec.to_builtins(one) for one in members]
        print(strict_json(records) if form is Drawing.json else "\n".join(map(strict_json, records)))
    else:
        draw = {Drawing.mermaid: drawing.mermaid, Drawing.dot: drawing.dot}.get(form, drawing.tree)
        for line in draw(graph):
            print(inert(line))


@group.command()
def diff(
    context: typer.Context,
    first: Annotated[str, typer.Argument(metavar="A", help=_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help="The component or run to compare with A.")],
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Show what differs between two agents, line by line; for two runs, also hyperparameters and backing files."""
    from trajstore.components.registration import Stored

    with opened(context, store) as engine:
        stored = Stored(engine)
        sides = [_resolve(engine, stored, name) for name in (first, second)]
        result = engine.sql("FROM agent_diff(?, ?)", [side if isinstance(side, str) else side.id for side in sides])
        rows = result.fetchall()
        changes = _changes(engine, stored, sides)
    patches: dict[tuple[str, str], list[str]] = {}
    for change in changes:
        patches.setdefault((change.part, change.name), []).extend(change.lines)
        if not any(row[:2] == (change.part, change.name) for row in rows):
            kind = "added" if change.first is None else "removed" if change.second is None else "changed"
            rows.append((change.part, change.name, kind, change.first, change.second))
    if form is not Format.table:
        about_code = ("source", "added", "removed", "changed")
        texts = ["\n".join(patches.get(row[:2], ())) if row[2] in about_code else "" for row in rows]
        print_rows(
            [*result.columns, "diff"], [[*row, text or None] for row, text in zip(rows, texts, strict=True)], form
        )
    elif rows:
        print_rows(result.columns, [[*row[:3], *(_brief(row, value) for value in row[3:])] for row in rows], form)
        for lines in dict.fromkeys(tuple(change.lines) for change in changes if change.lines):  # One per shared file.
            print("", *(inert(line, keep="\t") for line in lines), sep="\n")
    else:
        print("no differences")
    sys.stdout.flush()
    for change in changes:
        if change.note:
            tell(f"note: no lines are shown for {change.name!r}: {change.note}")


def _changes(engine: Engine, stored: Stored, sides: list[Component | str]) -> list[Change]:
    from trajstore.components.changes import Side, changes
    from trajstore.log.contents import Contents

    found = []
    for side in sides:
        declared = None
        if isinstance(side, str):
            (run,) = engine.records("SELECT agent_id, code FROM agent_runs WHERE run_id = ?", [side], decoded=True)
            if run["agent_id"] is None:
                return []
            side, declared = stored.versions(run["agent_id"])[0], run["code"]
        found.append(Side(stored.graph(side), declared))
    contents = Contents(engine.layout, engine.disk)
    return list(changes(contents, found[0], found[1], lambda message: tell(f"note: {message}")))


def _brief(row: tuple[str, ...], value: str | None) -> str:
    is_hash = row[0] == "backing file" or (row[0] == "code" and not (value or "").startswith("release "))
    is_hash |= row[0] == "component" and not row[2].startswith(("spec.", "dependencies"))
    return " ".join(part[:_SHORT] for part in (value or "").split()) if is_hash else value or ""


@group.command()
def history(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A component's name or id.")],
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Show each version of a component, with the runs that used it and their lifetime totals."""
    from trajstore.components.registration import Stored
    from trajstore.query.database import sql_file

    with opened(context, store) as engine:
        ids = {"ids": list({one.id for one in Stored(engine).versions(name)})}
        versions = engine.records(sql_file("component_versions"), ids)
        runs = engine.records(sql_file("component_runs"), ids, decoded=True)
    if form is Format.table:
        hidden = {"name", "run_id", "registered_at"}
        for table in filter(None, (versions, runs)):
            columns = [column for column in table[0] if column not in hidden]
            sys.stdout.write("\n" * (table is runs))
            print_rows(columns, [[_cell(column, row[column]) for column in columns] for row in table], form)
        return
    for version in versions if form is not Format.csv else ():
        version["run_list"] = [run for run in runs if run["component_id"] == version["component_id"]]
    print_rows(list(versions[0]) if versions else ["component_id"], [list(row.values()) for row in versions], form)


def _cell(column: str, value: object) -> object:
    return str(value)[:_SHORT] if column == "component_id" else rounded(value)


def _resolve(engine: Engine, stored: Stored, name: str) -> Component | str:
    """The most recently registered component with this name or id.

    Failing that, the id of the run with that name or id.
    """
    runs = engine.rows("SELECT run_id FROM agent_runs WHERE $1 IN (run, run_id)", [name])
    try:
        found = stored.versions(name)
    except NotFoundError:
        if not runs:
            raise
        return str(runs[0][0])
    if runs:
        tell(f"note: {name!r} is taken as the component; the run of that name is {runs[0][0]}")
    if (count := len({one.id for one in found})) > 1:
        tell(f"note: {name!r} has {count:,} versions; this is the last registered, {found[0].id[:_SHORT]}")
    return found[0]
