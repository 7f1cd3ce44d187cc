"""The one list of formats, which `ingest`, `--dry-run` and `watch` all use.

A built-in format is a module in this folder, or the module `format` of a subfolder, with a list named `FORMATS`.
Another package names a `Format` subclass in the entry-point group `trajstore.formats`.
"""

from __future__ import annotations

import copy
import fnmatch
import importlib
import os
import pkgutil
import re
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from trajstore.errors import InvalidValueError
from trajstore.ingest import sources
from trajstore.ingest.formats.protocol import File, Format, Importer, OnError, Run, Sidecars
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.summary import Notice

ENTRY_POINTS = "trajstore.formats"
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_T = TypeVar("_T")
_plug_in_failures: dict[str, Notice] = {}


@cache
def formats() -> list[Format]:
    found: list[Format] = []
    for module in pkgutil.iter_modules([os.path.dirname(__file__)]):
        if module.name != "shared":
            name = f"{__package__}.{module.name}{'.format' * module.ispkg}"
            found += getattr(importlib.import_module(name), "FORMATS", ())
    return sorted([*found, *_plug_ins()], key=lambda format: format.priority)


def _plug_ins() -> Iterator[Format]:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            format = entry.load()()
            if not (isinstance(format, Format) and isinstance(format.name, str) and isinstance(format.priority, int)):
                raise TypeError("it is not a subclass of Format with a name")
            for what in ("suffixes", "names", "telltales", "job_folders"):
                texts = getattr(format, what)
                if not isinstance(texts, tuple | list) or not all(isinstance(text, str) for text in texts):
                    raise TypeError(f"its {what} are not a tuple of texts")
            _job_folders_of([format])
        except (Exception, SystemExit) as error:
            _note_failure(entry.name, "could not be loaded", error)
        else:
            yield format


def _note_failure(name: str, what: str, error: BaseException) -> None:
    _plug_in_failures.setdefault(name, Notice(f"the format plug-in {name}", f"it {what}: {_described(error)}"))


def _described(error: BaseException) -> str:
    """The error, with the last place outside trajstore that it passed."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def plug_in_failures() -> list[Notice]:
    """The first failure of each plug-in in this process."""
    return list(_plug_in_failures.values())


def _is_built_in(format: Format) -> bool:
    return type(format).__module__.startswith("trajstore.")


def ask(format: Format, question: Callable[..., _T], *arguments: object) -> _T | None:
    """A plug-in that fails gives no answer, and the other formats are still asked."""
    try:
        return question(*arguments)
    except (OSError, InvalidValueError):
        raise
    except Exception as error:
        if _is_built_in(format):
            raise
        _note_failure(format.name, f"failed on {getattr(arguments[0], 'path', arguments[0])}", error)
        return None


@cache
def _overriding(method: str) -> list[Format]:
    return [format for format in formats() if getattr(type(format), method) is not getattr(Format, method)]


def _answers(method: str, *arguments: object) -> Iterator[Any]:
    """What the formats that have such a method answer, without the empty answers."""
    return filter(None, (ask(format, getattr(format, method), *arguments) for format in _overriding(method)))


@cache
def suffixes() -> tuple[str, ...]:
    return tuple({suffix.lower() for format in formats() for suffix in format.suffixes})


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


@cache
def _all_patterns(attribute: str) -> re.Pattern[str]:
    return _any_of(tuple(pattern for format in formats() for pattern in getattr(format, attribute)))


def _job_folders_of(some: list[Format]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for format in some for pattern in format.job_folders) or "(?!)")


@cache
def job_folders() -> re.Pattern[str]:
    return _job_folders_of(formats())


def _claims(format: Format, plain: str) -> bool:
    has_suffix = any(plain.endswith(suffix.lower()) for suffix in format.suffixes)
    return has_suffix or _any_of(tuple(format.names)).match(plain) is not None


def is_candidate(name: str) -> bool:
    """Whether a file in a folder may hold results, by its name."""
    plain = name.lower().removesuffix(".gz")
    is_claimed = plain.endswith(suffixes()) or _all_patterns("names").match(plain) is not None
    return is_claimed and name[0] != "." and plain not in sources.ENV_FILES


def is_result(path: str, encoding: str | None = None, options: Options = NO_OPTIONS) -> bool:
    """Whether to load a file that was met in a folder. An unrelated one costs one short read."""
    name = os.path.basename(path)
    if name in sources.TRAJECTORY_FILES:
        return True
    if not is_candidate(name):
        return False
    file = File(sources.identify(Path(path))._replace(encoding=encoding, options=options))
    asked = (one for one in formats() if _claims(one, name.lower().removesuffix(".gz")))
    try:
        return any(ask(one, one.is_found_in_folder, file) for one in asked)
    except (OSError, InvalidValueError):
        # If its start could be read, a format has claimed it, and loading it will say what is wrong.
        return "start" in vars(file) or sources.is_trajectory(name)


def is_left_out(file: File) -> bool:
    """Whether a format knows a file that it does not load from a folder, such as a second copy of a log."""
    plain = file.path.name.lower().removesuffix(".gz")
    return any(ask(one, one.runs, file) is not None for one in formats()[:-1] if _claims(one, plain))


def is_telltale(plain: str) -> bool:
    return _all_patterns("telltales").match(plain) is not None


def why_not_loaded(file: File) -> str | None:
    plain = file.path.name.lower().removesuffix(".gz")
    answers = (ask(one, one.why_not_loaded, file) for one in formats() if _any_of(tuple(one.telltales)).match(plain))
    return next((answer for answer in answers if answer is not None), None)


def check_folder(folder: str, found: list[str], on_error: OnError) -> None:
    for format in _overriding("check_folder"):
        ask(format, format.check_folder, folder, found, on_error)


def runs_in(file: File) -> list[Run]:
    """The runs in a file. There are none while it is empty. The last format raises if no other has taken it."""
    answers = (ask(format, _guarded_runs, file, format) for format in formats())
    return next(runs for runs in answers if runs is not None)


def _guarded_runs(file: File, format: Format) -> list[Run] | None:
    """If a plug-in's parser fails, its file is reported as unreadable, and is tried again by the next ingest."""
    runs = format.runs(file)
    if runs is None or _is_built_in(format):
        return runs

    if not isinstance(runs, list) or not all(isinstance(run, Run) for run in runs):
        raise TypeError("runs must return None, or what read_lines or read_table returns")

    def guarded(method: Callable[[Any], Any], argument: object) -> Any:
        try:
            return method(argument)
        except Exception as error:
            raise InvalidValueError(f"the format plug-in {format.name} failed: {_described(error)}") from error

    runs = [Run(source, copy.copy(parser)) for source, parser in runs]
    for _, parser in runs:
        for name in ("parse", "is_filler", "is_whole", "fingerprint", "agrees_with"):
            if method := getattr(parser, name):
                setattr(parser, name, partial(guarded, method))
    return runs


def importer_of(file: File) -> Importer | None:
    if file.source.url or file.source.in_iteration_folder:
        return None
    return next((one for one in formats() if isinstance(one, Importer) and ask(one, one.recognises, file)), None)


def companions(path: Path) -> list[Path]:
    return sorted({other for others in _answers("companions", path) for other in others})


def options_folder(path: Path) -> Path | None:
    return next(_answers("options_folder", path), None)


def sidecars(source: sources.Source, on_error: OnError) -> Sidecars | None:
    return next(_answers("sidecars", source, on_error), None)
