"""Where studies are kept: `<study>/study.json`, and a workdir `<study>/<cell>/seed_<n>`."""

from collections.abc import Sequence

from etils import epath

from jaxplan.core import files
from jaxplan.recipes.workdir import Workdir

_FILE = "study.json"


class StudyFolder:
    """One study's folder. `exists` and `begun` also take a folder of studies."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.absolute(path)

    def exists(self) -> bool:
        return bool(self._studies())

    def describe(self, cells: Sequence[str]) -> None:
        """A cell that an earlier command ran stays in the study."""
        earlier = self._cells() if (self.path / _FILE).exists() else []
        files.write_json(self.path / _FILE, {"cells": list(dict.fromkeys([*cells, *earlier]))})

    def workdir(self, cell: str, seed: int) -> Workdir:
        return Workdir(self.path / cell / f"seed_{seed}")

    def begun(self) -> list[tuple[str, Workdir]]:
        """Each workdir, with the name of its cell, and among several studies that of its study."""
        studies = self._studies()
        return [
            (f"{study.path.name}/{cell}" if len(studies) > 1 else cell, workdir)
            for study in studies
            for cell in study._cells()
            for workdir in map(Workdir, sorted((study.path / cell).glob("seed_*")))
            if workdir.exists()
        ]

    def _cells(self) -> list[str]:
        return files.read_json(self.path / _FILE, cells=list)["cells"]

    def _studies(self) -> list["StudyFolder"]:
        if (self.path / _FILE).exists():
            return [self]
        return [StudyFolder(file.parent) for file in sorted(self.path.glob(f"*/{_FILE}"))]
