"""`jaxplan export`: a model as a folder for `transformers` or PEFT, written whole or not at all."""

import pathlib
import shutil

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.model.huggingface.export import write_adapter, write_model
from jaxplan.model.sources import open_source
from jaxplan.model.storage import Checkpoint
from jaxplan.recipes import models
from jaxplan.recipes.agents import knowledge_beside


def export(
    config: ConfigDict, *, model: epath.PathLike, out: epath.PathLike, dtype: str, adapter: bool
) -> pathlib.Path:
    if files.in_bucket(out):
        raise InputError(f"Export to a local folder, and copy that to {out}.")
    if config.model.dtype == "bfloat16":
        raise InputError("model.dtype would have no effect on an export. Give --dtype bfloat16.")
    folder = pathlib.Path(files.unused_folder(out))
    config.model.dtype = "float32"  # Otherwise the weights would be rounded as they are loaded.
    loaded, knowledge = models.open_model(model, config), knowledge_beside(model)
    own = loaded.network.config.adapter
    if adapter and not own:
        raise InputError(f"{model} has no adapter. Drop --adapter, or train with lora.rank.")
    if adapter and loaded.base and isinstance(open_source(loaded.base.location), Checkpoint):
        logger.warning(
            f"This adapter's base is {loaded.base.location}, which PEFT can't load. Export that "
            "too, and load the adapter onto the export."
        )
    temporary = pathlib.Path(files.temporary_name(epath.Path(folder)))

    def finish() -> None:
        if knowledge:
            (temporary / "knowledge").mkdir()
            for file in knowledge.iterdir():
                (temporary / "knowledge" / file.name).write_bytes(file.read_bytes())
        temporary.replace(folder)

    try:
        with files.naming_a_full_disk(folder):
            hosts.on_lead(lambda: temporary.mkdir(parents=True))
            if adapter and own:
                write_adapter(loaded, own, temporary, dtype)
            else:
                write_model(loaded, temporary, dtype)
            hosts.on_lead(finish)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    return folder
