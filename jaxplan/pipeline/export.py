"""`jaxplan export`: a workdir's model and its knowledge, as a folder for `transformers` or PEFT."""

import pathlib

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.model.saving import new_local_folder, save_model
from jaxplan.pipeline import models
from jaxplan.pipeline.agents import knowledge_beside
from jaxplan.pipeline.config import Config


def export(
    config: Config, *, model: epath.PathLike, out: epath.PathLike, dtype: str, adapter: bool
) -> pathlib.Path:
    if config.model.dtype == "bfloat16":
        raise InputError("model.dtype would have no effect on an export. Give --dtype bfloat16.")
    new_local_folder(out)  # Before the weights take minutes to load.
    # In any other type, the weights would be rounded as they are loaded.
    loaded = models.Loader.of(config.changed({"model.dtype": "float32"})).open(model)
    return save_model(loaded, out, dtype=dtype, adapter=adapter, knowledge=knowledge_beside(model))
