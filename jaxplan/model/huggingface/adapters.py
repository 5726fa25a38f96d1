"""A PEFT folder as a model: its base, under the LoRA adapter that the folder holds."""

import dataclasses
import functools
import hashlib
import re
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxplan.core import files
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once
from jaxplan.model.architecture import Adapter, DecoderConfig
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface.config import family_of
from jaxplan.model.huggingface.fields import Json, size, supported
from jaxplan.model.huggingface.hub import ADAPTER_FILE, Folder
from jaxplan.model.huggingface.layout import TABLES, Piece, by_name, pieces
from jaxplan.model.huggingface.pretrained import Pretrained, has_tokenizer
from jaxplan.model.huggingface.tensors import Tensors, plain_name
from jaxplan.model.model import Reference
from jaxplan.model.storage import MODEL_FILE

ADAPTER_WEIGHTS_FILE, PEFT_PREFIX = "adapter_model.safetensors", "base_model.model."
ROWS = "token_adapter.trainable_tokens_delta"
_MERGE = "Merge the adapter into its base with PEFT, and give that."
_MUST_BE_OFF = re.compile(
    r"use_(?!rslora)\w+|modules_to_save|target_parameters|lora_bias|layer_replication"
    r"|alora_invocation_tokens|fan_in_fan_out|(?!eva|runtime)\w+_config"
)
# Other ways to start an adapter change its base too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def matrix_modules(config: DecoderConfig, origin: Json | None) -> dict[str, list[Piece]]:
    """The modules that PEFT can adapt, each with those of our matrices that it joins."""
    experts = {name for name, matrix in config.matrices() if matrix.experts}
    own = [p for p in pieces(config, family_of(origin)) if p.path[-1] == "kernel"]
    grouped = by_name([piece for piece in own if piece.path[-2] not in experts])
    return {name.removesuffix(".weight"): joined for name, joined in grouped.items()}


