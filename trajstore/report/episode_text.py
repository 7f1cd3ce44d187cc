"""The report on runs of episodes, as lines for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trajstore.export.text_formats import inert
from trajstore.report import agents, curves, episodes
from trajstore.report.layout import evenly, heading, labelled, table
from trajstore.report.question import Record
from trajstore.report.wording import labels, members, number

_CURVE_ROWS = 6
_BAR = 20


def lines(experiment: Record) -> Iterator[str]:
    yield from heading(experiment["experiment"])
    yield from map(inert, labelled(_facts(experiment)))
    for name, section in _SECTIONS.items():
        if block := list(section(experiment[name]) if experiment[name] else ()):
            yield from ("", *block)
        if more := experiment["omitted"].get(name):
            yield f"  and {more:,} more"
    for part in (curves.lines, agents.lines):
        if block := list(part(experiment)):
            yield from ("", *block)


def _facts(found: Record) -> Iterator[tuple[str, str]]:
    endings = episodes.endings(found)
    endings += [f"{found['left_out']:,} left out for a reward that is not finite"] if found["left_out"] else []
    if found["runs"] != [found["experiment"]]:
        yield "Runs", members(found["runs"])
    yield from labels(found)
    yield "Episodes", f"{found['episodes']:,}: {', '.join(endings)}"
    mean = "" if found["mean_steps"] is None else f", {number(found['mean_steps'])} per finished episode"
    yield "Steps", f"{found['steps']:,}{mean}"
    if found["best_episode"]:
        best = f"{number(found['best_reward'])} in episode {found['best_episode']}"
        yield "Joint reward", f"mean {number(found['mean_reward'])}, best {best}"


def _span(first: int, last: int) -> str:
    return f"{first:,}" if first == last else f"{first:,}-{last:,}"


def _curve(points: list[Record]) -> Iterator[str]:
    if len(points) > 1:
        shown = evenly(points, _CURVE_ROWS)
        rows = (
            [
                _span(point["first_episode"], point["last_episode"]),
                f"{point['seeds']:,}",
                *(number(point[name]) for name in ("mean", "lowest", "highest", "mean_steps")),
            ]
            for point in shown
        )
        yield f"Learning curve ({len(shown)} of {len(points)} points)"
        yield from table([">episode", ">seeds", ">mean", ">lowest seed", ">highest seed", ">steps"], rows)


def _lengths(bins: list[Record]) -> Iterator[str]:
    if len(bins) > 1:
        most = max(row["episodes"] for row in bins)
        rows = (
            [_span(row["from_steps"], row["to_steps"]), f"{row['episodes']:,}", "#" * (_BAR * row["episodes"] // most)]
            for row in bins
        )
        yield "Lengths"
        yield from table([">steps", ">episodes", ""], rows)


def _roles(roles: list[Record]) -> Iterator[str]:
    if any(role["agent"] for role in roles):
        rows = (
            [
                role["agent"] or "",
                *(f"{role[name]:,}" for name in ("steps", "rejected_calls")),
                *(number(role[name]) for name in ("mean_return", "lowest", "highest", "mean_raw_return")),
            ]
            for role in roles
        )
        yield "Return per episode, by role"
        yield from table(["role", ">steps", ">rejected", ">mean", ">lowest", ">highest", ">raw mean"], rows)


def _actions(actions: list[Record]) -> Iterator[str]:
    rows = (
        [row["agent"] or "", row["action"], f"{row['calls']:,}", f"{row['share']:.0%}", number(row["mean_reward"])]
        for row in sorted(actions, key=lambda row: row["agent"] or "")
    )
    yield "Action mix"
    yield from table(["role", "action", ">calls", ">share", ">mean credit"], rows)


def _rejections(calls: list[Record]) -> Iterator[str]:
    rows = ([row["agent"] or "", row["action"] or "", row["cause"], f"{row['calls']:,}"] for row in calls)
    yield "Rejected calls"
    yield from table(["role", "action", "cause", ">calls"], rows)


_SECTIONS: dict[str, Callable[[list[Record]], Iterator[str]]] = {
    "learning_curve": _curve,
    "lengths": _lengths,
    "roles": _roles,
    "actions": _actions,
    "rejections": _rejections,
}
