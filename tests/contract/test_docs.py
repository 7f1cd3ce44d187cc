"""The manual names every command, its links lead somewhere, and its examples run.

A block that needs something outside the test extra has `<!-- not run: why -->` on the line before it.
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import PROJECT, cli

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(^<!--.*-->\n+)?^```python\n((?s:.*?))^```", re.MULTILINE)
CONSOLE = re.compile(r"^\$ trajstore (.*)\n((?:[^$`].*\n)*)", re.MULTILINE)


def program(page):
    return "\n".join(code for comment, code in BLOCK.findall(page.read_text()) if not comment)


def test_every_command_has_help_and_is_named_in_the_docs():
    listing = cli("--help").stdout.partition("Commands:\n")[2]
    commands = dict(re.findall(r"^  (\S+) *(.*)", listing, re.MULTILINE))
    docs = "".join(page.read_text() for page in PAGES[1:])
    assert "sql" in commands
    assert "..." not in listing
    assert [name for name, summary in commands.items() if not summary] == []
    assert [name for name in commands if not re.search(rf"(trajstore |`){name}\b", docs)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_the_python_blocks_of_a_page_run(page, tmp_path):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(program(page))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for command, printed in CONSOLE.findall(page.read_text()):
        done = cli(*shlex.split(command), status=int(printed.startswith("miss")))
        assert done.stdout + done.stderr == printed


@pytest.mark.parametrize("name", ["reports.md", "export.md"])
def test_the_opening_commands_of_a_page_run_on_the_example_sweep(name, store):
    store.ingest(shutil.copytree(PROJECT / "examples/results", "results"), config=PROJECT / "examples/config")
    opening = (PROJECT / "docs" / name).read_text().partition("\n## ")[0]
    commands = re.findall(r"^ *trajstore (.*)", opening, re.MULTILINE)
    assert commands
    for command in commands:
        cli(*shlex.split(command, comments=True))


def test_the_readme_links_to_every_page_and_no_link_is_broken():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, path, anchor)
