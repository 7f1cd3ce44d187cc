"""Each case of the corpus gives its right answer."""

import json
import shutil

from trajstore import Store, TrajstoreError

OPTIONS = {"--reward": "reward", "--step": "step", "--direction": "direction", "--param": "params"}


def test_cases(corpus, tmp_path):
    found, expected = {}, {}
    for path in sorted(corpus.glob("cases/*/case.json")):
        case, folder = json.loads(path.read_text()), shutil.copytree(path.parent, tmp_path / path.parent.name)
        target, *flags = (word for word in case["ingest"] if word != "--strict")
        options = {OPTIONS[flag]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        with Store(folder / "store") as store:
            try:
                store.ingest(folder / target, **options)
                result = store.sql(case["query"])
                found[folder.name] = [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]
            except TrajstoreError as error:
                found[folder.name] = str(error)
        expected[folder.name] = case["rows"]
    assert len(found) > 20
    assert found == expected
