import re
import runpy

from helpers import PROJECT


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(PROJECT / "docs/generate.py"))["pages"]()
    stale = [name for name, text in pages.items() if (PROJECT / "docs" / name).read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"


def test_every_public_attribute_of_a_live_object_is_on_the_api_page(store):
    page = (PROJECT / "docs/api.md").read_text(encoding="utf-8")
    run = store.trajectory("run")
    entry, team = run.append(action={}, reward=1.0, observation=[]), store.team("team", None, {"roles": {"a": {}}})
    for thing in (store, store.components, run, entry, team, store.episode("episodes"), store.sql("SELECT 1")):
        section = page.partition(f"\n## {type(thing).__name__}\n")[2].partition("\n## ")[0]
        public = {name for name in dir(thing) if not name.startswith("_")} - {"count", "index"}  # A Sequence's.
        assert public == set(re.findall(r"^- `(\w+)", section, re.MULTILINE))
