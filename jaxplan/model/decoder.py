"""The decoder: an embedding, scanned layers, and an output head."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.flax_nnx import nnx
from jaxplan.model.layer import Layer
from jaxplan.model.matmul import einsum, summed_over_tokens
from jaxplan.model.parts.base import Hidden, Sequences, Visit
from jaxplan.model.parts.weights import INIT_SCALE, Linear, RMSNorm
from jaxplan.model.remat import rematerialised
from jaxplan.model.stacks import Stack, unrolled_scan

Params = dict[str, Any]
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
            # This is tanh, for which a GPU would make one more pass over all the logits.
            logits = cap * (2 * jax.nn.sigmoid(logits * (2 / cap)) - 1)
        if config.vocab_size < len(self.table):
            logits = jnp.where(ids < config.vocab_size, logits, -1e30)
        return logits.reshape(*batch, -1)


class Decoder(nnx.Module):
    final_norm: RMSNorm
    layer_projection: Linear
    layer_projection_norm: RMSNorm

    def __init__(self, config: DecoderConfig, compute: Compute, rngs: nnx.Rngs) -> None:
        def add_rows(name: str, count: int, width: int) -> None:
            setattr(self, name, nnx.Param(rngs.normal((count, width)) * INIT_SCALE))

        self.config, self.compute = config, compute
        first, *others = config.tables.items()
        add_rows(first[0], config.padded_vocab_size, first[1])
        for stack in config.stacks:
            setattr(self, stack.name, _stacked(stack, config, rngs()))
        for name, weight in config.outer_weights.items():
            setattr(self, name, weight.build(config, name, rngs))
        for name, width in others:
            add_rows(name, config.padded_vocab_size, width)
        if config.adapter and config.adapter.tokens:
            for name, width in config.tables.items():
                add_rows(f"{name}_rows", len(config.adapter.tokens), width)

    def __call__(
        self,
        tokens: Int[Array, "rows tokens"],
        sequences: Sequences,
        cache: Any,
        edit: Edit | None = None,
    ) -> Activations:
        hidden = sequences.place(self._look_up("embedding", tokens) * self.config.embedding_scale)
        inputs, by_layer = self._layer_inputs(tokens, hidden), []
        for stacks in self.config.scans:
            (hidden, cache), own = self._scan(stacks, sequences, (hidden, cache), inputs, edit)
            by_layer.append(jnp.stack(own, axis=1).reshape(-1, *hidden.shape))
        return Activations(hidden, jnp.concatenate(by_layer), cache)

    def _scan(
        self,
        stacks: tuple[Stack, ...],
        sequences: Sequences,
        start: tuple[Hidden, Any],
        inputs: Array | None,
        edit: Edit | None,
    ) -> tuple[tuple[Hidden, Any], list[Hidden]]:
        """Runs a repeating pattern of layers. Returns each stack's results too."""
        dtype, kernel = self.compute.dtype, self.compute.attention

        def runner(stack: Stack) -> tuple[Callable, Any]:
            structure, stacked = nnx.split(getattr(self, stack.name))
            prepared = self._prepared(stack, sequences.positions)

            def run(carry: tuple[Hidden, Any], index: Array, weights: Any, given: Any) -> Any:
                x, cache = carry
                visit = Visit(sequences, dtype, kernel, stack.name, index, prepared(index), cache)
                x = stack.kind(nnx.merge(structure, weights), x, given, visit)
                layer = stack.layers.start + index * stack.layers.step
                return edit(x, layer) if edit else x, visit.cache

            given = None if inputs is None else inputs[np.array(stack.layers)]
            # A loop of one layer keeps the passes apart itself. A barrier on weights copies them.
            is_alone = len(stacks) == 1 and len(stack.layers) > 1
            apart = (True, False, False, False) if self.compute.unrolled else not is_alone
            return rematerialised(run, self.compute.remat, apart=apart), (stacked, given)

        runs, scanned = zip(*map(runner, stacks), strict=True)

        def run_pattern(carry: Any, step: tuple[Array, Any]) -> tuple[Any, list[Hidden]]:
            results = []
            for run, own in zip(runs, step[1], strict=True):
                results.append((carry := run(carry, step[0], *own))[0])
            return carry, results

        scan = unrolled_scan if self.compute.unrolled else jax.lax.scan
        return scan(run_pattern, start, (jnp.arange(len(stacks[0].layers)), scanned))

    def _prepared(self, stack: Stack, positions: Array) -> Callable[[Array], Any]:
        """What each layer's mixer has prepared, by the layer's index in the stack."""
        config = self.config
        kinds, which = np.unique([config.order[n] for n in stack.layers], return_inverse=True)
        made = [config.kinds[n].mixer.prepared(positions, config.context) for n in kinds]
        if len(made) == 1:
            return lambda _: made[0]
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *made)
        return lambda index: jax.tree.map(lambda x: x[jnp.asarray(which)[index]], stacked)

    def _layer_inputs(self, tokens: Array, embedded: Hidden) -> Array | None:
        """Each layer's own embedding of the tokens, with layers on the first axis."""
        if not (width := self.config.input_width):
            return None
        shape = (*tokens.shape, -1, width)
        projected = self.layer_projection(embedded, self.compute.dtype) * self.config.width**-0.5
        looked_up = self._look_up("layer_embedding", tokens).reshape(shape) * width**0.5
        both = self.layer_projection_norm(projected.reshape(shape)) + looked_up
        return jnp.moveaxis(both * 0.5**0.5, 2, 0)

    def output_head(self) -> Head:
        name = "embedding" if self.config.tied_head else "head"
        table, rows = getattr(self, name), getattr(self, f"{name}_rows", None)
        dtype = self.compute.dtype
        own = None if rows is None else rows[...].astype(dtype)
        return Head(self.config, table[...].astype(dtype), own)

    def logits(self, hidden: Hidden) -> Float[Array, "*batch padded_vocab"]:
        """Applies the final norm and the output head, to the last layer's state or any other."""
        return self.output_head()(self.final_norm(hidden))

    def _look_up(self, table: str, tokens: Array) -> Hidden:
        # Rounded, so that a table kept in the compute type gives the same as one in float32.
        x = getattr(self, table)[...][tokens].astype(self.compute.dtype)
        if self.config.adapter and self.config.adapter.tokens:
            match = tokens[..., None] == jnp.array(self.config.adapter.tokens)
            own = getattr(self, f"{table}_rows")[...][match.argmax(-1)].astype(x.dtype)
            x = jnp.where(match.any(-1, keepdims=True), own, x)
        return x.astype(jnp.float32)


def _stacked(stack: Stack, config: DecoderConfig, key: Array) -> Layer:
    build = nnx.vmap(lambda key: Layer(stack.kind, config, nnx.Rngs(key)))
    return build(jax.random.split(key, len(stack.layers)))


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
