"""Hands models from stage to stage of a recipe. The last one trained stays on the devices."""

import gc

from etils import epath
from ml_collections import ConfigDict

from jaxplan.inference.engine import Engine
from jaxplan.model.model import Model
from jaxplan.pipeline import models
from jaxplan.pipeline.workdir import Workdir


class StageModels:
    """A model is named by the stage that trained it, and `None` names `model.source`."""

    def __init__(self, workdir: Workdir, config: ConfigDict) -> None:
        self._workdir, self._config = workdir, config
        self._resident: dict[str | None, Model] = {}

    def keep(self, stage: str, model: Model) -> None:
        self._resident = {stage: model}

    def let_go(self) -> None:
        self._resident = {}

    def engine(self, stage: str | None) -> Engine:
        if model := self._only(stage):
            return models.engine(model, self._config)
        return models.open_engine(self._location(stage), self._config)

    def to_train(self, stage: str | None) -> Model:
        """Training uses up a model's weights, so this lets go of it."""
        model, self._resident = self._only(stage), {}
        if model:
            return models.trainable(model, self._config)
        return models.starting_model(self._location(stage), self._config)

    def _only(self, stage: str | None) -> Model | None:
        """Frees every other model, and the engines that are done with, which hold cycles."""
        if stage not in self._resident:
            self._resident = {}
        gc.collect()
        return self._resident.get(stage)

    def _location(self, stage: str | None) -> epath.PathLike:
        return self._workdir.checkpoint(stage) if stage else self._config.model.source
