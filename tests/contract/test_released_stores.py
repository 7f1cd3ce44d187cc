"""A store of each format version opens whole. The stores in tests/stores are never written again."""

import shutil

import pytest
from helpers import PROJECT, cli, column

from trajstore import Store
from trajstore.ingest.options import Options
from trajstore.log.frames import FORMAT_VERSION

STORES = PROJECT / "tests" / "stores"
INGESTED = """
    SELECT r.run, r.space_size, count(*), sum(elapsed_s), count(*) FILTER (status = 'failed'), count(*) FILTER (cached)
    FROM runs r JOIN trials USING (run_id) WHERE r.source IS NOT NULL GROUP BY ALL ORDER BY 1
"""


def test_each_format_version_has_a_store():
    assert sorted(path.name for path in STORES.iterdir()) == [f"format-{n + 1}" for n in range(FORMAT_VERSION)]


@pytest.fixture
def first(tmp_path):
    with Store(shutil.copytree(STORES / "format-1", tmp_path / ".trajstore")) as store:
        yield store


def test_format_1_opens_with_everything_in_it(first):
    assert cli("verify").stdout.startswith("ok")
    trials = first.sql("SELECT step, reward, status, retracted, extra FROM trials WHERE run = 'recorded' ORDER BY 1")
    assert trials.fetchall() == [
        (1, 0.5, "ok", False, '{"seed":7}'),
        (2, None, "failed", False, '{"seed":7}'),
        (3, 9.0, "ok", True, '{"seed":7}'),
    ]
    assert first.trajectory("recorded")[0].action == {"tp": 2**70, "raw": b"\xff"}
    assert first.sql(INGESTED).fetchall() == [
        ("llama-sweep_2026-03-02_09-30-00/llama-70b/0", 2, 2, 1605, 0, 0),
        ("llama-sweep_2026-03-02_09-30-00/llama-8b/0", 9, 6, 1142, 1, 1),
        ("torn", None, 1, None, 0, 0),
    ]
    assert first.sql("SELECT line, text FROM bad_lines").fetchall() == [(3, '2,"{')]
    assert first.sql("SELECT steps, joint_reward, finished, seed FROM episodes").fetchall() == [(1, 0.5, True, 3)]
    (episode,) = first.read_episodes("FROM episodes")
    assert (episode.observations.dtype, episode.observations.tolist()) == ("uint8", [[0, 1], [2, 3]])
    assert column(first, "SELECT state FROM rollouts ORDER BY uid") == ["served", "served", "pending"]
    assert column(first, "SELECT name FROM run_components ORDER BY name") == [
        "agent",
        "dataset",
        "gymnasium.envs.classic_control#CartPoleEnv",
        "policy",
    ]


def test_the_read_options_keep_their_stored_form():
    """It is hashed into every row of a table. With any other form, ingesting the table again would double its rows."""
    options = Options(reward="loss", step="epoch", params=("lr",), direction="minimize", revision=2)
    assert options.to_json() == '["loss","epoch",["lr"],"minimize",2]'
    assert Options.from_json(options.to_json()) == options
    assert Options().to_json() == "[null,null,[],null,0]"
