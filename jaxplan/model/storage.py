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
from jaxplan.core.progress import logger
from jaxplan.model.decoder import Compute, DecoderConfig, param_shapes
from jaxplan.model.model import Model, Network
from jaxplan.model.sharding import placed_shapes

MODEL_FILE = "model.json"


def save_description(model: Model, folder: epath.Path, *, steps: int) -> None:
    """Writes all of a model but its weights, and the step at which they will be final."""
    with tempfile.TemporaryDirectory() as local:
        model.chat.tokenizer.save_pretrained(local)
        for file in pathlib.Path(local).iterdir():
            files.write_bytes(folder / "tokenizer" / file.name, file.read_bytes())
    decoder = dataclasses.asdict(model.network.config)
    files.write_json(folder / MODEL_FILE, {"decoder": decoder, "steps": steps})


def weights_fingerprint(folder: epath.Path) -> str:
    """Tells one save from every other, wherever it is moved: Orbax stamps each with its time."""
    return files.sha256(_latest(folder) / "_CHECKPOINT_METADATA")


def is_final(folder: epath.Path) -> bool:
    return (folder / str(files.read_json(folder / MODEL_FILE)["steps"])).exists()


def _latest(folder: epath.Path) -> epath.Path:
    if not (steps := ocp.utils.checkpoint_steps(folder)):
        raise InputError(f"{folder} has no checkpoint yet. Run its training command again.")
    return folder / str(max(steps))


def load_model(folder: epath.Path, *, compute: Compute, mesh: Mesh) -> Model:
    """The latest weights in a folder, on any mesh."""
    config = DecoderConfig(**files.read_json(folder / MODEL_FILE)["decoder"])
    network = Network(config, compute, mesh)
    latest, target = _latest(folder), placed_shapes(param_shapes(config), mesh)
    if not is_final(folder):
        logger.warning(f"{latest} is from partway through training: its last step was not saved.")
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            params = checkpointer.restore(latest / "params", target)
    except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare.
        raise damaged_checkpoint(latest, error) from None
    with tempfile.TemporaryDirectory() as local:
        for file in (folder / "tokenizer").iterdir():
            pathlib.Path(local, file.name).write_bytes(file.read_bytes())
        try:
            tokenizer = PreTrainedTokenizerFast.from_pretrained(local)
        except (ValueError, OSError) as error:
            raise InputError(f"{folder / 'tokenizer'} is damaged: {error}. Restore it.") from None
    return Model(network, params, ChatFormat(tokenizer))


def damaged_checkpoint(path: epath.Path, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(
        f"Can't read {path}: {cause}. Delete it and repeat the command that trained it, which "
        "goes on from the checkpoint before."
    )
