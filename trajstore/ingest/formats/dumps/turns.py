"""The turns of a chat, from a prompt that a trainer has rendered with a chat template and decoded again."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from trajstore.ingest.formats.shared.rollout_rows import Row


class _Template(NamedTuple):
    mark: re.Pattern[str]  # What lies between two turns. Its group is the next one's role.
    most_turns: int | None = None


_ROLE = "(system|user|assistant)"
_TEMPLATES = (
    _Template(re.compile(rf"(?:\A|<\|im_end\|>\n)<\|im_start\|>{_ROLE}\n")),  # ChatML.
    # Llama 3 without its special tokens. Nothing sets its roles off from the text, so only one exchange is trusted.
    _Template(re.compile(rf"{_ROLE}\n\n"), most_turns=3),
    _Template(re.compile(r"(?:\A|\n)(system|user|assistant|tool)\n")),  # ChatML without them, as for Qwen.
    _Template(re.compile(r"(?:\A|\n)(user|model)\n")),  # Gemma.
)
_ORDER = re.compile(r"(system )?(user assistant )+")
# What a template may put at the start of the answer, and how much of that belongs to the answer.
_OPENINGS = {"": "", "<think>\n": "<think>\n", "<think>\n\n</think>\n\n": ""}


def chat(prompt: str, answer: str) -> tuple[list[Row], bool]:
    """The messages, and whether turns were found. If there is any doubt, the whole prompt is one user turn."""
    for template in _TEMPLATES if prompt.startswith(("system\n", "user\n", "<|im_start|>")) else ():
        before, *parts = template.mark.split(prompt)
        roles = [role.replace("model", "assistant") for role in parts[::2]]
        is_short = len(roles) <= (template.most_turns or len(roles))
        if not before and is_short and _ORDER.fullmatch(" ".join([*roles, ""])) and parts[-1] in _OPENINGS:
            contents = [*parts[1:-1:2], _OPENINGS[parts[-1]] + answer]
            return [turn(*pair) for pair in zip(roles, contents, strict=True)], True
    return [turn("user", prompt), turn("assistant", answer)], False


def turn(role: str, content: Any) -> Row:
    return {"role": role, "content": content}
