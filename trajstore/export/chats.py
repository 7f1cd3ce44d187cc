"""A rollout's messages as chat templates expect them, and the points at which the model was asked to answer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.errors import InvalidValueError

Message = dict[str, Any]
_ASKING = ("system", "developer", "user")
_TEXT_PARTS = ("text", "input_text", "output_text")
_HUGE_INTEGER = re.compile(r"[:,\[]\s*-?\d{19}")  # `datasets` refuses a whole file for an integer beyond 64 bits.
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Exchange(NamedTuple):
    """The first `length` messages are a prompt with this hash, and `answer` is what the model said to it."""

    length: int
    prompt: bytes
    answer: tuple[bytes, ...]


def cleaned(messages: Any) -> list[Message] | None:
    """None unless these are messages that all have a role."""
    if type(messages) is not list or not messages:
        return None
    if not all(type(message) is dict and type(message.get("role")) is str for message in messages):
        return None
    return list(map(_cleaned, messages))


def _cleaned(message: Message) -> Message:
    """The message without null values, because chat templates only test for keys, and expect text as the content."""
    content = message.get("content")
    result = {"role": message["role"], "content": _content(message.get("refusal") if content is None else content)}
    if len(message) > 2 or "content" not in message:
        result |= {key: value for key, value in message.items() if key not in result and value not in (None, [])}
        if type(result.get("tool_calls")) is list:
            result["tool_calls"] = list(map(_call, result["tool_calls"]))
    return result


def _content(content: Any) -> str | list[Any]:
    """Parts that are all text become one text, because the templates of text models take nothing else."""
    if content is None or type(content) is str:
        return content or ""
    if type(content) is not list:
        return _content([content]) if _is_part(content) else msgspec.json.encode(content).decode()
    parts = [{"type": "text", "text": part} if type(part) is str else part for part in content]
    if not all(map(_is_part, parts)):
        return msgspec.json.encode(content).decode()
    if all(part["type"] in _TEXT_PARTS and type(part.get("text")) is str for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def _is_part(value: Any) -> bool:
    return type(value) is dict and "type" in value


def _call(call: Any) -> Any:
    """Templates encode the arguments themselves. Those that are no JSON object stay as the model wrote them."""
    match call:
        case {"function": {"arguments": str(text)} as function} if not _HUGE_INTEGER.search(text):
            with suppress(msgspec.DecodeError, RecursionError, InvalidValueError):
                arguments = msgspec.json.decode(text.strip() or "{}", type=dict)
                values.check_depth(arguments)
                return call | {"function": {**function, "arguments": arguments}}
    return call


def says_something(messages: list[Message]) -> bool:
    """Whether the model said anything or called a tool in its last answer."""
    last = max((place for place, message in enumerate(messages) if message["role"] == "assistant"), default=-1)
    for message in reversed(messages[: last + 1]):
        content = message["content"]
        if _asks(message):
            break
        if message["role"] == "assistant" and (
            type(content) is list or content.strip() or "tool_calls" in message or "function_call" in message
        ):
            return True
    return False


def _asks(message: Message) -> bool:
    return message["role"] in _ASKING


def gist(message: Message) -> bytes:
    """Equal for messages that differ only in the ids of tool calls, which are drawn at random."""
    if len(message) > 2:
        message = {key: value for key, value in message.items() if key not in ("id", "tool_call_id")}
        if type(calls := message.get("tool_calls")) is list:
            message["tool_calls"] = [call | {"id": None} if type(call) is dict else call for call in calls]
    return _sorted_json(message)


def exchanges(messages: list[Message], tools: Any) -> Iterator[Exchange]:
    """One for each time that the model answered the user, and one for a last question that it has not answered.

    An answer is the model's turns until the user speaks again. The results of tools are no part of it.
    """
    gists = list(map(gist, messages))
    prompt = blake2b(_sorted_json(tools), digest_size=16)
    for length, message in enumerate(messages, 1):
        prompt.update(gists[length - 1])
        if _asks(message) and (length == len(messages) or messages[length]["role"] == "assistant"):
            end = next((place for place in range(length, len(messages)) if _asks(messages[place])), len(messages))
            answer = tuple(gists[place] for place in range(length, end) if messages[place]["role"] == "assistant")
            yield Exchange(length, prompt.digest(), answer)
