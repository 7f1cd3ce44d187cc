"""The dataclasses and structs that a trajectory's entries hold."""

import enum
import json
from dataclasses import dataclass, field, make_dataclass
from typing import ClassVar

import msgspec
import pytest
from helpers import column

from trajstore import EnvParamsSample, Store, TrialResult


class Link(enum.Enum):
    FAST = 1


@dataclass(frozen=True)
class Hardware:
    contributes_to_identity: ClassVar[bool] = True
    gpu: str
    grid: tuple[int, int] = (1, 1)
    link: Link = Link.FAST


class Power(msgspec.Struct):
    watts: list[float]


@dataclass
class Thawed:
    contributes_to_identity: ClassVar[bool] = True
    notes: list = field(default_factory=list)


TRIAL = {"action": {"x": 1}, "reward": 1.0, "observation": []}


def test_components_come_back_typed_and_are_queryable(store):
    watts = [300.5]
    store.trajectory("a", components=[Hardware, Power]).append(**TRIAL, gpu="h100", grid=(2, 4), watts=watts)
    watts.clear()
    (entry,) = Store(store.path).trajectory("a", components=[Hardware, Power])
    entry.get(Power).watts.clear()
    assert entry.components == (TrialResult({"x": 1}, 1.0, []), Hardware("h100", (2, 4)), Power([300.5]))
    assert entry.get(EnvParamsSample) is None
    assert store.sql("SELECT extra->>'gpu', identity FROM trials").fetchall() == [("h100", entry.identity)]
    specs = dict(store.sql("SELECT name, spec FROM components").fetchall())
    assert sorted(specs) == ["Hardware", "Power", "TrialResult"]
    assert json.loads(specs["Power"]) == {
        "fields": [{"name": "watts", "type": "list[float]", "required": True}],
        "contributes_to_identity": False,
    }


def test_only_identity_components_join_the_key(store, state):
    run = store.trajectory("a", "s", [Hardware, Power])
    run.append(**TRIAL, gpu="h100", watts=[1.0])
    assert run.find({"x": 1}, gpu="h100", grid=[1, 1]).step == 1
    assert run.find({"x": 1}, gpu="b200") is None
    assert run.find({"x": 1}, gpu="h100", grid=(1, 2)) is None
    assert store.trajectory("b", "s").find({"x": 1}) is None
    assert store.trajectory("c", "s", [Hardware]).find({"x": 1}, gpu="h100").run == "a"


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ([Thawed], "Thawed contributes to identity, so it must be frozen"),
        ([Power, Power], "duplicate component type Power"),
        ([Power, make_dataclass("Meter", ["watts"])], "'watts' of the component Meter clashes"),
        ([make_dataclass("Score", ["reward"])], "clashes with TrialResult"),
        ([make_dataclass("Job", ["status"])], "clashes with an argument"),
        ([dict], "must be a dataclass"),
        ([Power([])], "types, not instances"),
    ],
)
def test_bad_component_types_are_named(store, components, message):
    with pytest.raises(TypeError, match=message):
        store.trajectory("a", components=components)


def test_missing_and_unknown_fields_are_named(store):
    run = store.trajectory("a", components=[EnvParamsSample, Hardware, Power])
    with pytest.raises(TypeError, match="missing field 'env_params'"):
        run.append(**TRIAL, gpu="h100", watts=[])
    with pytest.raises(TypeError, match="missing field 'watts' of the component Power"):
        run.append(**TRIAL, env_params={}, gpu="h100")
    with pytest.raises(TypeError, match="missing field 'gpu'"):
        run.find({"x": 1}, env_params={})
    with pytest.raises(TypeError, match="unknown identity field 'watts'"):
        run.find({"x": 1}, env_params={}, gpu="h100", watts=[])
    assert run.append(action={"x": 1}, status="failed", env_params={}, gpu="h100").get(Power) is None
    assert column(store, "SELECT status FROM trials") == ["failed"]