class PeftAdapter:
    """All its matrices get the highest rank of any, padded with zeros, which changes nothing."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self._settings = folder, folder.json(ADAPTER_FILE)
        try:
            _refuse_unsupported(self._settings)
            self.base = Pretrained(self._base_folder(), folder if has_tokenizer(folder) else None)
            scale = self._scale("", size(self._settings, "r"))
        except InputError as error:
            raise InputError(f"{folder.given}/{ADAPTER_FILE}: {error}") from None
        self.origin, base = self.base.origin, self.base.config
        self._modules = matrix_modules(base, self.origin)
        adapted = [module for module in self._modules if f"{module}.lora_A.weight" in self._arrays]
        self._check(adapted)
        rank = max(len(self._arrays[f"{module}.lora_A.weight"]) for module in adapted)
        names = {piece.path[-2] for module in adapted for piece in self._modules[module]}
        targets = tuple(name for name in dict(base.matrices()) if name in names)
        tokens = tuple(sorted({token for own in self._tokens.values() for token in own}))
        adapter = Adapter(rank=rank, alpha=scale * rank, targets=targets, tokens=tokens)
        vocab_size = max(base.vocab_size, *(token + 1 for token in tokens), 0)
        self.config = dataclasses.replace(base, adapter=adapter, vocab_size=vocab_size)

    @functools.cached_property
    def reference(self) -> Reference:
        parts = [files.sha256(self.folder.path / n) for n in (ADAPTER_FILE, ADAPTER_WEIGHTS_FILE)]
        content = "".join([*parts, self.base.reference.fingerprint])
        return Reference(self.folder.location, hashlib.sha256(content.encode()).hexdigest())

    def chat(self) -> ChatFormat:
        return self.base.chat(self.config.vocab_size)

    def chat_fingerprints(self) -> dict[str, str]:
        return self.base.chat_fingerprints()

    def read(self, shapes: Params) -> Params:
        """The adapter's own parameters."""
        targets, adapter = flatten_dict(shapes), self.config.adapter
        assert adapter
        own = {path: np.zeros(target.shape, target.dtype) for path, target in targets.items()}
        for module, joined in self._modules.items():
            if (a := self._arrays.get(f"{module}.lora_A.weight")) is not None:
                b = self._arrays[f"{module}.lora_B.weight"] * self._scale(module, len(a))
                for piece in joined:
                    own[*piece.path[:-1], "lora_a"][piece.at][:, : len(a)] = a.T
                    own[*piece.path[:-1], "lora_b"][piece.at][: len(a)] = (
                        b[piece.span].T / adapter.scale
                    )
        for table in self.config.tables if adapter.tokens else ():
            own[f"{table}_rows",] = np.stack([self._row(table, token) for token in adapter.tokens])
        return unflatten_dict({p: jax.device_put(x, targets[p].sharding) for p, x in own.items()})

    def _base_folder(self) -> Folder:
        if not isinstance(name := self._settings.get("base_model_name_or_path"), str) or not name:
            raise InputError("Give the model that was adapted, as base_model_name_or_path.")
        if (files.absolute(name) / MODEL_FILE).exists():
            raise InputError(
                f"Its base, {name}, is a checkpoint of jaxplan's. Export that, and give the export "
                "as base_model_name_or_path."
            )
        revision = self._settings.get("revision")
        return Folder(
            f"{name}@{revision}" if revision and not files.absolute(name).exists() else name
        )

    def _scale(self, module: str, rank: int) -> float:
        patterns = (self._settings.get("alpha_pattern") or {}).items()
        own = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({_plain(key)})", module))
        alpha = next(own, size(self._settings, "lora_alpha"))
        return alpha / (rank**0.5 if self._settings.get("use_rslora") else rank)

    @functools.cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        self.folder.fetch([ADAPTER_WEIGHTS_FILE])
        if not self.folder.has(ADAPTER_WEIGHTS_FILE):
            raise InputError(
                f"{self.folder.given} has no {ADAPTER_WEIGHTS_FILE}. Save the adapter again with "
                "PEFT, which writes safetensors."
            )
        tensors = Tensors([self.folder.path / ADAPTER_WEIGHTS_FILE])
        return {_plain(name): tensors.read(name).astype(np.float32) for name in tensors.shapes}

    @functools.cached_property
    def _tokens(self) -> dict[str, list[int]]:
        """For each table that has rows of its own, their tokens."""
        given = self._settings.get("trainable_token_indices") or {}
        given = given if isinstance(given, dict) else {"embed_tokens": given}
        return {
            table: tokens
            for table in self.base.config.tables
            for key, tokens in given.items()
            if TABLES[table].rpartition(".")[2] == key.rpartition(".")[2]
        }

    def _row(self, table: str, token: int) -> np.ndarray:
        if token in (own := self._tokens.get(table, [])):
            return self._arrays[f"{TABLES[table]}.{ROWS}"][own.index(token)]
        if token >= self.base.config.vocab_size:
            raise InputError(
                f"{self.folder.given} has no row of {TABLES[table]} for the new token {token}. "
                f"{_MERGE}"
            )
        row = self.base.tensors.read(f"{TABLES[table]}.weight", (slice(token, token + 1),))
        return row[0].astype(np.float32)

    def _check(self, adapted: list[str]) -> None:
        file, tables = self.folder.path / ADAPTER_WEIGHTS_FILE, self.base.config.tables
        wanted = {f"{TABLES[t]}.{ROWS}": (len(own), tables[t]) for t, own in self._tokens.items()}
        for module in adapted:
            outputs, inputs = self._modules[module][0].shape
            rank = len(self._arrays[f"{module}.lora_A.weight"])
            wanted[f"{module}.lora_A.weight"] = (rank, inputs)
            wanted[f"{module}.lora_B.weight"] = (outputs, rank)
        tied = {f"{TABLES['head']}.{ROWS}"} if self.base.config.tied_head else set()
        for name in sorted(self._arrays.keys() - wanted.keys() - tied):
            raise InputError(f"{file}: jaxplan's adapters have no place for {name}. {_MERGE}")
        for name, shape in wanted.items():
            if name not in self._arrays or self._arrays[name].shape != shape:
                raise InputError(
                    f"{file} has no tensor {name} of shape {shape}. Check base_model_name_or_path."
                )
        if not adapted:
            raise InputError(f"{file} adapts none of the language model's matrices. {_MERGE}")


def _plain(name: str) -> str:
    return plain_name(name.removeprefix(PEFT_PREFIX))


def _refuse_unsupported(settings: dict[str, Any]) -> None:
    supported("peft_type", settings.get("peft_type"), ["LORA"])
    off = [name for name, value in settings.items() if value and _MUST_BE_OFF.fullmatch(name)]
    off += ["bias"] * (settings.get("bias", "none") != "none")
    off += ["init_lora_weights"] * (settings.get("init_lora_weights", True) not in _PLAIN_STARTS)
    if settings.get("lora_dropout"):
        warn_once("jaxplan has no lora_dropout, so this adapter would train further without it.")
    if off:
        raise InputError(f"jaxplan doesn't support {off[0]}={settings[off[0]]!r}. {_MERGE}")
