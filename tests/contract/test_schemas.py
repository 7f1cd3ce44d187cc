import json

from helpers import PROJECT

from trajstore.events import schemas


def test_the_schema_files_match_the_events():
    on_disk = {path.stem: json.loads(path.read_bytes()) for path in (PROJECT / "schemas").glob("*.json")}
    assert on_disk == json.loads(json.dumps(schemas())), "the events have changed: run `make schemas`"
