"""Runs a study's cells, here or through a launcher. A stage that cells share runs once."""

import dataclasses
import functools
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, JaxplanError, unknown
from jaxplan.core.progress import logger
from jaxplan.pipeline.identity import settings_of
from jaxplan.pipeline.run import run_recipe
from jaxplan.pipeline.studies.cells import Cell, study_file
from jaxplan.pipeline.studies.folder import StudyFolder, studies_at
from jaxplan.pipeline.workdir import ErrorsInResultsError, Stage, Workdir


@dataclasses.dataclass(frozen=True)
class Study:
    """Studies in one `root` share stages with each other too."""

    name: str
    root: epath.PathLike
    cells: Sequence[Cell]

    @property
    def folder(self) -> StudyFolder:
        return StudyFolder(files.absolute(self.root) / study_file(self.name).stem)

    def workdir(self, cell: Cell) -> Workdir:
        return self.folder.workdir(cell.name, cell.config.seed)

    def chosen(self, names: Sequence[str]) -> list[Cell]:
        """With no names, all."""
        known = dict.fromkeys(cell.name for cell in self.cells)
        for name in set(names) - known.keys():
            raise unknown("cell", name, known)
        return [cell for cell in self.cells if not names or cell.name in names]

    def is_finished(self, cell: Cell) -> bool:
        workdir = self.workdir(cell)
        tests = (stage for stage in workdir.stages() if stage.startswith("eval_"))
        return all(map(workdir.finished, [*(cell.targets or [_WHOLE]), *tests]))

    def run(self, cells: Sequence[Cell], data_dir: str | None) -> None:
        """A cell whose tests have errors holds up no other, and is raised at the end."""
        self._open()
        failures = []
        for number, cell in enumerate(cells, 1):
            logger.info(f"Cell {number} of {len(cells)}: {cell}")
            choose = functools.partial(self._stages_to_run, cell)
            try:
                run_recipe(cell.config, self.workdir(cell).path, data_dir, choose)
            except ErrorsInResultsError as error:
                failures.append(f"In the cell {cell}, {error}")
        if failures:
            raise ErrorsInResultsError("\n".join(failures))

    def launch(self, cells: Sequence[Cell], launcher: str, arguments: Sequence[str]) -> list[Cell]:
        """Hands over each unfinished cell, and returns those that must wait for another's stages.

        A launcher that returns when its job ends leaves none waiting.
        """
        if not (launcher.strip() and shutil.which(shlex.split(launcher)[0])):
            raise InputError(f"--launch must start with a program, and is {launcher!r}.")
        self._open()
        started: list[Cell] = []
        waiting: list[Cell] = []
        for cell in (cell for cell in cells if not self.is_finished(cell)):
            if any(self._is_yet_to_lend(other, cell) for other in (*started, *waiting)):
                waiting.append(cell)
                continue
            seed = str(cell.config.seed)
            words = shlex.split(launcher.replace("{cell}", cell.name).replace("{seed}", seed))
            command = [*words, "--", *arguments, "--cell", cell.name, "--seeds", seed]
            logger.info(shlex.join(command))
            if code := subprocess.run(command, check=False).returncode:
                raise JaxplanError(f"The launcher exited with {code} for the cell {cell}.")
            started.append(cell)
        return waiting

    def _open(self) -> None:
        if Workdir(self.root).exists():
            raise InputError(f"{self.root} is the workdir of a run. Give the study another folder.")
        for cell in {cell.name: cell for cell in self.cells}.values():
            unseeded = {key: value for key, value in cell.config.to_dict().items() if key != "seed"}
            for workdir in self.folder.seeds_of(cell.name):
                workdir.require_same({"config": unseeded})
        self.folder.describe([cell.name for cell in self.cells])

    def _stages_to_run(self, cell: Cell, workdir: Workdir, stages: list[Stage]) -> list[Stage]:
        names = [name for name, _ in stages]
        for target in set(cell.targets) - set(names):
            raise unknown(f"stage for the cell {cell.name}", target, names)
        if not cell.targets:
            stages = [*stages, (_WHOLE, lambda: None)]
        elif set(cell.targets) <= cell.graph.nodes.keys():
            stages = [stage for stage in stages if stage[0] in cell.shareable]
        else:
            stages = stages[: 1 + max(map(names.index, cell.targets))]
        lenders = hosts.on_lead(lambda: self._workdirs_of_seed(cell.config.seed))
        for name in (name for name, _ in stages if name in cell.graph.nodes):
            find = functools.partial(_lender, cell, name, lenders, workdir)
            if lender := hosts.on_lead(find):
                logger.info(f"  {name}: shared with {lender.path}")
                cell.graph.copy(name, lender, workdir)
        return stages

    def _workdirs_of_seed(self, seed: int) -> list[Workdir]:
        begun = (workdir for study in studies_at(self.root) for _, workdir in study.begun())
        return [workdir for workdir in begun if workdir.description()["config"]["seed"] == seed]

    def _is_yet_to_lend(self, lender: Cell, cell: Cell) -> bool:
        if self.is_finished(lender):
            return False
        own, theirs = (settings_of({"config": each.config.to_dict()}) for each in (cell, lender))
        shared = [
            stage
            for stage in cell.shareable
            if stage in lender.shareable and cell.graph.is_shared(stage, own, theirs)
        ]
        return bool(shared) and not self.workdir(lender).finished(shared[-1])


# The stage that marks a cell with no targets as finished.
_WHOLE = "cell"


def _lender(cell: Cell, stage: str, lenders: Sequence[Workdir], own: Workdir) -> Workdir | None:
    if own.finished(stage):
        return None
    return next((lender for lender in lenders if cell.graph.lends(stage, lender, own)), None)
