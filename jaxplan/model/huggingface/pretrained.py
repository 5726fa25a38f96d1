"""A model that `transformers` wrote, in a folder or on the Hub."""

import functools
import hashlib
import json
import pathlib
from typing import Any

from etils import epath

from jaxplan.core import files
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.model import tokenizer_files
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface import hub
from jaxplan.model.huggingface.config import decoder_config
from jaxplan.model.huggingface.tensors import Tensors
from jaxplan.model.model import Reference
from jaxplan.model.tokenizer_files import (
    BYTE_ORDER_MARK,
    TEMPLATE_FILES,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
)

CONFIG_FILE, GENERATION_FILE = "config.json", "generation_config.json"
WEIGHTS_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"


class Pretrained:
    """A Hugging Face model. Its files are fetched when first needed, all from one commit."""

    def __init__(self, location: str) -> None:
        self._folder = pathlib.Path(location).expanduser().resolve()
        self._on_hub = not self._folder.exists() and hub.is_model_id(location)
        self._location = str(self._folder)
        if self._on_hub:
            self._folder = hub.fetch(location, [CONFIG_FILE])
            self._location = f"{location.partition('@')[0]}@{self._folder.name}"
        elif (self._folder / "adapter_config.json").exists():
            raise InputError(
                f"{location} is a PEFT adapter. Merge it into its base, and give that."
            )
        if not (self._folder / CONFIG_FILE).exists():
            raise InputError(
                f"There is no model at {location}. Give a Hugging Face Hub id, a local folder "
                "that `transformers` wrote, a workdir, or a folder in its `checkpoints`."
            )
        self.origin = self._json(CONFIG_FILE)
        try:
            self.config = decoder_config(self.origin)
        except InputError as error:
            raise InputError(f"{location}/{CONFIG_FILE}: {error}") from None

    @functools.cached_property
    def reference(self) -> Reference:
        content = self._tensors.fingerprint() + json.dumps(self.origin, sort_keys=True).encode()
        return Reference(self._location, hashlib.sha256(content).hexdigest())

    def chat(self) -> ChatFormat:
        from transformers import AutoTokenizer  # This imports PyTorch where that is installed.

        if not any((self._chat_folder / name).exists() for name in VOCABULARY_FILES):
            raise InputError(f"{self._location} has no tokenizer.json. Save the tokenizer there.")
        try:
            tokenizer = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        except Exception as error:  # Its loaders raise many kinds, some of them bare.
            raise InputError(f"Can't read the tokenizer of {self._location}: {error}") from None
        if len(tokenizer) > self.config.vocab_size:
            raise InputError(
                f"The tokenizer of {self._location} has {len(tokenizer)} tokens, and "
                f"vocab_size is {self.config.vocab_size}. Use the model's own tokenizer."
            )
        if isinstance(template := tokenizer.chat_template, str):
            tokenizer.chat_template = template.removeprefix(BYTE_ORDER_MARK)
        return ChatFormat(tokenizer, self._eos_ids())

    def chat_fingerprints(self) -> dict[str, str]:
        return tokenizer_files.fingerprints(epath.Path(self._chat_folder), self._eos_ids())

    def read(self, shapes: Params) -> Params:
        return self._tensors.read(self.config, shapes)

    @functools.cached_property
    def _chat_folder(self) -> pathlib.Path:
        self._fetch([*TOKENIZER_FILES, *TEMPLATE_FILES, GENERATION_FILE])
        return self._folder

    def _eos_ids(self) -> list[int]:
        configs = {
            f"{self._location}/{name}": self._json(name)
            for name in (CONFIG_FILE, GENERATION_FILE)
            if (self._chat_folder / name).exists()
        }
        return tokenizer_files.eos_ids(configs, self.config.vocab_size)

    @functools.cached_property
    def _tensors(self) -> Tensors:
        self._fetch([INDEX_FILE, CONFIG_FILE])  # The Hub warns of a list that matches nothing.
        names = [WEIGHTS_FILE]
        if (self._folder / INDEX_FILE).exists() and not (self._folder / WEIGHTS_FILE).exists():
            names = sorted(set(self._json(INDEX_FILE).get("weight_map", {}).values())) or names
        self._fetch(names)
        if not (self._folder / names[0]).exists() and names == [WEIGHTS_FILE]:
            raise InputError(
                f"{self._location} has no {WEIGHTS_FILE}. Save the model again with "
                "`transformers`, which writes safetensors."
            )
        return Tensors([self._folder / name for name in names])

    def _fetch(self, names: list[str]) -> None:
        if self._on_hub and not all((self._folder / name).exists() for name in names):
            hub.fetch(self._location, names)

    def _json(self, name: str) -> dict[str, Any]:
        return files.read_foreign_json(self._folder / name)
