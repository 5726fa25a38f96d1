"""Where studies are kept: `<study>/study.json`, and a workdir `<study>/<cell>/seed_<n>`."""

import dataclasses
from collections.abc import Mapping

from etils import epath

from jaxplan.analysis.summary import Headline
from jaxplan.core import files
from jaxplan.pipeline.workdir import Workdir

_FILE = "study.json"


class StudyFolder:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.absolute(path)

    def describe(self, cells: Mapping[str, Headline | None]) -> None:
        """A cell that an earlier command ran stays in the study."""
        earlier = self._cells() if (self.path / _FILE).exists() else []
        headlines = {cell: dataclasses.asdict(own) for cell, own in cells.items() if own}
        record = {"cells": list(dict.fromkeys([*cells, *earlier])), "headlines": headlines}
        files.write_json(self.path / _FILE, record)

    def headlines(self) -> dict[str, Headline]:
        stored = files.read_json(self.path / _FILE).get("headlines", {})
        return {cell: Headline(**fields) for cell, fields in stored.items()}

    def workdir(self, cell: str, seed: int) -> Workdir:
        return Workdir(self.path / cell / f"seed_{seed}")

    def seeds_of(self, cell: str) -> list[Workdir]:
        workdirs = map(Workdir, sorted((self.path / cell).glob("seed_*")))
        return [workdir for workdir in workdirs if workdir.exists()]

    def begun(self) -> list[tuple[str, Workdir]]:
        """Each workdir, with the name of its cell."""
        return [(cell, workdir) for cell in self._cells() for workdir in self.seeds_of(cell)]

    def _cells(self) -> list[str]:
        return files.read_json(self.path / _FILE, cells=list)["cells"]


def studies_at(path: epath.PathLike) -> list[StudyFolder]:
    """The study that is there, or those in a folder of studies."""
    if ((folder := files.absolute(path)) / _FILE).exists():
        return [StudyFolder(folder)]
    return [StudyFolder(file.parent) for file in sorted(folder.glob(f"*/{_FILE}"))]
