"""What a decoder is, and how it is run. One config covers every model family."""

import dataclasses
from typing import Any, Literal, Self, get_args

from jaxplan.core.errors import InputError
from jaxplan.model.attention import Kernel

Projection = Literal["query", "key", "value", "output", "gate", "up", "down"]
PROJECTIONS = get_args(Projection)
NO_WINDOW = 1 << 30

_VOCABULARY_MULTIPLE = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adapter:
    """LoRA (Hu et al. 2021): a target's matrix W acts as W + (alpha / rank) A B.

    The adapter also has its own input and output rows for `tokens`, in place of the base's.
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
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    context: int
    rope_theta: float = 10_000.0
    rope_factors: tuple[float, ...] = ()  # Scaled RoPE multiplies each frequency by its own.
    score_scale: float | None = None  # On attention scores. By default, head_dim ** -0.5.
    windows: tuple[int, ...] = ()  # For each layer, how far back it attends.
    attention_cap: float = 0.0
    logit_cap: float = 0.0
    norm_eps: float = 1e-6
    norm_offset: float = 0.0  # Gemma stores each norm's scale less 1.
    qk_norm: bool = True
    post_norms: bool = False
    biases: tuple[str, ...] = ()
    activation: Literal["silu", "gelu", "gelu_tanh"] = "silu"
    embedding_scale: float = 1.0
    tied_head: bool = True
    adapter: Adapter | None = None

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads or self.head_dim % 2:
            raise InputError(
                f"A model's heads ({self.heads}) must be a multiple of its kv_heads "
                f"({self.kv_heads}), and its head_dim ({self.head_dim}) be even."
            )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        def with_tuples(record: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}

        fields = with_tuples(fields)
        if fields.get("adapter"):
            fields["adapter"] = Adapter(**with_tuples(fields["adapter"]))
        return cls(**fields)

    @property
    def padded_vocab_size(self) -> int:
        """The rows of the embedding, which must divide among devices. The extra ones never win."""
        return -(-self.vocab_size // _VOCABULARY_MULTIPLE) * _VOCABULARY_MULTIPLE

    @property
    def weights(self) -> int:
        """Those of the matrices and the tables, which are nearly all."""
        layer = sum(inputs * outputs for inputs, outputs in self.projections.values())
        return self.layers * layer + len(self.tables) * self.vocab_size * self.width

    @property
    def tables(self) -> tuple[str, ...]:
        """The parameters that have a row for each token."""
        return ("embedding",) if self.tied_head else ("embedding", "head")

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each matrix in a layer."""
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        return {
            "query": (self.width, queries),
            "key": (self.width, keys),
            "value": (self.width, keys),
            "output": (queries, self.width),
            "gate": (self.width, self.mlp_width),
            "up": (self.width, self.mlp_width),
            "down": (self.mlp_width, self.width),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute:
    """How to run a decoder. `dtype` is for matrix multiplies: the residual stream is float32."""

    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: Literal["none", "matmuls", "full"] = "none"
    attention: Kernel = "blockwise"
    # Frozen matrices are held in `dtype`. A CPU would widen them again on every call.
    narrow_weights: bool = True
