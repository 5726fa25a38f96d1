"""A model that `transformers` wrote, in a folder or on the Hub."""

import functools
import hashlib
import json

from etils import epath

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.model import tokenizer_files
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface.config import decoder_config, family_of
from jaxplan.model.huggingface.hub import CONFIG_FILE, Folder
from jaxplan.model.huggingface.reading import read_params
from jaxplan.model.huggingface.tensors import Tensors
from jaxplan.model.model import Reference
from jaxplan.model.tokenizer_files import (
    BYTE_ORDER_MARK,
    TEMPLATE_FILES,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
)

GENERATION_FILE = "generation_config.json"
WEIGHTS_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_WORDS = [*TOKENIZER_FILES, *TEMPLATE_FILES]


class Pretrained:
    """A Hugging Face model. Its tokenizer is in its own folder, unless `words` is another."""

    def __init__(self, folder: Folder, words: Folder | None = None) -> None:
        self.folder, self._words = folder, words or folder
        if not folder.has(CONFIG_FILE):
            raise InputError(
                f"There is no model at {folder.given}. Give a Hugging Face Hub id, a local folder "
                "that `transformers` wrote, a workdir, or a folder in its `checkpoints`."
            )
        self.origin = folder.json(CONFIG_FILE)
        try:
            self.config = decoder_config(self.origin)
        except InputError as error:
            raise InputError(f"{folder.given}/{CONFIG_FILE}: {error}") from None

    @functools.cached_property
    def reference(self) -> Reference:
        content = self.tensors.fingerprint() + json.dumps(self.origin, sort_keys=True).encode()
        return Reference(self.folder.location, hashlib.sha256(content).hexdigest())

    def chat(self, vocab_size: int | None = None) -> ChatFormat:
        """`vocab_size` is the model's with an adapter that adds tokens."""
        from transformers import AutoTokenizer  # This imports PyTorch where that is installed.

        where, vocab_size = self._words.location, vocab_size or self.config.vocab_size
        if not has_tokenizer(self._words):
            raise InputError(f"{where} has no tokenizer.json. Save the tokenizer there.")
        try:
            tokenizer = AutoTokenizer.from_pretrained(self._words.path, trust_remote_code=False)
        except Exception as error:  # Its loaders raise many kinds, some of them bare.
            raise InputError(f"Can't read the tokenizer of {where}: {error}") from None
        # Gemma 3's smaller models have no row for their last token, which stands for an image.
        image = getattr(tokenizer, "image_token_id", None) == vocab_size
        if len(tokenizer) - image > vocab_size:
            raise InputError(
                f"The tokenizer of {where} has {len(tokenizer)} tokens, and "
                f"vocab_size is {vocab_size}. Use the model's own tokenizer."
            )
        if isinstance(template := tokenizer.chat_template, str):
            tokenizer.chat_template = template.removeprefix(BYTE_ORDER_MARK)
        return ChatFormat(tokenizer, self._eos_ids())

    def chat_fingerprints(self) -> dict[str, str]:
        self._words.fetch(_WORDS)
        return tokenizer_files.fingerprints(epath.Path(self._words.path), self._eos_ids())

    def read(self, shapes: Params) -> Params:
        return read_params(self.tensors, self.config, family_of(self.origin), shapes)

    @functools.cached_property
    def tensors(self) -> Tensors:
        folder, names = self.folder, [WEIGHTS_FILE]
        folder.fetch([INDEX_FILE])
        if folder.has(INDEX_FILE) and not folder.has(WEIGHTS_FILE):
            names = sorted(set(folder.json(INDEX_FILE).get("weight_map", {}).values())) or names
        folder.fetch(names)
        if not folder.has(names[0]) and names == [WEIGHTS_FILE]:
            raise InputError(
                f"{folder.location} has no {WEIGHTS_FILE}. Save the model again with "
                "`transformers`, which writes safetensors."
            )
        return Tensors([folder.path / name for name in names])

    def _eos_ids(self) -> list[int]:
        configs = {f"{self.folder.location}/{CONFIG_FILE}": self.origin}
        for folder in dict.fromkeys((self.folder, self._words)):
            folder.fetch([GENERATION_FILE])
            if folder.has(GENERATION_FILE):
                configs[f"{folder.location}/{GENERATION_FILE}"] = folder.json(GENERATION_FILE)
        return tokenizer_files.eos_ids(configs, self.config.vocab_size)


def has_tokenizer(folder: Folder) -> bool:
    """Fetches it too."""
    folder.fetch(_WORDS)
    return any(map(folder.has, VOCABULARY_FILES))
