"""The gated MLP."""

import dataclasses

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
from jaxplan.model.parts.weights import Matrix, Weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mlp(FeedForward):
    width: int
    activation: Activation = "silu"
    bias: bool = False

    def weights(self, width: int) -> dict[str, Weight]:
        inward = Matrix(width, self.width, bias=self.bias)
        return {
            "gate": inward,
            "up": inward,
            "down": Matrix(self.width, width, "inputs", self.bias),
        }

    def __call__(self, weights: Weights, x: Hidden, stream: Hidden, visit: Visit) -> Hidden:
        gate, up = weights.gate(x, visit.dtype), weights.up(x, visit.dtype)
        return weights.down(ACTIVATIONS[self.activation](gate) * up, visit.dtype)

    def memory(self, width: int, narrow: int) -> Memory:
        return Memory(working=(4 if self.activation == "silu" else 7) * FLOAT32 * self.width)

    @property
    def shares(self) -> int:
        return self.width
