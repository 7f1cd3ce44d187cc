"""Write the JSON Schema of each event into this folder. Run it with `make schemas`."""

import json
from pathlib import Path

from trajstore.events import schemas


def main() -> None:
    folder = Path(__file__).parent
    files = {folder / f"{tag}.json": schema for tag, schema in schemas().items()}
    for stale in set(folder.glob("*.json")) - set(files):
        stale.unlink()
    for path, schema in files.items():
        path.write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
