"""Makes the catalog's template whenever the package is built. See trajstore/projection/catalog_file.py."""

import subprocess
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CatalogHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, list[str]]) -> None:
        subprocess.run([sys.executable, "-m", "trajstore.projection.catalog_file"], cwd=self.root, check=True)
        build_data["artifacts"].append("/trajstore/projection/catalog.template")
