"""The images in an observation, as PNG data URLs. Their number and size are bounded. This needs NumPy."""

from __future__ import annotations

import base64
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from trajstore.report.question import Record

_SHORTEST_SIDE = 5
_LONGEST_SIDE = 320
_MOST_ARRAYS = 6
_MOST_FRAMES = 4
_MOST_PARTS = 200
_DARK = 32  # Bytes below this are codes, as in a grid world, and would all look black.


def pictures(observation: Any) -> list[Record]:
    """For each array that looks like an image or a stack of them: its `name`, its `frames` and `about`."""
    found = list(islice(_arrays(observation, ""), _MOST_ARRAYS + 1))
    drawn = [_picture(*image) for image in found[:_MOST_ARRAYS]]
    if found[_MOST_ARRAYS:]:
        drawn[-1]["about"] += "; further arrays are not drawn"
    return drawn


def _arrays(value: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(value, list) and value and type(value[0]) is list:  # An array that was read from JSON.
        with suppress(ValueError):
            array = np.array(value)
            value = array if array.dtype.kind in "biuf" else value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and (frames := _frames(value)) is not None:
            yield name, value, frames
    elif isinstance(value, dict | list):
        for key, part in islice(value.items() if isinstance(value, dict) else enumerate(value), _MOST_PARTS):
            yield from _arrays(part, f"{name}.{key}" if name else str(key))


def _frames(array: Any) -> Any:
    """The array with the axes frame, row, column and colour, or None if it is no image.

    The channels are the shorter of the outer axes. Three are colours, a multiple of three is a stack of colour frames,
    and any other number is a stack of grey ones.
    """
    if not (2 <= array.ndim <= 4 and array.size):
        return None
    stack = array[None, :, :, None] if array.ndim == 2 else array[None] if array.ndim == 3 else array
    if stack.shape[1] < stack.shape[3]:
        stack = np.moveaxis(stack, 1, 3)
    _, height, width, channels = stack.shape
    if min(height, width) < _SHORTEST_SIDE:
        return None
    colours = 1 if channels % 3 else 3
    return np.moveaxis(stack.reshape(-1, height, width, channels // colours, colours), 3, 1).reshape(
        -1, height, width, colours
    )


def _picture(name: str, array: Any, frames: Any) -> Record:
    about = [f"{array.dtype.name} ({', '.join(map(str, array.shape))})"]
    if len(frames) > _MOST_FRAMES:
        about.append(f"the first {_MOST_FRAMES} of {len(frames):,} frames")
    frames = frames[:_MOST_FRAMES]
    if array.dtype != np.uint8 or 0 < frames.max() < _DARK:
        frames, low, high = _as_bytes(frames.astype(np.float64))
        about.append(f"black is {low:.6g} and white {high:.6g}")
    if (times := -(-max(frames.shape[1:3]) // _LONGEST_SIDE)) > 1:
        frames = _shrunk(frames, times)
        about.append(f"at 1/{times} size")
    return {"name": name[:200], "about": ", ".join(about), "frames": list(map(_png, frames))}


def _as_bytes(frames: Any) -> tuple[Any, float, float]:
    """Values from 0 to 1 or to 255 keep that scale, so that one step can be compared with the next."""
    finite = frames[np.isfinite(frames)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if low >= 0 and (high <= 1 or _DARK <= high <= 255):
        low, high = 0, 1 if high <= 1 else 255
    kept = np.clip(np.nan_to_num(frames, nan=low), low, high)
    shares = (kept / 2 - low / 2) / (high / 2 - low / 2 or 1)  # The halves cannot overflow.
    return np.rint(255 * shares).astype(np.uint8), low, high


def _shrunk(frames: Any, times: int) -> Any:
    """Pixels are averaged and not skipped, so that a thin line stays visible."""
    for axis in (1, 2):
        starts = np.arange(0, frames.shape[axis], times)
        sizes = np.diff(starts, append=frames.shape[axis]).reshape(-1, *[1] * (3 - axis))
        frames = np.add.reduceat(frames, starts, axis, dtype=np.int32) // sizes
    return frames.astype(np.uint8)


def _png(frame: Any) -> str:
    height, width, colours = frame.shape
    rows = np.pad(frame.reshape(height, -1), ((0, 0), (1, 0)))  # Each row starts with 0, for no filter.
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2 if colours == 3 else 0, 0, 0, 0),
        b"IDAT" + zlib.compress(rows.tobytes(), 3),
        b"IEND",
    )
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()
