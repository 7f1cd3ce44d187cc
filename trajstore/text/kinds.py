"""Saying what kind of file one is that holds no results which can be read."""

from __future__ import annotations

import re
from pathlib import Path, PurePath

from trajstore.text import lines

_UNPACK = "unpack it first"
_SAVE = "save the results as CSV, JSON or Parquet"
_PICKLE = f"a Python pickle, which is never opened because it can run code; {_SAVE}"
_BY_START = [
    (re.compile(pattern, re.DOTALL), kind)
    for pattern, kind in [
        (rb"PK\x03\x04.{26}[^/]*/data\.pkl", f"a PyTorch checkpoint, which is never opened; {_SAVE}"),
        (rb"PK\x03\x04.{26}[\w.-]+\.npy", f"a NumPy .npz archive; {_SAVE}"),
        (rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file; save it as .xlsx or CSV"),
        (rb"PK(?:\x03\x04|\x05\x06)", f"a zip archive; {_UNPACK}"),
        (rb".{257}ustar[ \0]", f"a tar archive; {_UNPACK}"),
        (rb"BZh[1-9]1AY&SY", f"compressed with bzip2; {_UNPACK}"),
        (rb"\xfd7zXZ\0", f"compressed with xz; {_UNPACK}"),
        (rb"\x28\xb5\x2f\xfd", f"compressed with Zstandard; {_UNPACK}"),
        (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", f"a 7z or RAR archive; {_UNPACK}"),
        (rb"\x80[\x02-\x05]|\((?:dp|lp)[01]\n", _PICKLE),
        (rb"\x89HDF\r\n", f"an HDF5 file; {_SAVE}"),
        (rb"\x93NUMPY", f"a NumPy .npy array; {_SAVE}"),
        (rb"MATLAB \d\.\d MAT-file", f"a MATLAB file; {_SAVE}"),
        (rb"ARROW1\0|FEA1", f"an Arrow or Feather file; {_SAVE}"),
        (rb"SQLite format 3\0", f"an SQLite database of no known tool; {_SAVE}"),
        (rb".{8}DUCK[^\n]?\0", f"a DuckDB database; {_SAVE}"),
        (rb"\xd0\xcf\x11\xe0", "an old Excel (.xls) or other Office file; save it as .xlsx or CSV"),
        (rb"%PDF-", f"a PDF document; {_SAVE}"),
        (rb"\x89PNG\r\n", "a PNG image, which holds no results"),
        (rb"\xff\xd8\xff", "a JPEG image, which holds no results"),
        (rb"GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*", "an image, which holds no results"),
        (rb"\x7fELF", "a program, which holds no results"),
    ]
]
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_SAMPLE = 4096
_BY_SUFFIX = {
    **dict.fromkeys([".yaml", ".yml"], "a YAML document"),
    **dict.fromkeys([".html", ".htm"], "an HTML page"),
    **dict.fromkeys([".ini", ".cfg", ".toml"], "a file of settings"),
    **dict.fromkeys([".py", ".sh", ".sbatch"], "a script"),
    ".xml": "an XML document",
    ".svg": "an image",
    ".md": "a Markdown document",
}
_YAML_LINE = re.compile(rb"---|\s*(?:- +)?[\w.-]+:(?: .*)?|\s*- .*|\s*#.*")
_SENTENCE = re.compile(rb"[^,;\t|]*(?:[,;] [^,;\t|]*)*[a-z][.!?:]")


def binary(path: Path) -> str | None:
    """What a file is and what to do with it, if it is not text. UTF-16 is text, and a gzip file is what it holds."""
    with path.open("rb") as file:
        if known := _known(file.read(_SAMPLE)):
            return known
    with lines.open_text(path, as_document=True) as pieces:
        return of_bytes(next(pieces))


def of_bytes(start: bytes) -> str | None:
    """`binary`, for the first bytes of a file's text. NULs alone are what a crash leaves in a text file."""
    start = start[:_SAMPLE]
    is_binary = len(_CONTROL.findall(start)) > max(len(start) // 50, 1) or (start and not start.strip(b"\0"))
    return _known(start) or (f"it is a binary file of an unknown kind; {_SAVE}" if is_binary else None)


def _known(start: bytes) -> str | None:
    return next((f"it is {kind}" for pattern, kind in _BY_START if pattern.match(start)), None)


def of_text(name: str, head: list[bytes]) -> str | None:
    """The kind of a text, if it is plainly no table."""
    first = [line.rstrip() for line in head[:20] if line.strip()]
    if kind := _BY_SUFFIX.get(PurePath(name.lower().removesuffix(".gz")).suffix):
        return kind
    if first and re.match(rb"\s*<[!?a-zA-Z]", first[0]):
        return "an HTML or XML document"
    if first and first[0].startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, which `git lfs pull` replaces by the file"
    if first[1:] and all(map(_YAML_LINE.fullmatch, first)):
        return "a YAML document"
    return (
        "plain text, with no table in it" if first and _SENTENCE.fullmatch(first[0]) and not _has_rows(first) else None
    )


def _has_rows(first: list[bytes]) -> bool:
    return any(re.search(rb"[,;\t|] ?-?\d", line) for line in first[1:])
