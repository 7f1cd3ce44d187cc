"""Every command is documented, and the Python in the documentation runs.

A block that needs something outside the test extra has `<!-- not run: why -->` on the line before it.
"""

import re
import shutil
import subprocess
import sys

import pytest
from helpers import PROJECT, cli

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(^<!--.*-->\n+)?^```python\n((?s:.*?))^```", re.MULTILINE)


def program(page):
    return "\n".join(code for comment, code in BLOCK.findall(page.read_text()) if not comment)


def test_every_command_has_help_and_is_named_in_the_docs():
    listing = cli("--help").stdout.partition("Commands:\n")[2]
    commands = dict(re.findall(r"^  (\S+) *(.*)", listing, re.MULTILINE))
    docs = "".join(page.read_text() for page in PAGES[1:])
    assert "sql" in commands
    assert [name for name, summary in commands.items() if not summary] == []
    assert [name for name in commands if not re.search(rf"(trajstore |`){name}\b", docs)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_the_python_blocks_of_a_page_run(page, tmp_path):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(program(page))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
