"""The turns of a conversation as the page shows them, whether they are a rollout's or an agent's trajectory's."""

from __future__ import annotations

from collections.abc import Sequence

from trajstore.report.question import Record
from trajstore.ui.listings import cut, fields, parsed

_MOST_CALLS = 50


def shown(turns: Sequence[Record], calls: Sequence[Record], longest: int) -> list[Record]:
    """Each turn with the `calls` at its position. A tool's turn is left out if its call shows that result."""
    found: list[Record] = []
    results: list[tuple[str | None, str | None]] = []
    for turn in turns:
        answers = [result for result in results if result[1] == turn["content"]]
        answers = [result for result in answers if turn["tool_call_id"] in (None, result[0])]
        if turn["role"] == "tool" and answers and not turn["reasoning"]:
            results.remove(answers[0])
            continue
        own = [] if turn["role"] == "tool" else [call for call in calls if call["position"] == turn["position"]]
        results += [(call["tool_call_id"], call["result"]) for call in own[:_MOST_CALLS]]
        texts = {name: cut(turn[name], longest) for name in ("role", "content", "reasoning", "tool_call_id")}
        found.append(
            texts
            | {"position": turn["position"], "more_calls": len(own[_MOST_CALLS:])}
            | {"calls": [_call(call, longest) for call in own[:_MOST_CALLS]]}
        )
    return found


def _call(call: Record, longest: int) -> Record:
    texts = {name: cut(call[name], longest) for name in ("function_name", "tool_call_id", "result")}
    return texts | {"arguments": fields(parsed(call["arguments"]), longest)}
