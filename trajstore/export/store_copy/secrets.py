"""Finding the credentials in a store, and taking them out of events.

Settings are masked as at an ingest. A secret that is certain, or that the user names, is also overwritten wherever else
it is, with as many bytes as it had. So the JSON or MessagePack around it stays valid.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from hashlib import shake_128
from typing import Any

import msgspec
import pyarrow.compute as pc
from msgspec.structs import asdict, replace

from trajstore import credentials, events, values
from trajstore.errors import InvalidValueError
from trajstore.events import Event, LinesRead, StepsRecorded, TrialRecorded, ValuesLogged
from trajstore.log.contents import Stream
from trajstore.projection import columns
from trajstore.upgrades import upgraded

SHORTEST = 8
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 1 << 16
_LARGE_BYTES = 1 << 15
# The settings, as JSON, that `upgraded` does not mask.
_SETTINGS: dict[type, tuple[str, ...]] = {
    events.BufferStarted: ("settings", "request"),
    events.ComponentRegistered: ("spec",),
    events.EpisodeStarted: ("metadata",),
    events.RunDeclared: ("hyperparameters",),
    events.RowAnnotated: ("config",),
}
_TEXT = re.compile(rb"[\s -~]{12,}")  # What `strings` would show of a binary file.
_COLUMNS = ("action", "observation", "env_params", "extra", "facts")


def _matches(pattern: bytes, data: bytes) -> bool:
    """Arrow's RE2 is many times faster than `re`, but each call compiles the pattern again."""
    if len(data) < _LARGE_BYTES:
        return re.search(pattern, data) is not None
    return bool(pc.match_substring_regex(columns.column([data], "BLOB"), pattern.decode())[0].as_py())


def _is_suspect(data: bytes) -> bool:
    return _matches(credentials.SUSPECT, data.lower())


def _chunks(file: Stream) -> Iterator[bytes]:
    """They overlap, so that each secret is whole in one of them."""
    before = b""
    while chunk := file.read(_CHUNK_BYTES):
        yield before + chunk
        before = chunk[-_OVERLAP_BYTES:]


def _is_json(text: str | bytes) -> bool:
    try:
        values.from_json(text)
    except (ValueError, RecursionError):
        return False
    return True


def _in_text(text: str) -> Iterator[str]:
    if _is_suspect(text.encode(errors="replace")):
        yield from credentials.secrets_in(values.from_json(text) if text[0] in '{["' and _is_json(text) else text)


def in_event(event: Event) -> Iterator[str]:
    if isinstance(event, StepsRecorded):
        if _is_suspect(zlib.decompress(event.steps)):
            parts = {bytes(part) for step in event.decode() for part in (step.action, step.observation, step.info)}
            for part in parts:
                yield from credentials.secrets_in(values.unpack(part, _no_array))
        return
    texts = [value for value in msgspec.structs.astuple(event) if type(value) is str]
    if isinstance(event, LinesRead):
        for column in (getattr(event.rows, name) for name in _COLUMNS):
            texts += set(column.decode().split("\n")) if _is_suspect(column) else ()
        texts += [text for bad in event.rows.bad.values() for text in bad]
    if _is_suspect("\n".join(texts).encode(errors="replace")):
        for text in texts:
            yield from _in_text(text)


def _no_array(dtype: str, shape: list[int], content: bytes) -> None:
    return None


def in_file(file: Stream) -> Iterator[str]:
    for chunk in _chunks(file):
        if _is_suspect(chunk):
            for text in _TEXT.findall(chunk):
                if _is_suspect(text):
                    yield from credentials.secrets_in(text.decode())


