"""Run the benchmarks and print a Markdown table: python benchmarks/run.py [NAME...] [--scale 0.1]"""

import argparse
import importlib
import tempfile
from pathlib import Path

NAMES = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; the targets hold at 1")
    parser.add_argument("--dir", help="where to put the data; it should be on the kind of disk that stores are on")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown benchmark {unknown.pop()!r}")
    print("| Work | trajstore | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in arguments.names or NAMES:
        with tempfile.TemporaryDirectory(prefix="trajstore-benchmark-", dir=arguments.dir) as folder:
            importlib.import_module(f"bench_{name}").run(Path(folder), arguments.scale)


if __name__ == "__main__":
    main()
