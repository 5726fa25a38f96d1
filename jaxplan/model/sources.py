"""Loads a model from any source: our checkpoint, or a Hugging Face model or adapter."""

import weakref
from typing import Any

import jax
from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.model import lora
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface.adapters import PeftAdapter
from jaxplan.model.huggingface.hub import ADAPTER_FILE, Folder
from jaxplan.model.huggingface.pretrained import Pretrained
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.storage import MODEL_FILE, Checkpoint
from jaxplan.model.vocabulary import with_room

Source = Checkpoint | Pretrained | PeftAdapter

# Frozen arrays that some model still uses, so that adapters on one base hold it once.
_in_memory: weakref.WeakValueDictionary[Any, jax.Array] = weakref.WeakValueDictionary()


def open_source(location: epath.PathLike) -> Source:
    """Finds the model at a location, and reads its config but no weights."""
    folder = files.absolute(location)
    if (folder / MODEL_FILE).exists():
        return Checkpoint(folder)
    if files.in_bucket(folder):
        raise InputError(
            f"{location} is no workdir or checkpoint of jaxplan's. If it is a Hugging Face folder, "
            "copy it to each host's disk, or give its Hub id."
        )
    theirs = Folder(str(location))
    return PeftAdapter(theirs) if theirs.has(ADAPTER_FILE) else Pretrained(theirs)


def read_model(source: Source, spec: ModelSpec, *, frozen: bool) -> Model:
    """Reads a source's weights onto the spec's mesh. If `frozen`, only an adapter can train."""
    chat = source.chat()
    if isinstance(source, Pretrained) or not source.config.adapter:
        params = _shared_weights(source, spec) if frozen else source.read(spec.shapes())
        return Model(spec, params, chat, source.reference, source.origin)
    base = source.base if isinstance(source, PeftAdapter) else _base_of(source)
    weights = _shared_weights(base, spec.changed(adapter=None))
    own = source.read(lora.split(spec, spec.shapes())[0])
    return Model(spec, lora.join(own, weights), chat, base.reference, source.origin)


def _base_of(adapter: Checkpoint) -> Source:
    wanted = adapter.base
    problem = "other weights are there now."
    try:
        if (base := open_source(wanted.location)).reference.fingerprint == wanted.fingerprint:
            return base
    except InputError as error:
        problem = str(error)
    raise InputError(
        f"{adapter.folder} is an adapter for the model at {wanted.location}, but: {problem} "
        f"Put that model back, or write where it is as base.location in {MODEL_FILE}."
    )


def _shared_weights(source: Source, spec: ModelSpec) -> Params:
    """The source's weights, frozen, with tables as large as the spec's vocabulary needs."""
    shapes, structure = jax.tree.flatten(spec.shapes(frozen=True))
    weights = source.reference.fingerprint, spec.config.bits
    keys = [(weights, n, shape) for n, shape in enumerate(shapes)]
    leaves = [_in_memory.get(key) for key in keys]
    if not all(hosts.share(all(leaf is not None for leaf in leaves))):
        stored = spec.changed(vocab_size=source.config.vocab_size)
        if isinstance(source, Checkpoint) and spec.config.bits:  # Orbax can't quantise as it reads.
            params = lora.quantised_params(stored, source.read(stored.changed(bits=0).shapes()))
        else:
            params = source.read(stored.shapes(frozen=True))
        fresh = jax.tree.leaves(with_room(params, spec.config))
        leaves = [_in_memory.setdefault(key, leaf) for key, leaf in zip(keys, fresh, strict=True)]
    return jax.tree.unflatten(structure, leaves)
