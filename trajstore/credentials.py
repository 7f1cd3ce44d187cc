"""Keeping credentials out of everything that is stored.

A well-known credential says who may run a job and not what it measures, so it is left out or shown as `***`. Any other
value that looks secret may matter, so it becomes a digest, which still tells two values apart.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from trajstore import values
from trajstore.events import Rows

HIDDEN = "***"
WELL_KNOWN = frozenset(
    (
        *("HF_TOKEN", "HF_HUB_TOKEN", "HF_API_TOKEN", "HF_ACCESS_TOKEN"),
        *("HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HUGGINGFACE_TOKEN", "HUGGINGFACEHUB_API_TOKEN"),
        *("NGC_API_KEY", "NGC_CLI_API_KEY", "NVIDIA_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"),
        *("WANDB_API_KEY", "COMET_API_KEY", "NEPTUNE_API_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_CLIENT_SECRET"),
        *("GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN", "DOCKER_PASSWORD", "SLURM_JWT"),
    )
)
# Every name that `is_secret` accepts has one of these in it, and so does every value that is secret by its shape.
_HINT = re.compile(b"token|key|secret|pass|pwd|credential|auth|jwt|_pat|://|hf_|nvapi-|gh[pos]_|glpat-|sk-|bearer ")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*|\d+")
_ALWAYS = {"SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "APIKEY", "AUTHORIZATION"}
_AFTER_SECRET = {"KEY", "TOKEN", "ID", "VALUE", "B", "BASE"}  # As in SECRET_KEY or PASSWORD_B64, but not PASSWORD_FILE.
_IN_VARIABLES = {"TOKEN", "KEY", "PASS", "PWD", "PAT", "AUTH", "JWT"}
_GRANTS_ACCESS = {"API", "ACCESS", "AUTH", "BEARER", "PRIVATE", "REFRESH", "SESSION", "LICENSE", "HF", "WANDB", "NGC"}
_RUN_TOGETHER = (  # The endings of names such as PGPASSWORD, whose words nothing separates.
    *("PASSWORD", "PASSWD", "SECRET", "SECRETKEY", "SSHPASS"),
    *(f"{first}{last}" for first in sorted(_GRANTS_ACCESS) for last in ("TOKEN", "KEY")),
)
# These make a token a tokenizer's and a key a mapping's.
_ORDINARY = {"BOS", "EOS", "PAD", "UNK", "SEP", "CLS", "MASK", "STOP", "START", "END", "FIRST", "PER", "MAX", "MIN"}
_ORDINARY |= {"SORT", "CACHE", "INPUT", "OUTPUT", "LABEL", "TEXT", "PROMPT", "METRIC", "PUBLIC", "FORWARD", "BACKWARD"}
_NO_SECRET = re.compile(
    r"(?s:.{0,3})|true|false|none|null|\$\{?\w+\}?|\$\(.*\)|sha256:[0-9a-f]{16}|\[(?:'\*\*\*',? ?)+\]", re.I
)
_LONG = 12  # A secret of this length does not occur by chance.
_OPAQUE = re.compile(r"(?=.*\d)[\w.+/=-]{16,}")
_TOKEN_SHAPE = re.compile(
    r"(?<![\w-])(?:hf_[A-Za-z0-9]{30,}|nvapi-[\w-]{30,}|gh[pos]_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]*[A-Za-z0-9]{16})[\w-]{32,})"
)
_URL_LOGIN = re.compile(r"(://(?!sha256:)[^\s/:@]*:)([^\s/@]+)(?=@)")
_URL_TOKEN = re.compile(r"(://)([\w.%+=-]{12,})(?=@)")  # A token in place of the user's name.
_URL_SIGNATURE = re.compile(r"([?&](?:[\w-]*[-_])?(?:token|sig|signature|credential|key)=)([^\s\"'&\\]+)", re.I)
_NAME_THEN_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?:(?<=\w)["']*+(?:=|: ?)|(?<=\w) +(?!-))"""
    r"""(?=(?P<quote>\\?["']*+)(?P<value>(?<=')[^'\n]+|(?<=")[^"\n]+?(?=\\?"|$)|[^\s"',;&\\}]+))""",
    re.MULTILINE,
)
_SCHEME = re.compile(r"\b((?:Bearer|Basic) +)([\w.+/=-]{8,})")
_LOGINS = (_URL_LOGIN, _URL_TOKEN, _URL_SIGNATURE, _SCHEME)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\w\s+/=:,]|\\+[nr]|-(?!-))*)")
_KEY_LINE = re.compile(r"(?:\\+[nr])*([A-Za-z0-9+/=]{16,})")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,15}\d)[A-Za-z0-9]{16}|\A(?=.*\d)[^\s/.:()\[\]<>{}$]+\Z")
_PASSWORD = re.compile(r"(?i)(passw(or)?d|passphrase|secret(_?key)?)$")
# A quick test for `secrets_in`, on text or MessagePack in lower case. RE2 runs it too, so it has no lookaround.
SUSPECT = (
    rb"(token|key|secret|pass|pwd|credential|auth|jwt|pat|sig)[\w-]{0,12}"
    rb"([\x22'\\]* ?[=:] ?\[?(\\*[\x22'][^\x00-\x20\x22]{12}|[!#-+\--~]{12})"
    rb"|[\x91-\x9f]?([\xac-\xbf]|\xd9(?s:.)|\xda(?s:..))[!-~]{12})"
    rb"|(--[\w.-]+|bearer|basic) +[\x22'\\]*[!-~]{12}|://[!-.0-~]{12,}@"
    rb"|(hf_|nvapi-|gh[pos]_|glpat-|sk-)[\w-]{20}|private key-"
)


