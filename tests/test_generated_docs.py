import runpy

from helpers import PROJECT


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(PROJECT / "docs/generate.py"))["pages"]()
    stale = [name for name, text in pages.items() if (PROJECT / "docs" / name).read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"
