"""A trained model on disk: `model.json`, `tokenizer/`, and numbered Orbax saves."""

import functools
import pathlib
import tempfile
from typing import Any

import orbax.checkpoint as ocp
from etils import epath
from transformers import PreTrainedTokenizerFast

from jaxplan.core import files
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.model import saves, tokenizer_files
from jaxplan.model.decoder import Params
from jaxplan.model.description import from_json, to_json
from jaxplan.model.model import Model, Reference
from jaxplan.model.vocabulary import with_adapter_rows

MODEL_FILE = "model.json"


def save_description(
    model: Model, folder: epath.Path, *, steps: int, best_step: int | None = None
) -> None:
    """Writes all of a model but its weights, which are final at the `best_step` or the last."""
    with tempfile.TemporaryDirectory() as local:
        model.chat.tokenizer.save_pretrained(local)
        for file in sorted(pathlib.Path(local).rglob("*.*")):
            files.write_bytes(folder / "tokenizer" / file.relative_to(local), file.read_bytes())
    base = model.base if model.spec.config.adapter else None
    if base and (location := epath.Path(base.location)).parent == folder.parent:
        base = base._replace(location=f"../{location.name}")  # The workdir can then be moved.
    description = {
        "decoder": to_json(model.spec.config),
        "steps": steps,
        "stop_ids": model.chat.stop_ids,
        "base": base and base._asdict(),
        "origin": model.origin,
    }
    files.write_json(
        folder / MODEL_FILE, description | ({"best_step": best_step} if best_step else {})
    )


def as_started(model: Model, folder: epath.Path, *, steps: int) -> Model:
    """The model in the form that the saves in `folder` have, if there are any to go on from.

    The release that wrote them may have given the adapter fewer rows, not noted the template, or
    made other examples of the same file.
    """
    if not saves.whole_steps(folder):
        return model
    stored = Checkpoint(folder)
    if _template(stored.chat()) != _template(model.chat):
        raise InputError(
            f"{folder} was trained with another chat template. Give the model the one in its "
            "`tokenizer` folder again, or give a new --workdir."
        )
    if (planned := files.read_json(folder / MODEL_FILE)["steps"]) != steps:
        raise InputError(
            f"{folder} was started for {planned} steps, and its data now gives {steps}, because "
            "rows are read in another way or left out. Give a new --workdir."
        )
    started, wanted = stored.config.adapter, model.spec.config.adapter
    if not (started and wanted) or started.tokens == wanted.tokens:
        return model
    logger.warning(
        f"{folder} goes on without rows for the tokens that its base was never trained on, so it "
        "may not learn to stop. A run in a new --workdir trains them."
    )
    return with_adapter_rows(model, started)


def _template(chat: ChatFormat) -> str:
    return tokenizer_files.as_typed(chat.tokenizer.get_chat_template())


def is_final(folder: epath.Path) -> bool:
    return _final_step(files.read_json(folder / MODEL_FILE)) in saves.whole_steps(folder)


def _final_step(description: dict[str, Any]) -> int:
    return description.get("best_step", description["steps"])


class Checkpoint:
    """A model that jaxplan trained, as of its final save or else its last whole one."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder, file = folder, folder / MODEL_FILE
        self._description = files.read_json(file, decoder=dict, steps=int)
        try:
            self.config = from_json(self._description["decoder"])
        except TypeError as error:
            raise InputError(
                f"{file} has a decoder that this jaxplan doesn't know: {error}. Upgrade jaxplan."
            ) from None
        self.origin = self._description.get("origin")

    @functools.cached_property
    def reference(self) -> Reference:
        """Identifies the weights, wherever they are moved, by Orbax's time stamp."""
        return Reference(str(self.folder), files.sha256(self._save / saves.ORBAX_STAMP))

    @property
    def base(self) -> Reference:
        try:
            base = Reference(**self._description["base"])
        except (KeyError, TypeError):
            file = self.folder / MODEL_FILE
            raise InputError(f'{file}: "base" needs a "location" and a "fingerprint".') from None
        if base.location.startswith("../"):
            return base._replace(location=str(self.folder.parent / base.location[3:]))
        return base

    def chat(self) -> ChatFormat:
        if not (stored := self.folder / "tokenizer").is_dir():
            raise InputError(f"The folder {stored} is missing. Restore it.")
        with tempfile.TemporaryDirectory() as local:
            for name in files.sizes_under(stored):
                (copy := pathlib.Path(local, name)).parent.mkdir(exist_ok=True)
                copy.write_bytes((stored / name).read_bytes())
            try:
                tokenizer = PreTrainedTokenizerFast.from_pretrained(local)
            except (ValueError, OSError) as error:
                raise InputError(f"{stored} is damaged: {error}. Restore it.") from None
        return ChatFormat(tokenizer, self._eos_ids())

    def chat_fingerprints(self) -> dict[str, str]:
        return tokenizer_files.fingerprints(self.folder / "tokenizer", self._eos_ids())

    def read(self, shapes: Params) -> Params:
        save = self._save
        if int(save.name) != _final_step(self._description):
            logger.warning(f"{save} is from partway through training: its last step was not saved.")
        try:
            with ocp.StandardCheckpointer() as checkpointer:
                return checkpointer.restore(save / "params", shapes)
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare.
            raise saves.unreadable(save, error) from None

    def _eos_ids(self) -> list[int]:
        origin = {str(self.folder / MODEL_FILE): self.origin or {}}
        named = tokenizer_files.eos_ids(origin, self.config.vocab_size)
        return sorted({*self._description.get("stop_ids", ()), *named})

    @functools.cached_property
    def _save(self) -> epath.Path:
        saves.cut_short(self.folder)
        if not (steps := saves.whole_steps(self.folder)):
            raise InputError(
                f"{self.folder} has no checkpoint yet. Run its training command again."
            )
        final = _final_step(self._description)
        return self.folder / str(final if final in steps else steps[-1])
