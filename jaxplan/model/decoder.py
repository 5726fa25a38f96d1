"""The decoder: an embedding, scanned layers, and an output head."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, struct
from jaxtyping import Array, Float, Int

from jaxplan.model.architecture import NO_WINDOW, Compute, DecoderConfig
from jaxplan.model.layer import INIT_SCALE, Hidden, Layer, RMSNorm
from jaxplan.model.matmul import einsum, summed_over_tokens
from jaxplan.model.remat import rematerialised

Params = dict[str, Any]
# (queries, keys, values, layer, cache) -> (attended, cache). Training and generation differ only
# in this function. Queries are [rows, tokens, heads, head_dim]; keys and values have kv_heads.
Attend = Callable[[Array, Array, Array, Array, Any], tuple[Array, Any]]
# (the residual stream after a layer, that layer) -> what the next layer gets
Edit = Callable[[Hidden, Array], Hidden]


class Activations(NamedTuple):
    hidden: Float[Array, "rows tokens width"]
    by_layer: Float[Array, "layers rows tokens width"]
    cache: Any


@struct.dataclass
class Head:
    """The output table, and an adapter's rows for its tokens, in the compute type."""

    config: DecoderConfig = struct.field(pytree_node=False)
    table: Float[Array, "padded_vocab width"]
    rows: Float[Array, "tokens width"] | None

    def __call__(self, normed: Hidden) -> Float[Array, "*batch padded_vocab"]:
        config, batch = self.config, normed.shape[:-1]
        normed = normed.reshape(-1, config.width).astype(self.table.dtype)
        logits, ids = _project(normed, self.table), jnp.arange(len(self.table))
        if config.adapter and self.rows is not None:
            own = _project(normed, self.rows)
            for n, token in enumerate(config.adapter.tokens):
                logits = jnp.where(ids == token, own[..., n, None], logits)
        if cap := config.logit_cap:
            logits = cap * jnp.tanh(logits / cap)
        if config.vocab_size < len(self.table):
            logits = jnp.where(ids < config.vocab_size, logits, -1e30)
        return logits.reshape(*batch, -1)


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, compute: Compute, rngs: nnx.Rngs) -> None:
        def rows(count: int, wanted: bool) -> nnx.Param | None:
            shape = (count, config.width)
            return nnx.Param(rngs.normal(shape) * INIT_SCALE) if count and wanted else None

        self.config, self.compute = config, compute
        self.embedding = nnx.Param(
            rngs.normal((config.padded_vocab_size, config.width)) * INIT_SCALE
        )
        stack = nnx.vmap(lambda key: Layer(config, nnx.Rngs(key)))
        self.layers = stack(jax.random.split(rngs(), config.layers))
        self.final_norm = RMSNorm(config, config.width)
        self.head = rows(config.padded_vocab_size, not config.tied_head)
        own_tokens = len(config.adapter.tokens) if config.adapter else 0
        self.embedding_rows = rows(own_tokens, True)
        self.head_rows = rows(own_tokens, not config.tied_head)

    def __call__(
        self,
        tokens: Int[Array, "rows tokens"],
        positions: Int[Array, "rows tokens"],
        attend: Attend,
        cache: Any = None,
        place: Callable[[Hidden], Hidden] = lambda x: x,
        edit: Edit | None = None,
    ) -> Activations:
        """Runs the layers. `place` says how the residual stream is split over devices."""
        angles = positions[..., None, None] * _frequencies(self.config)
        rotation, dtype = (jnp.cos(angles), jnp.sin(angles)), self.compute.dtype
        structure, stacked = nnx.split(self.layers)

        def run_layer(carry: tuple[Hidden, Any], scanned: tuple[Array, Any]) -> tuple[Any, Hidden]:
            (x, cache), (index, weights) = carry, scanned
            layer = nnx.merge(structure, weights)
            added, new_cache = layer.attention(
                place(x), rotation, lambda q, k, v: attend(q, k, v, index, cache), dtype
            )
            x = place(x + added)
            x = place(x + layer.mlp(x, dtype))
            x = edit(x, index) if edit else x
            return (x, new_cache), x

        body = rematerialised(run_layer, self.compute.remat)
        (hidden, cache), by_layer = jax.lax.scan(
            body, (place(self._embed(tokens)), cache), (jnp.arange(self.config.layers), stacked)
        )
        return Activations(hidden, by_layer, cache)

    def window(self, layer: Array) -> Int[Array, ""]:
        """The layer's sliding window: a token attends to those fewer positions back than this."""
        return jnp.array(self.config.windows or (NO_WINDOW,) * self.config.layers)[layer]

    def output_head(self) -> Head:
        table, rows = self.head, self.head_rows
        if table is None:
            table, rows = self.embedding, self.embedding_rows
        dtype = self.compute.dtype
        own = None if rows is None else rows[...].astype(dtype)
        return Head(self.config, table[...].astype(dtype), own)

    def logits(self, hidden: Hidden) -> Float[Array, "*batch padded_vocab"]:
        """Applies the final norm and the output head, to the last layer's state or any other."""
        return self.output_head()(self.final_norm(hidden))

    def _embed(self, tokens: Array) -> Hidden:
        # Rounded, so that a table kept in the compute type gives the same as one in float32.
        x = self.embedding[...][tokens].astype(self.compute.dtype)
        if self.config.adapter and self.embedding_rows is not None:
            match = tokens[..., None] == jnp.array(self.config.adapter.tokens)
            own = self.embedding_rows[...][match.argmax(-1)].astype(x.dtype)
            x = jnp.where(match.any(-1, keepdims=True), own, x)
        return x.astype(jnp.float32) * self.config.embedding_scale


def initial_params(config: DecoderConfig, key: Array) -> Params:
    return nnx.to_pure_dict(nnx.state(Decoder(config, Compute(), nnx.Rngs(key))))


@functools.cache
def param_shapes(config: DecoderConfig) -> Params:
    return jax.eval_shape(lambda: initial_params(config, jax.random.key(0)))


def bind(config: DecoderConfig, compute: Compute, params: Params) -> Decoder:
    """The decoder with these weights. It is cheap, and meant to be called inside `jax.jit`."""
    return nnx.merge(_structure(config, compute), params)


@functools.cache
def _structure(config: DecoderConfig, compute: Compute) -> nnx.GraphDef[Decoder]:
    return nnx.graphdef(nnx.eval_shape(lambda: Decoder(config, compute, nnx.Rngs(0))))


def _frequencies(config: DecoderConfig) -> np.ndarray:
    half = config.head_dim // 2
    frequencies = config.rope_theta ** (-np.arange(half) / half)
    return (frequencies * np.array(config.rope_factors or 1.0)).astype(np.float32)


@jax.custom_vjp
def _project(x: Array, table: Array) -> Array:
    """Computes logits in float32, with a backward pass that multiplies in the compute type."""
    return einsum("tw,vw->tv", x, table)


def _project_backward(saved: tuple[Array, Array], d_logits: Array) -> tuple[Array, Array]:
    x, table = saved
    d_logits = d_logits.astype(x.dtype)
    d_x, d_table = einsum("tv,vw->tw", d_logits, table), summed_over_tokens(d_logits, x)
    return d_x.astype(x.dtype), d_table.astype(x.dtype)


_project.defvjp(lambda x, table: (_project(x, table), (x, table)), _project_backward)
