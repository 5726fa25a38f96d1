"""What every part declares, and what it is given when it runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxplan.model.attention import Kernel
from jaxplan.model.delta_rule import Tokens
from jaxplan.model.parts.weights import Weight

Hidden = Float[Array, "*batch width"]
Activation = Literal["silu", "gelu", "gelu_tanh"]
# A layer's module, which has each declared weight under its name.
Weights = Any
# The shapes of what a mixer caches, by name. The tensor axis splits the first side of each.
Shapes = dict[str, tuple[int, ...]]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}
FLOAT32 = 4


class Memory(NamedTuple):
    """Bytes for each token in training, beyond the results of the part's matrices.

    `kept` stays until the backward pass, and `working` lives only while the layer is computed.
    """

    kept: float = 0
    working: float = 0


class Sequences(Protocol):
    """How a token reaches those before it. Forests and the engine's cache differ only in this.

    Arrays start with [rows, tokens]. A method may replace `visit.cache`.
    """

    @property
    def mesh(self) -> Mesh: ...

    @property
    def positions(self) -> Int[Array, "rows tokens"]: ...

    def place(self, hidden: Hidden) -> Hidden:
        """Says how the residual stream is split over devices."""

    def attend(self, visit: "Visit", heads: "Heads") -> Array: ...

    def earlier(self, visit: "Visit", name: str, x: Array, count: int) -> list[Array]:
        """For each token, `x` at its parent, at its grandparent and so on, or else 0."""

    def delta_rule(self, visit: "Visit", tokens: Tokens) -> Array: ...

    def note_routing(self, visit: "Visit", probabilities: Array, chosen: Array) -> None: ...


class Heads(NamedTuple):
    """What attention is given. Without keys and values, it takes those of the layer `source`."""

    queries: Float[Array, "rows tokens heads head_dim"]
    keys_and_values: tuple[Array, Array] | None
    window: Int[Array, ""]
    cap: float
    sinks: Float[Array, " heads"] | None
    source: int | None


@dataclasses.dataclass
class Visit:
    """One layer's turn. It is number `index` of its `stack`, and `prepared` is its mixer's."""

    sequences: Sequences
    dtype: str
    kernel: Kernel
    stack: str
    index: Array
    prepared: Any
    cache: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Part:
    """A part is stored with the weights, so a new field needs a default."""

    def weights(self, width: int) -> dict[str, Weight]:
        """Its weights, under names that no other part of its layer has."""
        raise NotImplementedError

    def memory(self, width: int, narrow: int) -> Memory:
        """`narrow` is the bytes of a number in the compute type."""
        raise NotImplementedError

    @property
    def shares(self) -> int:
        """The mesh's tensor axis must divide this."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeedForward(Part):
    def __call__(self, weights: Weights, x: Hidden, stream: Hidden, visit: Visit) -> Hidden:
        """What it adds to the residual `stream`, of which `x` is the normed form."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixer(Part):
    def __call__(self, weights: Weights, x: Hidden, visit: Visit) -> Hidden:
        raise NotImplementedError

    def flops(self, positions: np.ndarray) -> float:
        """Those of mixing tokens at these positions, forward and backward."""
        raise NotImplementedError

    @property
    def total_heads(self) -> int:
        """Those that the mesh's sequence axis shares out while it mixes."""
        raise NotImplementedError

    def cached_tokens(self) -> Shapes:
        """What the engine keeps of each token, in the compute type."""
        return {}

    def cached_states(self) -> Shapes:
        """What the engine keeps of each sequence, in float32."""
        return {}

    def prepared(self, positions: Array, context: int) -> Any:
        """Arrays that are made once for all layers. Layers of one stack may differ in these."""
        return None

    def stackable(self) -> Self:
        """The mixer without the fields that only `prepared` reads."""
        return self
