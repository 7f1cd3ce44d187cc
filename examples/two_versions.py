"""Train and evaluate the agent in `agent/` on CartPole, edit its policy, and do it again. Needs gymnasium.

python examples/two_versions.py
trajstore components history agent
trajstore components diff v1-evaluate v2-evaluate
"""

import shutil
import tempfile
from pathlib import Path

from trajstore import Store


def train_and_evaluate(store, manifest, version):
    store.components.register(manifest)
    agent = store.components.build("agent")
    for seed in range(20):
        agent.play(store, f"{version}-learn", seed, purpose="learn", noise=1.0)
    for seed in range(100, 105):
        agent.play(store, f"{version}-evaluate", seed, purpose="evaluate", parent=f"{version}-learn")


with Store() as store, tempfile.TemporaryDirectory() as scratch:
    folder = shutil.copytree(Path(__file__).with_name("agent"), Path(scratch, "agent"))
    train_and_evaluate(store, folder / "agentos.ini", "v1")

    policy = folder / "policy.py"
    policy.write_text(policy.read_text().replace('SENSES = ["angle"]', 'SENSES = ["angle", "spin"]'))
    train_and_evaluate(store, folder / "agentos.ini", "v2")
