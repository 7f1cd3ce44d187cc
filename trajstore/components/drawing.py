"""Draws a component graph as a text tree, Mermaid or DOT. The output is linear in the size of the graph."""

from __future__ import annotations

from collections.abc import Iterator

from trajstore.components.graph import Component, Graph

# Levels beyond this are numbered instead of indented. Otherwise the output would grow quadratically with depth.
_DEEPEST = 30


def describe(component: Component) -> str:
    facts = [component.name, component.id[:12]]
    if component.kind == "reference":
        facts.append(f"[resolved to {component.resolved_id[:12]}]" if component.resolved_id else "[unresolved]")
    elif what := component.class_name or component.spec.get("type"):
        facts.insert(1, str(what))
    if component.sources and not component.sources[0].hash:
        facts.append("[source not found]")
    return "  ".join(facts)


def tree(graph: Graph) -> Iterator[str]:
    """A component is expanded once. An edge back to one of its own ancestors is marked as a cycle."""
    yield describe(graph.root)
    seen, ancestors = {graph.root.id}, {graph.root.id}
    path = [(graph.root, "", enumerate(graph.root.dependencies, 1))]
    while path:
        parent, indent, edges = path[-1]
        for number, edge in edges:
            last, target = number == len(parent.dependencies), graph.members[edge.id]
            line = indent + ("└─ " if last else "├─ ") + (f"(level {len(path)}) " if len(path) > _DEEPEST else "")
            line += "" if edge.attribute == target.name else f"{edge.attribute}: "
            if edge.id in seen:
                yield f"{line}{target.name}  {'(cycle)' if edge.id in ancestors else '(see above)'}"
                continue
            yield line + describe(target)
            seen.add(edge.id)
            ancestors.add(edge.id)
            deeper = indent + ("" if len(path) > _DEEPEST else "   " if last else "│  ")
            path.append((target, deeper, enumerate(target.dependencies, 1)))
            break
        else:
            ancestors.remove(path.pop()[0].id)


def mermaid(graph: Graph) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + "".join(c if c.isalnum() or c in " _.=-" else f"#{ord(c)};" for c in text) + '"'

    yield "flowchart TD"
    for key, component in graph.members.items():
        yield f"  c{key}[{quoted(describe(component))}]"
    for key, component in graph.members.items():
        yield from (f"  c{key} -->|{quoted(edge.attribute)}| c{edge.id}" for edge in component.dependencies)


def dot(graph: Graph) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    yield "digraph agent {"
    for key, component in graph.members.items():
        style = ", style=dashed" if component.package else ""
        yield f"  c{key} [label={quoted(describe(component))}, shape=box{style}];"
    for key, component in graph.members.items():
        yield from (f"  c{key} -> c{edge.id} [label={quoted(edge.attribute)}];" for edge in component.dependencies)
    yield "}"
