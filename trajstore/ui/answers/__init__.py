"""What the front end can ask for. Each module here serves one screen.

A function that is marked `@answer` takes the engine and the request's parameters, and returns plain data. The front end
calls it by its name, with `ask`. One that is marked `@in_file` gives the answers that a report's file should hold.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.report.question import Question, Record


class Asked(dict[str, str]):
    """A request's parameters."""

    def __missing__(self, name: str) -> str:
        raise InvalidValueError(f"the address lacks the parameter {name!r}")

    def count(self, name: str, default: int = 0) -> int:
        text = self.get(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 18):
            raise InvalidValueError(f"{name} must be a whole number from 0, not {text!r}")
        return int(text)


class Filed(NamedTuple):
    """An answer in a report's file, with the request that gets it."""

    name: str
    asked: Mapping[str, str]
    data: Any


Answer = Callable[[Engine, Asked], Any]
Filer = Callable[[Engine, Question, Record], Iterable[Filed]]  # The record is the report, as `model.build` gives it.
_A = TypeVar("_A", bound=Answer)
_F = TypeVar("_F", bound=Filer)
_answers: dict[str, Answer] = {}
_filers: list[Filer] = []


def answer(function: _A) -> _A:
    _answers[function.__name__] = function
    return function


def in_file(function: _F) -> _F:
    _filers.append(function)
    return function


@cache
def registered() -> tuple[dict[str, Answer], list[Filer]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _answers, _filers
