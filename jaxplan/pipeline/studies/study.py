"""Runs a study's cells, here or through a launcher. A stage that cells share runs once."""

import dataclasses
import functools
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.checks import check_all
from jaxplan.core.errors import InputError, JaxplanError, require_known
from jaxplan.core.progress import logger
from jaxplan.pipeline.config_files import study_file
from jaxplan.pipeline.identity import identity_of, require_same
from jaxplan.pipeline.registry import Registry
from jaxplan.pipeline.stages import ErrorsInResultsError, Stage, is_done
from jaxplan.pipeline.studies.cells import Cell
from jaxplan.pipeline.studies.folder import StudyFolder, studies_at
from jaxplan.pipeline.studies.sharing import copy_stage, is_shared, lends
from jaxplan.pipeline.workdir import Workdir

# The stage that marks a cell with no targets as finished.
_WHOLE = "cell"


@dataclasses.dataclass(frozen=True)
class Study:
    """Studies in one `root` share stages with each other too."""

    registry: Registry
    name: str
    root: epath.PathLike
    cells: Sequence[Cell]

    @property
    def folder(self) -> StudyFolder:
        return StudyFolder(files.absolute(self.root) / study_file(self.name).stem)

    def workdir(self, cell: Cell) -> Workdir:
        return self.folder.workdir(cell.name, cell.config.seed)

    def chosen(self, names: Sequence[str]) -> list[Cell]:
        """The cells that have those names, or all if none is given."""
        known = dict.fromkeys(cell.name for cell in self.cells)
        for name in names:
            require_known("cell", name, known)
        return [cell for cell in self.cells if not names or cell.name in names]

    def is_finished(self, cell: Cell) -> bool:
        workdir = self.workdir(cell)
        runs = [row["name"] for row in workdir.results()]
        has_run = all(map(workdir.finished, cell.targets or [_WHOLE]))
        return has_run and not workdir.failed_runs(runs, cell.config.eval.limits.max_errors)

    def run(self, cells: Sequence[Cell], data_dir: str | None) -> None:
        """A cell whose tests have errors holds up no other, and is raised at the end."""
        self._open(cells)
        failures = []
        for number, cell in enumerate(cells, 1):
            logger.info(f"Cell {number} of {len(cells)}: {cell}")
            recipe = self.registry.make_recipe(cell.config, self.workdir(cell), data_dir)
            try:
                recipe.run(cell.targets, functools.partial(self._stages_to_run, cell))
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
        self._open(cells)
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

    def _open(self, chosen: Sequence[Cell]) -> None:
        check_all(*(cell.config.check for cell in chosen))
        if Workdir(self.root).exists():
            raise InputError(f"{self.root} is the workdir of a run. Give the study another folder.")
        for cell in {cell.name: cell for cell in self.cells}.values():
            for workdir in self.folder.seeds_of(cell.name):
                stored = workdir.description()
                config = cell.config.changed({"seed": stored["config"]["seed"]})
                require_same(stored, config, workdir.config_file)
        self.folder.describe({cell.name: cell.headline for cell in self.cells})

    def _stages_to_run(self, cell: Cell, stages: list[Stage]) -> list[Stage]:
        """Those that the cell wants, of which any that another cell has made are copied first."""
        names, own = [stage.name for stage in stages if stage.when], self.workdir(cell)
        for target in cell.targets:
            require_known(f"stage for the cell {cell.name}", target, names)
        others = hosts.on_lead(lambda: self._workdirs_of_seed(cell.config.seed))

        def lender_of(stage: Stage) -> Workdir | None:
            lenders = (other for other in others if lends(stage, stages, cell.config, other, own))
            return None if is_done(stage, own) else next(lenders, None)

        for stage in cell.wanted(stages):
            if lender := hosts.on_lead(functools.partial(lender_of, stage)):
                logger.info(f"  {stage.name}: shared with {lender.path}")
                copy_stage(stage, lender, own)
        return [*cell.wanted(stages), Stage(_WHOLE, lambda: None, when=not cell.targets)]

    def _workdirs_of_seed(self, seed: int) -> list[Workdir]:
        begun = (workdir for study in studies_at(self.root) for _, workdir in study.begun())
        return [workdir for workdir in begun if workdir.description()["config"]["seed"] == seed]

    def _is_yet_to_lend(self, lender: Cell, cell: Cell) -> bool:
        if self.is_finished(lender):
            return False
        stages = self._stages_of(cell)
        own, theirs = (
            identity_of({"config": c.config.model_dump()}, c.config) for c in (cell, lender)
        )
        coming = {stage.name for stage in lender.wanted(self._stages_of(lender)) if stage.when}
        shared = [
            stage.name
            for stage in cell.wanted(stages)
            if stage.name in coming and is_shared(stage, stages, own, theirs)
        ]
        return not all(map(self.workdir(lender).finished, shared))

    def _stages_of(self, cell: Cell) -> list[Stage]:
        return self.registry.make_recipe(cell.config, self.workdir(cell)).stages()
