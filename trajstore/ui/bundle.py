"""The files of the front end, joined into one style sheet and one script. Nothing is built or downloaded."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from trajstore.errors import NotFoundError

_ASSETS = Path(__file__).with_name("assets")
_FIRST = ("page.css", "elements.js", "plot.js", "routes.js")  # The other files use these as they are loaded.


def page(**parts: str) -> str:
    """The page's markup, with these texts in the places of their names."""
    parts |= {"style": _joined("*.css"), "script": _joined("*.js")}
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], (_ASSETS / "page.html").read_text(encoding="utf-8"))


def _joined(pattern: str) -> str:
    paths = sorted(_ASSETS.glob(pattern), key=lambda path: (path.name not in _FIRST, path.name))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def chart_library() -> bytes:
    """Read plotly.js from the `plotly` package without importing the package, which is slow."""
    spec = importlib.util.find_spec("plotly")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, "package_data", "plotly.min.js")).is_file():
            return path.read_bytes()
    raise NotFoundError("the page needs plotly.min.js from the package plotly: run `pip install plotly`")
