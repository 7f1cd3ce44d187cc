"""Old versions are built and compared from their kept source. One store serves the file."""

import importlib
import json
import shutil
import sys
import traceback
from pathlib import Path

import pytest
from helpers import cli, write

from trajstore import Store, TrajstoreError
from trajstore.components.secrets import line_with_credential
from trajstore.log import merging

TOKEN = "hf_" + "aB3" * 11
MAIN = """import tuning
from kit import part

class Main:
    def values(self):
        from lazy.late import LATE
        return {0}, tuning.VALUE, part.VALUE, LATE, self.policy.value

    def fail(self):
        raise ValueError({0})
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("kept") / "store") as opened:
        yield opened


def project(name, version):
    write("p/main.py", MAIN.format(version))
    write("p/tuning.py", f"VALUE = {version}\n")
    write("p/kit/__init__.py", "")
    write("p/kit/part.py", "from .base import VALUE\n")
    write("p/kit/base.py", f"VALUE = {version}\n")
    write("p/lazy/late.py", f"LATE = {version}\n")
    write("p/policy.py", "from tuning import VALUE\nclass Policy:\n    value = VALUE\n")
    sections = f"[{name}]\nfile_path = main.py\nclass_name = Main\ndependencies = ['policy']\n"
    return write("p/agentos.ini", sections + "[policy]\nfile_path = policy.py\nclass_name = Policy\n")


def test_versions_run_side_by_side_also_where_their_files_are_gone(store, monkeypatch):
    old = store.components.register(project("twice", 1))["twice"].id
    scope = store.trajectory("then", "s", agent="twice").scope
    with monkeypatch.context() as patch:  # The user's script is beside the sources, and imports one of their modules.
        patch.syspath_prepend("p")
        write("p/tuning.py", "VALUE = 'between the two'\n")
        own = importlib.import_module("tuning")
        new = store.components.register(project("twice", 2))["twice"].id
        first = store.components.build(old)
        assert (first.values(), store.components.build(new).policy.value) == ((1,) * 5, 2)
        assert sys.modules.pop("tuning") is own
    assert store.trajectory("again", "s", agent=first).scope == scope
    with pytest.raises(ValueError, match="1") as raised:
        first.fail()
    assert traceback.extract_tb(raised.tb)[-1].line == "raise ValueError(1)"

    shutil.rmtree("p")
    with Store("merged") as merged:
        assert merging.merge(merged._engine.layout, [store._engine.layout], merged._engine.disk).damage == []
        agents = [merged.components.build(version) for version in (old, new)]
        assert [agent.values() for agent in agents] == [(1,) * 5, (2,) * 5]
    assert {"tuning", "kit", "kit.part", "lazy"}.isdisjoint(sys.modules)
    printed = cli("components", "diff", old, new, "--store", "merged").stdout
    assert "--- a/tuning.py\n+++ b/tuning.py\n@@ -1 +1 @@\n-VALUE = 1\n+VALUE = 2\n" in printed
    assert "-        raise ValueError(1)\n+        raise ValueError(2)\n" in printed
    assert "policy.py" not in printed


def test_an_edited_import_changes_no_id_and_both_states_are_kept(store):
    before = store.components.register(project("same", 1))["policy"]
    write("p/tuning.py", "VALUE = 5\n")
    after = store.components.register("p/agentos.ini")["policy"]
    assert before.id == after.id
    with pytest.warns(UserWarning, match=r"tuning\.py has changed"):
        assert [store.components.build(one).value for one in (before, after, "policy")] == [1, 5, 5]


def test_a_version_of_an_earlier_release_is_kept_once_it_is_registered_again(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trajstore.components.kept.keep", lambda *arguments: None)
        old = store.components.register(project("early", 3))["early"].id
    new = store.components.register(project("early", 4))["early"].id
    with pytest.raises(TrajstoreError, match="an earlier trajstore registered this version, and kept no source"):
        store.components.build(old)
    done = cli("components", "diff", old, new, "--format", "json", "--store", store.path)
    assert [(row["change"], row["diff"]) for row in json.loads(done.stdout)] == [("source", None)]
    assert "kept no source" in done.stderr
    assert store.components.register(project("early", 3))["early"].id == old
    project("early", 4)
    assert store.components.build(old).values() == (3,) * 5


def test_a_file_with_a_credential_is_not_kept(store):
    manifest = project("secret", 6)
    write("p/tuning.py", f"VALUE = 6\nLOGIN = '{TOKEN}'\n")
    with pytest.warns(UserWarning, match=r"tuning\.py:2 seems to hold a credential"):
        old = store.components.register(manifest)["secret"].id
    assert not any(TOKEN.encode() in path.read_bytes() for path in store.path.rglob("*") if path.is_file())
    Path("p/main.py").unlink()
    assert store.components.build(old).values() == (6,) * 5
    write("p/tuning.py", "VALUE = 7\n")
    with pytest.raises(TrajstoreError, match="not kept, because it holds a credential"):
        store.components.build(old)


@pytest.mark.parametrize(
    "line",
    [
        f"# {TOKEN}",
        "os.environ['WANDB_API_KEY'] = 'abcdefabcdef'",
        "os.environ.setdefault('HF_TOKEN', 'abcdefabcdef')",
        "connect(password='hunter22')",
        "def f(a, api_key='9f8e7d6c5b4a39281706'): ...",
        "SETTINGS = {'client_secret': 'x7-Kq.p2'}",
        "URL = 'postgres://me:hunter22@db/x'",
        "PEM = '-----BEGIN RSA PRIVATE KEY-----\\nMIIEowIBAAKCAQEAabcdefghijkl'",
    ],
)
def test_credentials_are_found(line):
    assert line_with_credential(f"import os\n{line}\n".encode()) == 2


def test_ordinary_code_has_no_credential():
    code = """
OBS_KEY = "observation"
MODEL_KEY = "llama-3-8b-instruct-v2"
EOS_TOKEN = "<|endoftext|>"
HF_TOKEN = os.environ["HF_TOKEN"]
OPENAI_API_KEY = "EMPTY"
PASSWORD = "DB_PASSWORD"
URL = f"https://{user}:{password}@host/?token={token}"
def log_in(password: str, api_key=None):
    '''password: The user's password. See https://example.com/docs/authentication-and-tokens.'''
    token = client(api_key=api_key, secret=read("secret"))
"""
    assert line_with_credential(code.encode()) is None