def may_hold_secret(text: str | bytes) -> bool:
    """A quick test of any text. False means that there is nothing to mask.

    Without their numbers most lines of a sweep are alike, so few have to be searched.
    """
    data = text if isinstance(text, bytes) else text.encode(errors="replace")
    lines = set(data.translate(None, b"0123456789.").split(b"\n"))
    return any(_has_hint(line) if len(line) < 4096 else _has_hint.__wrapped__(line) for line in lines)


@lru_cache(1024)
def _has_hint(line: bytes) -> bool:
    return _HINT.search(line.lower()) is not None


def is_well_known(name: str) -> bool:
    return name.rpartition(".")[2].lstrip("-").replace("-", "_").upper() in WELL_KNOWN


def without_well_known(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not is_well_known(name)}


def is_secret(name: str, value: str) -> bool:
    """Whether a setting of this name and value looks like a credential. `MAX_TOKENS` and `eos_token` do not."""
    if _NO_SECRET.fullmatch(value):
        return False
    by_name = _is_secret_name(name)
    return _OPAQUE.fullmatch(value) is not None if by_name is None else by_name


@lru_cache(4096)
def _is_secret_name(name: str) -> bool | None:
    """Whether the name alone makes a setting secret. None leaves it to the value."""
    if is_well_known(name):
        return True
    last_part = name.rpartition(".")[2]
    words = ["", "", *(word.upper() for word in _WORD.findall(last_part) if not word.isdigit())]
    *_, before, last = words
    if last in _ALWAYS or last.endswith(_RUN_TOGETHER) or (last in _AFTER_SECRET and not _ALWAYS.isdisjoint(words)):
        return True
    if last not in _IN_VARIABLES or before in _ORDINARY or words[2] in ("USE", "ENABLE", "DISABLE", "NUM"):
        return False
    if (last_part.isupper() and (before or last == "TOKEN")) or before in _GRANTS_ACCESS:
        return True
    return None if last == "TOKEN" else False


def stand_in(name: str, value: str) -> str:
    """What is stored in place of a secret."""
    return HIDDEN if is_well_known(name) else f"sha256:{sha256(value.encode(errors='replace')).hexdigest()[:16]}"


def is_stand_in(value: object) -> bool:
    return type(value) is str and re.search(r"\*\*\*|sha256:[0-9a-f]{16}\b", value) is not None


def mask(value: Any, found: dict[str, str] | None = None, name: str = "") -> Any:
    """A plain value with its secrets replaced. `found` collects the stand-in of each secret, by the secret."""
    if type(value) is dict:
        return {  # A key may be a whole argument, such as `--password abc`.
            _masked_key(key) if type(key) is str else key: mask(item, found, key if type(key) is str else "")
            for key, item in value.items()
        }
    if type(value) is list:
        return [mask(item, found, name) for item in value]
    if type(value) is str or (type(value) is int and "passw" in name.lower()):
        if is_secret(name, text := str(value)):
            is_placeholder = is_well_known(name) and text.isalpha() and len(text) < _LONG  # Such as `dummy`.
            return ({} if found is None or is_placeholder else found).setdefault(text, stand_in(name, text))
        if type(value) is str:
            return mask_text(value, found and {secret: new for secret, new in found.items() if len(secret) >= _LONG})
    return value


