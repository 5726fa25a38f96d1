"""Gated DeltaNet (Yang et al. 2024, arXiv 2412.06464): a short convolution, then a recurrence."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxplan.core.errors import InputError
from jaxplan.model.delta_rule import CHUNK, Tokens
from jaxplan.model.parts.base import (
    ACTIVATIONS,
    FLOAT32,
    Activation,
    Hidden,
    Memory,
    Mixer,
    Shapes,
    Visit,
    Weights,
)
from jaxplan.model.parts.weights import Matrix, Norm, Values, Weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeltaNet(Mixer):
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int  # The tokens that the convolution spans.
    activation: Activation = "silu"

    def __post_init__(self) -> None:
        if self.value_heads % self.key_heads:
            raise InputError(
                f"A DeltaNet's value heads ({self.value_heads}) must be a multiple of its key "
                f"heads ({self.key_heads})."
            )

    def weights(self, width: int) -> dict[str, Weight]:
        channels, heads = self._channels, self.value_heads
        return {
            **{name: Matrix(width, size) for name, size in channels.items()},
            **{
                f"{name}_taps": Values((size, 1, self.taps), 0.5) for name, size in channels.items()
            },
            "strength": Matrix(width, heads),
            "decay": Matrix(width, heads),
            "decay_bias": Values((heads,)),
            "log_decay_rate": Values((heads,)),
            "output_gate": Matrix(width, channels["value"]),
            "value_norm": Norm(self.value_dim, plain=True),
            "output": Matrix(channels["value"], width, "inputs"),
        }

    def __call__(self, weights: Weights, x: Hidden, visit: Visit) -> Hidden:
        dtype, sequences = visit.dtype, visit.sequences

        def convolved(name: str, heads: int) -> Array:
            now, taps = getattr(weights, name)(x, dtype), getattr(weights, f"{name}_taps")[...]
            spanned = [now, *sequences.earlier(visit, name, now, self.taps - 1)]
            mixed = functools.reduce(jnp.add, map(jnp.multiply, spanned, taps[:, 0, ::-1].T))
            by_head = ACTIVATIONS[self.activation](mixed).reshape(*x.shape[:-1], heads, -1)
            return jnp.repeat(by_head, self.value_heads // heads, axis=-2)

        q, k = (_unit(convolved(name, self.key_heads)) for name in ("query", "key"))
        pace = jax.nn.softplus(weights.decay(x, dtype) + weights.decay_bias[...])
        tokens = Tokens(
            queries=q * self.key_dim**-0.5,
            keys=k,
            values=convolved("value", self.value_heads),
            log_decay=-jnp.exp(weights.log_decay_rate[...]) * pace,
            strength=jax.nn.sigmoid(weights.strength(x, dtype)),
        )
        read = weights.value_norm(sequences.delta_rule(visit, tokens)).reshape(*x.shape[:-1], -1)
        return weights.output(read * jax.nn.silu(weights.output_gate(x, dtype)), dtype)

    def flops(self, positions: np.ndarray) -> float:
        within = CHUNK * (6 * self.key_dim + 4 * self.value_dim)
        return 3 * self.value_heads * (within + 6 * self.key_dim * self.value_dim) * len(positions)

    def memory(self, width: int, narrow: int) -> Memory:
        state = self.key_dim * self.value_dim / CHUNK
        head = 2 * state + 8 * CHUNK + 12 * self.key_dim + 10 * self.value_dim
        return Memory(working=2 * FLOAT32 * self.value_heads * head)

    def cached_states(self) -> Shapes:
        tails = {name: (size, self.taps - 1) for name, size in self._channels.items()}
        return tails | {"memory": (self.value_heads, self.key_dim, self.value_dim)}

    @property
    def shares(self) -> int:
        return self.key_heads

    @property
    def total_heads(self) -> int:
        return self.value_heads

    @property
    def _channels(self) -> dict[str, int]:
        keys = self.key_heads * self.key_dim
        return {"query": keys, "key": keys, "value": self.value_heads * self.value_dim}


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6)
