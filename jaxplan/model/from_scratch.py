"""Models that need no download: a tiny one to train, and one of a real shape to measure."""

from collections.abc import Collection, Iterable
from typing import Any

import jax
from transformers import PreTrainedTokenizerFast

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError, require_number
from jaxplan.model.architecture import DecoderConfig, dense_config
from jaxplan.model.huggingface.shapes import SHAPES
from jaxplan.model.loading import Lora, config_to_train, model_spec
from jaxplan.model.model import Model, new_model
from jaxplan.model.sharding import without_ambient_mesh
from jaxplan.model.sources import open_source
from jaxplan.model.tokenizer import train_tokenizer

TINY_SHAPE = {
    "width": 128,
    "layers": 4,
    "heads": 4,
    "kv_heads": 2,
    "head_dim": 32,
    "mlp_width": 256,
}
TINY_CONTEXT = TINY_WORDS = 4096


def tiny_config(vocab_size: int, **shape: int) -> DecoderConfig:
    """The architecture of a tiny model. `shape` replaces values of `TINY_SHAPE`."""
    for name, size in shape.items():
        require_number(name, size, least=1)
    sizes: dict[str, Any] = TINY_SHAPE | shape
    return dense_config(
        vocab_size=vocab_size, context=TINY_CONTEXT, tied_head=False, rope_theta=1e5, **sizes
    )


@without_ambient_mesh()
def tiny_model(
    texts: Iterable[str] | PreTrainedTokenizerFast,
    *,
    words: int = TINY_WORDS,
    apart: Collection[str] = (),
    copying_heads: bool = True,
    seed: int = 0,
    **options: Any,
) -> Model:
    """Makes an untrained model that learns in minutes on a CPU, as `--model tiny` does.

    Its tokenizer has a token for each stock phrase in `texts` and for the most frequent `words`.
    Those in `apart` join no phrase. A tokenizer may be given in place of the texts. The `options`
    are `width`, `layers`, `heads`, `kv_heads`, `head_dim` and `mlp_width`, and `load_model`'s
    `dtype`, `mesh`, `context`, `remat` and `attention`.
    """
    require_number("words", words, least=1)
    require_number("seed", seed, least=0)
    is_tokenizer = isinstance(texts, PreTrainedTokenizerFast)
    tokenizer: Any = texts if is_tokenizer else train_tokenizer(_strings(texts), words, apart=apart)
    shape = {name: options.pop(name) for name in TINY_SHAPE if name in options}
    spec = model_spec(tiny_config(len(tokenizer), **shape), **options)
    return new_model(spec, tokenizer, seed=seed, copying_heads=copying_heads)


@without_ambient_mesh()
def random_model(name: str, *, lora: Lora | None = None, **options: Any) -> Model:
    """Makes a model of a real one's shape with random weights, to measure speed and memory.

    `name` is a Hub id or a folder, of which only the config is read. The tokenizer spells in
    bytes. The `options` are those of `load_model`.
    """
    config = config_named(name)
    spec = model_spec(config_to_train(config, lora), **options)

    def drawn(shape: jax.ShapeDtypeStruct) -> jax.Array:
        def draw() -> jax.Array:
            key = jax.random.key(0, impl="rbg")
            if shape.dtype.kind in "iu":  # A quantised matrix's codes.
                return jax.random.bits(key, shape.shape, "uint8").view(shape.dtype)
            noise = 0.02 * jax.random.normal(key, shape.shape, shape.dtype)
            is_a_norm = noise.size <= config.layers * config.width
            return noise + is_a_norm

        return jax.jit(draw, out_shardings=shape.sharding)()

    return Model(spec, jax.tree.map(drawn, spec.shapes()), ChatFormat(train_tokenizer([])))


def config_named(name: str) -> DecoderConfig:
    """The architecture of a model. At most its `config.json` is downloaded."""
    return SHAPES.get(name) or open_source(name).config


def _strings(texts: Iterable[Any]) -> Iterable[str]:
    for text in [None] if isinstance(texts, str) else texts:
        if not isinstance(text, str):
            raise InputError("`texts` must be a list of strings, such as each message's content.")
        yield text