@lru_cache(4096)
def _masked_key(key: str) -> str:
    """Every step of a sweep has the same keys."""
    return mask_text(key)


def mask_text(text: str, known: Mapping[str, str] | None = None) -> str:
    """A command, script or message with its secrets replaced: the `known` ones, and any that look secret."""
    for secret in sorted(known or (), key=len, reverse=True):
        if secret in text:  # A short secret may be an ordinary word too, so it must stand alone.
            pattern = re.escape(secret) if len(secret) >= _LONG else rf"(?<![\w./-]){re.escape(secret)}(?![\w./-])"
            text = re.sub(pattern, (known or {})[secret], text)
    if not may_hold_secret(text):
        return text
    for login in _LOGINS:
        text = login.sub(lambda m: m[0] if _NO_SECRET.fullmatch(m[2]) else m[1] + stand_in("", m[2]), text)
    parts, done = [], 0
    for match in _secret_settings(text):
        if match.start() >= done:
            parts += [text[done : match.start("value")], stand_in(match["name"], match["value"])]
            done = match.end("value")
    # A file's name can have a token's shape by chance, so the digest must keep two of them apart.
    return _TOKEN_SHAPE.sub(lambda m: stand_in("", m[0]), "".join(parts) + text[done:])


def _secret_settings(text: str) -> Iterator[re.Match[str]]:
    for match in _NAME_THEN_VALUE.finditer(text):
        name, value = match["name"], match["value"]
        is_setting = name.startswith("--") or not match[0][len(name) :].isspace()
        if is_setting and value not in ("Bearer", "Basic") and is_secret(name, value):
            yield match


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The secrets in a plain value that are certain enough to be removed from any text, also from a conversation.

    `mask` takes more for secret, such as the value of `OBS_KEY`, or the word after "the secret:".
    """
    if type(value) is dict:
        for key, item in value.items():
            yield from secrets_in(key)
            yield from secrets_in(item, key if type(key) is str else "")
    elif type(value) is list:
        for item in value:
            yield from secrets_in(item, name)
    elif type(value) is str and len(value) >= _LONG:
        if value.isprintable() and " " not in value and is_secret(name, value):
            is_certain = (is_well_known(name) or _PASSWORD.search(name)) and name.lower() not in value.lower()
            if _is_distinctive(value) and (is_certain or _RANDOM.search(value)):
                yield value
        if may_hold_secret(value):
            found = [match[2] for login in _LOGINS for match in login.finditer(value)]
            found += [match["value"] for match in _secret_settings(value.replace(" = ", "="))]
            yield from (text for text in found if _is_distinctive(text) and _RANDOM.search(text))
            yield from _TOKEN_SHAPE.findall(value)
            yield from (line for key in _PRIVATE_KEY.findall(value) for line in _KEY_LINE.findall(key))


def _is_distinctive(text: str) -> bool:
    return len(text) >= _LONG and text.isprintable() and not is_stand_in(text) and not is_like_a_number(text)


def is_like_a_number(text: str) -> bool:
    return not text.strip("0123456789.eE+-")


def mask_json(text: str) -> str:
    """The very same text if it has nothing to mask."""
    if not may_hold_secret(text):
        return text
    value = values.from_json(text)
    masked = values.to_json(mask(value))
    return text if masked == text or masked == values.to_json(value) else masked


def mask_lines(column: bytes) -> bytes:
    """A column with one JSON value on each line. It is the very same object if nothing in it looks secret."""
    if not may_hold_secret(column):
        return column
    return "\n".join(map(lru_cache(1024)(mask_json), column.decode().split("\n"))).encode()


def mask_packed(parts: bytes) -> bytes:
    """The exact form of a trial's parts, masked as their JSON is."""
    unpacked = values.unpack(parts)
    return values.pack({name: part if name == "observation" else mask(part) for name, part in unpacked.items()})


def mask_rows(rows: Rows) -> Rows:
    """Trials without secrets in their settings or bad lines. Their digests stay those of the real values."""
    changes: dict[str, Any] = {"masked": True}
    for name in ("action", "env_params", "extra"):
        column = getattr(rows, name)
        if (masked := mask_lines(column)) is not column:
            changes[name] = masked
    if len(changes) > 1:
        changes["exact"] = {index: mask_packed(parts) for index, parts in rows.exact.items()}
    if changes.get("action", rows.action) != rows.action:
        changes["alike"] = {}  # A number may have become text.
    bad = {index: (mask_text(cause), mask_text(line)) for index, (cause, line) in rows.bad.items()}
    return replace(rows, bad=bad, **changes)
