"""`jaxplan export`: a workdir's model and its knowledge, as a folder for `transformers` or PEFT."""

import pathlib

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core.errors import InputError
from jaxplan.model.saving import new_local_folder, save_model
from jaxplan.pipeline import models
from jaxplan.pipeline.agents import knowledge_beside


def export(
    config: ConfigDict, *, model: epath.PathLike, out: epath.PathLike, dtype: str, adapter: bool
) -> pathlib.Path:
    if config.model.dtype == "bfloat16":
        raise InputError("model.dtype would have no effect on an export. Give --dtype bfloat16.")
    new_local_folder(out)  # Before the weights take minutes to load.
    config.model.dtype = "float32"  # Otherwise the weights would be rounded as they are loaded.
    loaded = models.open_model(model, config)
    return save_model(loaded, out, dtype=dtype, adapter=adapter, knowledge=knowledge_beside(model))
