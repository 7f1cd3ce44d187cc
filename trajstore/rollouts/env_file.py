"""Reads settings for `serve --env` from SAfactory's env.sh. The file is a real bash script, so bash runs it."""

from __future__ import annotations

import difflib
import math
import os
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError, reason

_TIMEOUT_S = 60
# The file's own output is discarded, because it may echo secrets. Its variables go to a separate file descriptor.
_SCRIPT = 'set -a; source "$0"; set +eux; command -p env -0 >&{fd}'


def _integer(least: int, most: int = 1 << 31) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return read


def _seconds(text: str) -> float:
    try:
        if math.isfinite(seconds := float(text)):
            return max(seconds, 0)
    except ValueError:
        pass
    raise ValueError("a number of seconds")


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return text.lower() in ("1", "true", "yes", "on")


# For each setting, its parser and its environment variables. The first variable that is set wins.
_VARIABLES: dict[str, tuple[Callable[[str], Any], tuple[str, ...]]] = {
    "host": (str, ("BUFFER_SERVER_HOST", "ROLLBUF_HOST")),
    "port": (_integer(0, 65535), ("BUFFER_SERVER_PORT", "ROLLBUF_PORT")),
    "group_size": (_integer(1), ("RL_GROUP_SIZE", "SLIME_N_SAMPLES_PER_PROMPT")),
    "batch_groups": (_integer(1), ("RL_ROLLOUT_GROUP_BATCH_SIZE", "SLIME_ROLLOUT_BATCH_SIZE")),
    "batch_items": (_integer(1), ("RL_GLOBAL_BATCH_SIZE", "SLIME_GLOBAL_BATCH_SIZE")),
    "off_by_n": (_integer(0), ("RL_OFF_BY_N",)),
    "dapo": (_switch, ("DAPO_filter",)),
    "expire_after": (_seconds, ("AIEVOBOX_BUFFER_INCOMPLETE_GROUP_TTL_SECONDS",)),
    "token": (str, ("TRAJSTORE_TOKEN",)),
}
_NAMES = [*(name for _, names in _VARIABLES.values() for name in names), "AIEVOBOX_DB_URL", "STORAGE_TYPE"]


def source(path: Path) -> dict[str, str]:
    """Source the file in bash, starting from this process's environment, and return the resulting variables."""
    try:
        path.open("rb").close()
        file = str(path.absolute())
        if _bash(["-n", file]):
            raise InvalidValueError(f"{path} is not valid bash; `bash -n {path}` says where")
        with tempfile.TemporaryFile() as output:
            status = _bash(["-c", _SCRIPT.format(fd=output.fileno()), file], output.fileno())
            output.seek(0)
            entries = os.fsdecode(output.read()).split("\0")[:-1]
    except OSError as error:
        raise InvalidValueError(f"cannot run {path} with bash: {reason(error)}") from error
    except subprocess.TimeoutExpired:
        raise InvalidValueError(f"{path} did not finish within {_TIMEOUT_S} s") from None
    if status or not entries:
        raise InvalidValueError(f"{path} exited with status {status} before its end; `bash {path}` shows why")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _bash(arguments: list[str], *keep: int) -> int:
    null = subprocess.DEVNULL
    return subprocess.run(
        ["bash", *arguments], stdin=null, stdout=null, stderr=null, pass_fds=keep, timeout=_TIMEOUT_S, check=False
    ).returncode


def settings_in(variables: Mapping[str, str], flags: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, Any]:
    """Merge the flags with the settings found in the variables. Flags take precedence."""
    _warn_of_near_misses(variables, warn)
    found = dict(flags)
    for setting, (read, names) in _VARIABLES.items():
        given = {name: text for name in names if (text := variables.get(name, "").strip())}
        if given and setting not in flags:
            name, text = next(iter(given.items()))
            try:
                found[setting] = read(text)
            except ValueError as error:
                raise InvalidValueError(f"{name} must be {error}, not {text[:40]!r}") from None
            if len(set(given.values())) > 1:
                warn(f"{' and '.join(given)} differ; {name} is used")
    items = found.pop("batch_items", None)
    if items and "group_size" in found:
        found.setdefault("batch_groups", max(items // found["group_size"], 1))
    url = variables.get("AIEVOBOX_DB_URL")
    if url and "database" not in flags:
        if (variables.get("STORAGE_TYPE") or "sqlite").lower() != "sqlite":
            warn("STORAGE_TYPE is not sqlite, so no database is read")
        elif url.startswith("sqlite://"):
            found["database"] = Path(url.removeprefix("sqlite://").partition("?")[0].replace("//", "/", 1))
        else:  # The value is not shown: a URL may hold a password.
            raise InvalidValueError("AIEVOBOX_DB_URL must be sqlite:/// followed by an absolute path")
    return found


def _warn_of_near_misses(names: Collection[str], warn: Callable[[str], None]) -> None:
    known = {name.upper(): name for name in _NAMES}
    for name in sorted(set(names) - set(_NAMES)):
        for close in difflib.get_close_matches(name.upper(), known, 1, 0.9):
            warn(f"{name} is not a setting; did you mean {known[close]}?")
