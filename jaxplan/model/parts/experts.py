"""Mixtures of experts: a router picks a few MLPs for each token, alone or beside a dense one."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxplan.core.errors import InputError
from jaxplan.model.dispatch import ROUND_SHARE, ExpertWeights, through_experts
from jaxplan.model.parts.base import (
    ACTIVATIONS,
    FLOAT32,
    Activation,
    FeedForward,
    Hidden,
    Memory,
    Visit,
    Weights,
)
from jaxplan.model.parts.mlp import Mlp
from jaxplan.model.parts.weights import Matrix, Norm, Values, Weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experts(FeedForward):
    count: int
    active: int
    width: int
    activation: Activation = "silu"
    normalised: bool = True  # Whether the shares of a token's experts sum to 1.
    scaled: bool = False  # Whether each expert's share has a learned factor.
    bias: bool = False
    # gpt-oss has an activation of its own, with this slope, and clamps its inputs to this limit.
    clamped: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.active <= self.count:
            raise InputError(f"A token can't use {self.active} of {self.count} experts.")

    def weights(self, width: int) -> dict[str, Weight]:
        inward = Matrix(width, self.width, "outputs", self.bias, self.count, self.active)
        outward = Matrix(self.width, width, "inputs", self.bias, self.count, self.active)
        own: dict[str, Weight] = {"router": Values((self.count, width))}
        own |= {"router_bias": Values((self.count,))} if self.bias else {}
        own |= {"expert_scale": Values((self.count,), 1.0)} if self.scaled else {}
        return own | {"expert_gate": inward, "expert_up": inward, "expert_down": outward}

    def __call__(self, weights: Weights, x: Hidden, stream: Hidden, visit: Visit) -> Hidden:
        return self.routed(weights, x, x, visit)

    def routed(self, weights: Weights, x: Hidden, routed_by: Hidden, visit: Visit) -> Hidden:
        # Rounding would flip close choices, so the router is never in the compute type.
        logits = jnp.matmul(routed_by, weights.router[...].T, precision="highest")
        logits += weights.router_bias[...] if self.bias else 0
        probabilities = jax.nn.softmax(logits)
        _, chosen = jax.lax.top_k(logits, self.active)
        picks = jax.nn.one_hot(chosen, self.count)
        visit.sequences.note_routing(visit, probabilities, picks.sum(-2))
        spread = probabilities * picks.sum(-2)
        spread /= spread.sum(-1, keepdims=True) if self.normalised else 1
        spread *= weights.expert_scale[...] if self.scaled else 1
        modules = (weights.expert_gate, weights.expert_up, weights.expert_down)
        gate, up, down = (module.matrix().astype(visit.dtype) for module in modules)
        biases = (modules[0].bias[...], modules[1].bias[...]) if self.bias else None
        experts = ExpertWeights(gate, up, down, biases)
        shares = (picks * spread[..., None, :]).sum(-1)
        y = through_experts(
            visit.sequences.mesh, visit.kernel, self._gated, experts, x, chosen, shares
        )
        return y + jnp.matmul(spread, modules[2].bias[...], precision="highest") if self.bias else y

    def _gated(self, gate: Array, up: Array) -> Array:
        if not self.clamped:
            return ACTIVATIONS[self.activation](gate) * up
        slope, limit = self.clamped
        gate = jnp.minimum(gate, limit)
        return gate * jax.nn.sigmoid(slope * gate) * (up.clip(-limit, limit) + 1)

    def memory(self, width: int, narrow: int) -> Memory:
        return Memory(working=ROUND_SHARE * self.active * FLOAT32 * (4 * self.width + 10 * width))

    @property
    def shares(self) -> int:
        return self.width


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ExpertsAndMlp(FeedForward):
    experts: Experts
    mlp: Mlp

    def weights(self, width: int) -> dict[str, Weight]:
        return self.experts.weights(width) | self.mlp.weights(width)

    def memory(self, width: int, narrow: int) -> Memory:
        return Memory(
            working=sum(p.memory(width, narrow).working for p in (self.experts, self.mlp))
        )

    @property
    def shares(self) -> int:
        return math.gcd(self.experts.shares, self.mlp.shares)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SharedExpert(_ExpertsAndMlp):
    """Qwen 3.5's: every token also goes through an MLP, whose result has a gate."""

    def weights(self, width: int) -> dict[str, Weight]:
        return super().weights(width) | {"shared_gate": Matrix(width, 1, None)}

    def __call__(self, weights: Weights, x: Hidden, stream: Hidden, visit: Visit) -> Hidden:
        share = jax.nn.sigmoid(weights.shared_gate(x, visit.dtype))
        return self.experts(weights, x, stream, visit) + share * self.mlp(weights, x, stream, visit)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParallelExperts(_ExpertsAndMlp):
    """Gemma 4's: the MLP, the experts and the router each have their own norms."""

    def weights(self, width: int) -> dict[str, Weight]:
        norms = ("router_norm", "experts_norm", "routed_norm", "dense_norm")
        return super().weights(width) | dict.fromkeys(norms, Norm(width))

    def __call__(self, weights: Weights, x: Hidden, stream: Hidden, visit: Visit) -> Hidden:
        routed_by = weights.router_norm(stream) * stream.shape[-1] ** -0.5
        routed = self.experts.routed(weights, weights.experts_norm(stream), routed_by, visit)
        return weights.routed_norm(routed) + weights.dense_norm(self.mlp(weights, x, stream, visit))
