"""The screen of an agent: the graph of its components, and the runs that used it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from trajstore.components.graph import Component
from trajstore.components.registration import Stored
from trajstore.engine import Engine
from trajstore.query.database import sql_file
from trajstore.report import model, wording
from trajstore.report.question import Question, Record
from trajstore.text.dotted import leaves
from trajstore.ui import listings
from trajstore.ui.answers import Asked, Filed, answer, in_file

_MOST_NODES = 200
_MOST_EDGES = 1000
_MOST_VERSIONS = 20
_MOST_IN_FILE = 20
_LONGEST_VALUE = 500
_SORTS = {name: name for name in ("run", "purpose", "episodes", "steps")} | {"mean reward": "mean_reward"}


@answer
def agent(engine: Engine, asked: Asked) -> Record:
    """`id` is a component's id, the start of one, or a name, which stands for its newest version."""
    return _graph(Stored(engine), asked["id"])


@answer
def agent_users(engine: Engine, asked: Asked) -> Record:
    return _users(engine, asked["id"], asked)


def _graph(stored: Stored, wanted: str) -> Record:
    """The components nearest to the root, and the edges among them."""
    graph = stored.graph(stored.versions(wanted)[0])
    shown = dict(islice(graph.members.items(), _MOST_NODES))
    edges = [
        {"from": key, "to": edge.id, "attribute": edge.attribute}
        for key, component in shown.items()
        for edge in component.dependencies
        if edge.id in shown
    ]
    versions = dict.fromkeys(one.id for one in stored.versions(graph.root.name) if one.id != graph.root.id)
    return {
        "nodes": list(map(_node, shown.values())),
        "edges": edges[:_MOST_EDGES],
        "components": len(graph.members),
        "dependencies": sum(len(component.dependencies) for component in graph.members.values()),
        "other_versions": list(versions)[:_MOST_VERSIONS],
    }


def _node(component: Component) -> Record:
    said = {"class_name", "version", "package", *(() if component.class_name else ["type"])}
    spec = {name: value for name, value in component.spec.items() if name not in said}
    source = component.sources[0] if component.sources else None
    return {
        "id": component.id,
        "name": component.name,
        "class": component.class_name or str(component.spec.get("type") or ""),
        "version": component.version or str(component.spec.get("version") or ""),
        "package": component.package,
        "unresolved": component.kind == "reference" and not component.resolved_id,
        "source": source and f"{source.path} ({source.hash[:12] if source.hash else 'not found'})",
        "parameters": listings.fields(dict(leaves(spec)), _LONGEST_VALUE),
        "dependencies": len(component.dependencies),
    }


def _users(engine: Engine, component_id: str, asked: Asked, among: list[str] | None = None) -> Record:
    query = f"FROM ({sql_file('component_runs')}) WHERE $among IS NULL OR list_contains($among::VARCHAR[], run_id)"
    ordered = listings.order(asked, _SORTS, "run, run_id")
    found = listings.page(engine, query, {"ids": [component_id], "among": among}, ordered, asked)
    for row in found["rows"]:
        given = listings.parsed(row["hyperparameters"])
        row["hyperparameters"] = listings.cut(wording.settings(given), _LONGEST_VALUE) if given else None
    return found


@in_file
def _agents(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    declared = [run for subject in model.records(report) for run in subject.get("agents", ()) if run["agent_id"]]
    if declared:
        stored, run_ids = Stored(engine), [run["run_id"] for run in declared]
        for key in islice(dict.fromkeys(run["agent_id"] for run in declared), _MOST_IN_FILE):
            yield Filed("agent", {"id": key}, _graph(stored, key))
            yield Filed("agent_users", {"id": key}, _users(engine, key, Asked(), run_ids))
