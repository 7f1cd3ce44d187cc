"""The manual names every command, its links lead somewhere, and its examples run.

A block that needs something outside the test extra has `<!-- not run: why -->` on the line before it.
A `console` block also shows what its commands print, where `...` stands for any text.
"""

import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from http.cookiejar import CookieJar

import pytest
import serving
from helpers import COMMAND, PROJECT, cli

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(^<!--.*-->\n+)?^```(\w+)\n((?s:.*?))^```", re.MULTILINE)
CONSOLE = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def blocks(text, *languages):
    return [(kind, code) for comment, kind, code in BLOCK.findall(text) if kind in languages and not comment]


def opening(page):
    return page.read_text().partition("\n## ")[0]


def opens_with_commands_to_try(page):
    """Commands can be tried if the page gives them something to work on, and does not just show their form."""
    text = opening(page)
    return blocks(text, "sh", "console") and ("examples/" in text or blocks(text, "python", "console"))


def program(page):
    return "\n".join(code for _, code in blocks(page.read_text(), "python"))


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


class Terminal(ExitStack):
    """Runs a page's commands as its reader would. A buffer server gets a free port, and lasts until the end."""

    port = None

    def run_block(self, language, code):
        commands = CONSOLE.findall(code) if language == "console" else [(line, "...") for line in code.splitlines()]
        for line, expected in commands:
            printed = self.run(line, status=int(expected.startswith("miss")))
            pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n|\.\.\.", expected.removesuffix("\n"))))
            assert re.fullmatch(pattern, printed.removesuffix("\n"), re.DOTALL), f"$ {line}\n{printed}"

    def run(self, line, status):
        match shlex.split(line, comments=True):
            case []:
                return ""
            case ["trajstore", "ui"]:
                return open_the_page()
            case ["trajstore", "serve", *options]:
                self.port = serving.free_port()
                return self.enter_context(serving.process(self.port, *options)).said
            case ["trajstore", *words, "shell"]:
                done = cli(*words, "shell", input="FROM runs;")
            case ["trajstore", *words]:
                done = cli(*words, status=status)
            case ["python", script] if script.startswith("examples/"):
                done = run_python(script)
            case ["curl" | "head" | "printf", *_]:
                line = line.replace(":8889/", f":{self.port}/")
                done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120, check=True)
            case _:
                pytest.fail(f"mark the block as not run, or teach this test to run: {line}")
        return done.stdout + done.stderr


def open_the_page():
    with subprocess.Popen([*COMMAND, "ui"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline()
            browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(CookieJar()))
            with browser.open(address.strip(), timeout=60) as response:
                assert b"<title>" in response.read()
            return address
        finally:
            server.kill()


def test_every_command_has_help_and_is_named_in_the_docs():
    listing = cli("--help").stdout.partition("Commands:\n")[2]
    commands = dict(re.findall(r"^  (\S+) *(.*)", listing, re.MULTILINE))
    docs = "".join(page.read_text() for page in PAGES[1:])
    assert "sql" in commands
    assert "..." not in listing
    assert [name for name, summary in commands.items() if not summary] == []
    assert [name for name in commands if not re.search(rf"(trajstore |`){name}\b", docs)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
@pytest.mark.many_cases
def test_the_python_blocks_of_a_page_run(page, tmp_path):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(program(page))
    run_python("page.py")
    with Terminal() as terminal:
        for block in blocks(page.read_text().partition("```python\n")[2], "console"):
            terminal.run_block(*block)


@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES[1:] if opens_with_commands_to_try(page))],
    ids=lambda page: page.name,
)
def test_the_opening_commands_of_a_page_run(page, tmp_path):
    assert opens_with_commands_to_try(page)
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    with Terminal() as terminal:
        for language, code in blocks(opening(page), "python", "sh", "console"):
            if language == "python":
                run_python("-c", code)
            else:
                terminal.run_block(language, code)


@pytest.mark.slow
def test_the_opening_commands_of_the_reports_page_run_on_the_example_sweep(store):
    store.ingest(shutil.copytree(PROJECT / "examples/results", "results"), config=PROJECT / "examples/config")
    [block] = blocks(opening(PROJECT / "docs/reports.md"), "sh")
    Terminal().run_block(*block)


def test_the_readme_links_to_every_page_and_no_link_is_broken():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
    for page in PAGES:
        for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([\w./-]*)(?:#([\w-]+))?[)"]', page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, path, anchor)
