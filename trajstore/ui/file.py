"""The report as one HTML file that needs no network. Its size depends on the number of runs, not of trials.

The answers and the chart library travel gzipped and in base64, so stored text is never part of the markup.
"""

from __future__ import annotations

import base64
import gzip

from trajstore.engine import Engine
from trajstore.export.text_formats import strict_json
from trajstore.report import model
from trajstore.report.question import Question, Record
from trajstore.ui import answers, bundle


def render(engine: Engine, question: Question, *, every_run: bool = True) -> tuple[Record, str]:
    """The report, as `model.build` gives it, and its page."""
    library = bundle.chart_library()
    report = model.build(engine, question, sampling=True, every_run=every_run)
    filed = [item._asdict() for filer in answers.registered()[1] for item in filer(engine, question, report)]
    data = _packed(strict_json(filed).encode())
    return report, bundle.page(title="trajstore report", connect="'none'", data=data, library=_packed(library))


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
