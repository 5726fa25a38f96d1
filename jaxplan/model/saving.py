"""Saves a model as a folder for `transformers` or PEFT, written whole or not at all."""

import pathlib
import shutil

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, require_choice
from jaxplan.core.progress import logger
from jaxplan.model.huggingface.export import write_adapter, write_model
from jaxplan.model.model import Model, require_model
from jaxplan.model.sharding import without_ambient_mesh
from jaxplan.model.sources import open_source
from jaxplan.model.storage import Checkpoint


@without_ambient_mesh()
def save_model(
    model: Model,
    folder: epath.PathLike,
    *,
    dtype: str = "float32",
    adapter: bool = False,
    knowledge: epath.PathLike | None = None,
) -> pathlib.Path:
    """Writes a new folder that `load_model` and `transformers` load, and returns its path.

    A LoRA adapter is merged into the weights. With `adapter`, it is written alone, for PEFT.
    The files in the folder `knowledge` go with the model, where `load_agent` finds them.
    """
    require_model(model)
    require_choice("dtype", dtype, ("float32", "bfloat16"))
    out, own = new_local_folder(folder), model.spec.config.adapter
    if adapter and not own:
        raise InputError("The model has no adapter to save. Save it whole, or train with LoRA.")
    if adapter and model.base and isinstance(open_source(model.base.location), Checkpoint):
        logger.warning(
            f"This adapter's base is {model.base.location}, which PEFT can't load. Export that "
            "too, and load the adapter onto the export."
        )
    if adapter and (bits := model.spec.config.bits):
        logger.warning(
            f"This adapter was trained on a base of {bits} bits, and scores otherwise on the whole "
            "one. A merged export scores as it did."
        )
    if knowledge and not epath.Path(knowledge).is_dir():
        raise InputError(f"`knowledge` must be a folder, and {knowledge} is none.")
    known = {f.name: f.read_bytes() for f in epath.Path(knowledge).iterdir()} if knowledge else {}
    temporary = pathlib.Path(files.temporary_name(epath.Path(out)))

    def finish() -> None:
        for name, content in known.items():
            (temporary / "knowledge").mkdir(exist_ok=True)
            (temporary / "knowledge" / name).write_bytes(content)
        temporary.replace(out)

    try:
        with files.naming_a_full_disk(out):
            hosts.on_lead(lambda: temporary.mkdir(parents=True))
            if adapter and own:
                write_adapter(model, own, temporary, dtype)
            else:
                write_model(model, temporary, dtype)
            hosts.on_lead(finish)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    return out


def new_local_folder(folder: epath.PathLike) -> pathlib.Path:
    if files.in_bucket(folder):
        raise InputError(f"Export to a local folder, and copy that to {folder}.")
    return pathlib.Path(files.unused_folder(folder))
