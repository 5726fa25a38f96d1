"""A model on disk: `model.json`, `tokenizer/`, and a numbered Orbax checkpoint for each save."""

import dataclasses
import pathlib
import tempfile

import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh
from transformers import PreTrainedTokenizerFast

from jaxplan.core import files
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.model.decoder import Compute, DecoderConfig, param_shapes
from jaxplan.model.model import Model, Network
from jaxplan.model.sharding import placed_shapes

MODEL_FILE = "model.json"


def save_description(model: Model, folder: epath.Path) -> None:
    """Writes all of a model but its weights."""
    with tempfile.TemporaryDirectory() as local:
        model.chat.tokenizer.save_pretrained(local)
        for file in pathlib.Path(local).iterdir():
            files.write_bytes(folder / "tokenizer" / file.name, file.read_bytes())
    files.write_json(folder / MODEL_FILE, {"decoder": dataclasses.asdict(model.network.config)})


def load_model(folder: epath.Path, *, compute: Compute, mesh: Mesh) -> Model:
    """The latest weights in a folder, on any mesh."""
    config = DecoderConfig(**files.read_json(folder / MODEL_FILE)["decoder"])
    network = Network(config, compute, mesh)
    steps = ocp.utils.checkpoint_steps(folder)
    if not steps:
        raise InputError(f"{folder} has no checkpoint yet. Run its training command again.")
    latest, target = folder / str(max(steps)), placed_shapes(param_shapes(config), mesh)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            params = checkpointer.restore(latest / "params", target)
    except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare.
        raise damaged_checkpoint(latest, error) from None
    with tempfile.TemporaryDirectory() as local:
        for file in (folder / "tokenizer").iterdir():
            pathlib.Path(local, file.name).write_bytes(file.read_bytes())
        tokenizer = PreTrainedTokenizerFast.from_pretrained(local)
    return Model(network, params, ChatFormat(tokenizer))


def damaged_checkpoint(path: epath.Path, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(f"Can't read {path}: {cause}. Delete it to fall back on the one before.")
