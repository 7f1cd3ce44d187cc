"""The part of the report about rollouts: reward by step and weight version, group variance, drops and backlog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trajstore.engine import Engine
from trajstore.report.layout import evenly, heading, table
from trajstore.report.question import Record
from trajstore.report.wording import retracted_rollouts

_SHOWN_ROWS = 12
VERSIONS = "FROM rollout_versions WHERE list_contains($runs, run_id) ORDER BY weight_version NULLS FIRST"
_BY_STEP = """
    WITH rewarded AS (
        SELECT step, reward FROM rollouts
        WHERE run_id = $run AND session_id IS NULL AND step IS NOT NULL AND abs(reward) < 1e150 AND NOT retracted
    )
    SELECT
        min(step) AS first_step, max(step) AS last_step, count(*) AS rollouts,
        avg(reward) AS mean, stddev_pop(reward) AS deviation
    FROM rewarded
    GROUP BY step // (SELECT (max(step)::HUGEINT - min(step)) // {most} + 1 FROM rewarded)::BIGINT
    ORDER BY first_step
"""
_GROUPS = """
    SELECT
        run_id,
        coalesce(reason, state) AS outcome,
        count(*) AS "groups",
        count(*) / sum(count(*)) OVER (PARTITION BY run_id) AS share,
        avg(reward_variance) AS mean_variance,
        count(*) FILTER (reward_variance = 0) AS without_variance,
        avg(staleness) AS mean_staleness,
        max(staleness) AS max_staleness,
        median(waited_s) AS median_wait_s
    FROM rollout_groups WHERE list_contains($runs, run_id) AND retracted < items
    GROUP BY run_id, outcome ORDER BY "groups" DESC, outcome
"""
_VERSION_COLUMNS = ("weight_version", "items", "mean_reward", "reward_stddev", "share_filtered", "mean_staleness")


def by_step(most: int) -> str:
    """The query for the reward of `$run` by training step. Neighbouring steps are pooled, to give about `most` rows."""
    return _BY_STEP.format(most=most)


def buffers(engine: Engine, chosen: Sequence[Record], *, with_steps: bool) -> list[Record]:
    found: dict[str, Record] = {run["run_id"]: {**run, "versions": [], "outcomes": []} for run in chosen}
    for name, query in (("versions", VERSIONS), ("outcomes", _GROUPS)) if found else ():
        for row in engine.records(query, {"runs": list(found)}):
            found[row.pop("run_id")][name].append(row)
    for buffer in found.values():
        for name in ("items", "served", "dropped", "backlog", "retracted_served"):
            buffer[name] = sum(version[name] for version in buffer["versions"])
        buffer["retracted_rollouts"] = sum(version["retracted"] for version in buffer["versions"])
        buffer["versions"] = [version for version in buffer["versions"] if version["items"]]
        if with_steps:
            buffer["by_step"] = engine.records(by_step(_SHOWN_ROWS), {"run": buffer["run_id"]})
    return list(found.values())


def lines(buffer: Record) -> Iterator[str]:
    yield from heading(buffer["run"])
    fates = ": {served:,} served, {dropped:,} dropped, {backlog:,} in the backlog".format(**buffer)
    is_buffer = buffer["served"] or buffer["dropped"] or buffer["backlog"]  # Rollouts from dumps are none of these.
    yield f"Rollouts       {buffer['items']:,}{fates if is_buffer else ''}"
    if buffer["retracted_rollouts"]:
        yield f"Left out       {retracted_rollouts(buffer)}"
    if steps := buffer["by_step"]:
        yield from ("", "Reward by training step")
        yield from _table(list(steps[0]), steps)
    versions = buffer["versions"]
    if versions and not (steps and [version["weight_version"] for version in versions] == [None]):
        shown = evenly(versions, _SHOWN_ROWS)
        note = f" ({len(shown)} of {len(versions):,})" if len(shown) < len(versions) else ""
        yield from ("", f"By weight version{note}")
        yield from _table([*_VERSION_COLUMNS, "backlog"], shown)
    if outcomes := buffer["outcomes"]:
        yield from ("", "Groups by outcome")
        yield from _table(list(outcomes[0]), outcomes)


def _table(columns: Sequence[str], rows: Sequence[Record]) -> Iterator[str]:
    def cell(name: str, value: object) -> str:
        if isinstance(value, float):
            return f"{value:.1%}" if name.startswith("share") else f"{value:.4g}"
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    heads = [name if name == "outcome" else f">{name.replace('_', ' ')}" for name in columns]
    return table(heads, ([cell(name, row[name]) for name in columns] for row in rows))