class Secrets:
    def __init__(self, known: Iterable[str]) -> None:
        self._stand_ins: dict[bytes, bytes] = {}
        self._secret_of: dict[bytes, str] = {}
        self.met: set[str] = set()  # Those that have been overwritten, or found in a file.
        for secret in known:
            spellings = {secret}
            for _ in range(2):  # A JSON string may have JSON in it.
                spellings |= {json.dumps(text, ensure_ascii=flag)[1:-1] for text in spellings for flag in (False, True)}
            # NumPy keeps text as UTF-32.
            for text, encoding in [*((text, "utf-8") for text in spellings), (secret, "utf-32-le")]:
                spelled = text.encode(encoding, errors="replace")
                size = len(spelled) // len("*".encode(encoding))
                # The digest keeps two scopes, runs or uids apart that differ only in their secrets.
                stand_in = credentials.HIDDEN + shake_128(secret.encode(errors="replace")).hexdigest(size)
                self._stand_ins[spelled], self._secret_of[spelled] = stand_in[:size].encode(encoding), secret
        longest_first = sorted(self._stand_ins, key=len, reverse=True)
        self._pattern = b"|".join(b"".join(b"\\x%02x" % byte for byte in spelled) for spelled in longest_first)

    def are_in(self, data: bytes) -> bool:
        return bool(self._pattern) and _matches(self._pattern, data)

    def are_in_file(self, file: Stream) -> bool:
        """Reads on after the first, so that all of them count as met."""
        return bool(self._pattern) and sum(self.overwritten(chunk) is not chunk for chunk in _chunks(file)) > 0

    def removed_from(self, event: Event) -> Event:
        if not self._pattern:
            return _masked(event)
        if isinstance(event, StepsRecorded | ValuesLogged):
            name = "steps" if isinstance(event, StepsRecorded) else "calls"
            data = zlib.decompress(getattr(event, name))
            changes: dict[str, Any] = {name: zlib.compress(self.overwritten(data), 1)} if self.are_in(data) else {}
            return replace(event, **changes) if changes else event
        if not self.are_in(data := msgspec.msgpack.encode(event)):
            return _masked(event)
        self.met.update(map(self._secret_of.__getitem__, re.findall(self._pattern, data)))  # Masking may be first.
        if isinstance(event, LinesRead) and event.tail and self.are_in(event.tail):
            event = replace(event, tail=b"*" * len(event.tail))
        cleaned: Event = self.overwritten(_masked(event))
        return cleaned

    def overwritten(self, value: Any) -> Any:
        """A value or an event without the secrets. Bytes that have none are the very same object."""
        if isinstance(value, msgspec.Struct):
            return replace(value, **self.overwritten(asdict(value)))
        if type(value) is dict:
            return {key: self.overwritten(item) for key, item in value.items()}
        if type(value) is tuple:
            return tuple(map(self.overwritten, value))
        if type(value) is str:
            return self.overwritten(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if type(value) is not bytes or not self.are_in(value):
            return value
        result = re.sub(self._pattern, self._stand_in, value)
        for before, after in zip(value.split(b"\n"), result.split(b"\n"), strict=False):
            if before != after and before.startswith((b"{", b"[", b'"')) and _is_json(before) and not _is_json(after):
                raise InvalidValueError(
                    "a secret is not within one JSON string, so overwriting it would spoil a row; "
                    "give only the secret itself, without its name or quotes"
                )
        return result

    def _stand_in(self, match: re.Match[bytes]) -> bytes:
        self.met.add(self._secret_of[match[0]])
        return self._stand_ins[match[0]]


def _masked(event: Event) -> Event:
    """The event with its settings masked. Whatever else `upgraded` changes is left for the readers of the copy."""
    if isinstance(event, LinesRead):
        rows = upgraded(event).rows
        bad = {
            index: (credentials.mask_text(why), credentials.mask_text(line)) for index, (why, line) in rows.bad.items()
        }
        rows = replace(rows, bad=bad, masked=event.rows.masked, facts=credentials.mask_lines(rows.facts))
        tail = event.tail
        if tail and (rows != event.rows or credentials.mask_text(text := tail.decode(errors="replace")) != text):
            tail = b"*" * len(tail)  # Its length is enough to check its chain.
        return event if (rows, tail) == (event.rows, event.tail) else replace(event, rows=rows, tail=tail)
    if isinstance(event, TrialRecorded):
        masked: TrialRecorded = upgraded(event)
        return replace(masked, scope=event.scope, outdated=event.outdated)
    if isinstance(event, events.Retracted) and event.reason:
        return replace(event, reason=credentials.mask_text(event.reason))
    texts = {name: getattr(event, name) for name in _SETTINGS.get(type(event), ())}
    result: Event = replace(
        upgraded(event), **{name: credentials.mask_json(text) for name, text in texts.items() if text}
    )
    return result
