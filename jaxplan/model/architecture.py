"""What a decoder is, and how it is run. One config covers every model family."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, get_args

from jax.sharding import PartitionSpec as P

from jaxplan.model.attention import Kernel
from jaxplan.model.layer import LayerConfig
from jaxplan.model.parts.attention import NO_WINDOW, Attention, Rope
from jaxplan.model.parts.base import Activation
from jaxplan.model.parts.mlp import Mlp
from jaxplan.model.parts.weights import Matrix, Norm, Splits, Weight
from jaxplan.model.sharding import WEIGHTS
from jaxplan.model.stacks import Stack, scans

Projection = Literal["query", "key", "value", "output", "gate", "up", "down"]
PROJECTIONS = get_args(Projection)

_VOCABULARY_MULTIPLE = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adapter:
    """LoRA (Hu et al. 2021): a target's matrix W acts as W + (alpha / rank) A B.

    The adapter also has its own rows for `tokens` in each table, in place of the base's.
    """

    rank: int
    alpha: float
    targets: tuple[str, ...]
    tokens: tuple[int, ...] = ()

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The architecture. It is stored with the weights, so a new field needs a default."""

    vocab_size: int
    width: int
    context: int
    kinds: tuple[LayerConfig, ...]
    order: tuple[int, ...]  # For each layer, which of the kinds it is.
    logit_cap: float = 0.0
    norm_eps: float = 1e-6
    norm_offset: float = 0.0  # Gemma stores each norm's scale less 1.
    embedding_scale: float = 1.0
    tied_head: bool = True
    balancing: float = 0.0  # The weight of the loss that spreads tokens evenly over experts.
    bits: int = 0  # If not 0, the frozen matrices are quantised to so many.
    adapter: Adapter | None = None

    @classmethod
    def of(cls, layers: Sequence[LayerConfig], **fields: Any) -> Self:
        kinds = tuple(dict.fromkeys(layers))
        return cls(kinds=kinds, order=tuple(map(kinds.index, layers)), **fields)

    @property
    def layers(self) -> int:
        return len(self.order)

    @property
    def is_recurrent(self) -> bool:
        return any(kind.mixer.cached_states() for kind in self.kinds)

    @property
    def each_layer(self) -> list[LayerConfig]:
        return [self.kinds[n] for n in self.order]

    @functools.cached_property
    def scans(self) -> tuple[tuple[Stack, ...], ...]:
        return scans(self.each_layer)

    @property
    def stacks(self) -> list[Stack]:
        return [stack for scan in self.scans for stack in scan]

    @property
    def padded_vocab_size(self) -> int:
        """The rows of the embedding, which must divide among devices. The extra ones never win."""
        return -(-self.vocab_size // _VOCABULARY_MULTIPLE) * _VOCABULARY_MULTIPLE

    @property
    def tables(self) -> dict[str, int]:
        """The parameters that have a row for each token, and their widths."""
        inputs = {"layer_embedding": self.layers * self.input_width} if self.input_width else {}
        return {"embedding": self.width} | ({} if self.tied_head else {"head": self.width}) | inputs

    @property
    def input_width(self) -> int:
        """That of the embedding that each layer gets for itself, if any."""
        return own.width if (own := self.kinds[0].input) else 0

    @property
    def outer_weights(self) -> dict[str, Weight]:
        """Those that are in no layer and no table."""
        own: dict[str, Weight] = {"final_norm": Norm(self.width)}
        if self.input_width:
            own["layer_projection"] = Matrix(self.width, self.layers * self.input_width)
            own["layer_projection_norm"] = Norm(self.input_width)
        return own

    def matrices(self) -> Iterator[tuple[str, Matrix]]:
        """Each matrix of each layer, and any outside them, with its name."""
        for layer in self.each_layer:
            yield from layer.matrices(self.width).items()
        yield from ((n, w) for n, w in self.outer_weights.items() if isinstance(w, Matrix))

    @functools.cached_property
    def weights(self) -> int:
        """Those of the matrices and the tables, which are nearly all."""
        return sum(m.size for _, m in self.matrices()) + self.vocab_size * sum(self.tables.values())

    @functools.cached_property
    def active_weights(self) -> int:
        """Those that a token is multiplied by, in the matrices and the output head."""
        return sum(m.active_size for _, m in self.matrices()) + self.vocab_size * self.width

    @property
    def experts(self) -> int:
        return max(matrix.experts for _, matrix in self.matrices())

    @functools.cached_property
    def splits(self) -> Splits:
        """How parameters are split over the mesh, by path. Any other is whole on each device."""
        found: Splits = {(name,): P("tensor", WEIGHTS) for name in self.tables}
        for name, weight in self.outer_weights.items():
            found |= {(name, *path): split for path, split in weight.splits().items()}
        for stack in self.stacks:
            for name, weight in stack.kind.weights(self.width).items():
                found |= {(stack.name, name, *p): P(None, *s) for p, s in weight.splits().items()}
        return found


def dense_config(
    *,
    layers: int,
    heads: int,
    kv_heads: int,
    head_dim: int,
    mlp_width: int,
    rope_theta: float = 10_000.0,
    rope_factors: tuple[float, ...] = (),
    score_scale: float | None = None,
    windows: tuple[int, ...] = (),
    attention_cap: float = 0.0,
    qk_norm: bool = True,
    post_norms: bool = False,
    biases: tuple[str, ...] = (),
    activation: Activation = "silu",
    **fields: Any,
) -> DecoderConfig:
    """A decoder of attention and MLPs. Format 1 stored these arguments, so they must stay."""
    attention = Attention(
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        rope=Rope(theta=rope_theta, factors=rope_factors),
        score_scale=score_scale,
        cap=attention_cap,
        qk_norm="each head" if qk_norm else None,
        biases=tuple(name for name in biases if name in PROJECTIONS[:4]),
    )
    mlp = Mlp(width=mlp_width, activation=activation, bias="up" in biases)
    mixers = (dataclasses.replace(attention, window=w) for w in windows or (NO_WINDOW,) * layers)
    norms: Any = "around" if post_norms else "before"
    each = [LayerConfig(mixer=mixer, feed_forward=mlp, norms=norms) for mixer in mixers]
    return DecoderConfig.of(each, **fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute:
    """How to run a decoder. `dtype` is for matrix multiplies: the residual stream is float32."""

    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: Literal["none", "matmuls", "full"] = "none"
    attention: Kernel = "blockwise"
    # Frozen matrices are held in `dtype`. A CPU would widen them again on every call.
    narrow_weights: bool = True
    unrolled: bool = False  # Only a train step sets this, by `compiling.for_training`.
