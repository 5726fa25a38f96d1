"""A model: a decoder's weights on a mesh, and the tokenizer that goes with them."""

import dataclasses
import functools
import re
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.copying import with_copying_heads
from jaxplan.model.decoder import (
    Activations,
    Decoder,
    Edit,
    Params,
    bind,
    initial_params,
    param_shapes,
)
from jaxplan.model.forests import Forests
from jaxplan.model.sharding import (
    MeshError,
    name_of,
    replicated,
    row_shards,
    shardings,
    without_ambient_mesh,
)

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_BASE_MATRIX = re.compile(r"(kernel|embedding|head)$")


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """All of a model but its weights. Compiled functions take it as a static argument."""

    config: DecoderConfig
    compute: Compute
    mesh: Mesh

    def __post_init__(self) -> None:
        tensor, sequence = self.mesh.shape["tensor"], self.mesh.shape["sequence"]
        if BLOCK % sequence:
            raise MeshError(
                f"mesh.sequence={sequence} doesn't divide a row, which is a multiple of {BLOCK} "
                "tokens."
            )
        for mixer in (kind.mixer for kind in self.config.kinds):
            if mixer.shares % tensor:
                raise MeshError(
                    f"mesh.tensor={tensor} doesn't divide the model's {mixer.shares} key-value "
                    "heads."
                )

    def bind(self, params: Params) -> Decoder:
        return bind(self.config, self.compute, params)

    def forward(
        self,
        params: Params,
        tokens: Int[Array, "rows tokens"],
        positions: Int[Array, "rows tokens"],
        ends: Int[Array, "rows tokens"],
        edit: Edit | None = None,
    ) -> Activations:
        """Runs the decoder over rows of forests, where token j is seen up to index `ends[j]`."""
        forests = Forests.of(self.mesh, self.compute, positions, ends)
        return self.bind(params)(tokens, forests, forests.empty_cache(self.config), edit)

    def shardings(self, tree: Any) -> Any:
        """Where each array goes, in parameters or in a whole training state."""
        return shardings(tree, self.config.splits, self.mesh)

    def placed(self, tree: Any) -> Any:
        """Shapes that carry their shardings, to read weights into."""
        return jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            tree,
            self.shardings(tree),
        )

    def changed(self, **fields: Any) -> "ModelSpec":
        """The spec with other values for these fields of its `DecoderConfig`."""
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **fields))

    def shapes(self, *, frozen: bool = False) -> Params:
        """The shape, type and sharding of each parameter.

        Weights that train are float32. Frozen matrices, as under an adapter, are kept in the
        compute type, which gives the same results in less memory.
        """

        def narrowed(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            is_base = _BASE_MATRIX.search(name_of(path)) and leaf.dtype == jnp.float32
            narrow = (frozen or self.config.adapter) and is_base
            return (
                leaf.update(dtype=self.compute.dtype)
                if narrow and self.compute.narrow_weights
                else leaf
            )

        return self.placed(jax.tree.map_with_path(narrowed, param_shapes(self.config)))


class Reference(NamedTuple):
    """Where weights are stored, and what tells them from any others."""

    location: str
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Model:
    """A decoder's weights, with all that is needed to run them on chats.

    `base` says where the weights are stored, apart from an adapter's. `origin` is the Hugging Face
    `config.json` that the model came from.
    """

    spec: ModelSpec
    params: Params
    chat: ChatFormat
    base: Reference | None = None
    origin: dict[str, Any] | None = None

    def __repr__(self) -> str:
        """A notebook prints this, so it leaves out the weights."""
        config, count = self.spec.config, sum(leaf.size for leaf in jax.tree.leaves(self.params))
        return f"<Model of {count:,} parameters: {config.layers} layers of width {config.width}>"

    @property
    def context(self) -> int:
        return self.spec.config.context

    @property
    def mesh(self) -> Mesh:
        return self.spec.mesh

    @property
    def tokenizer(self) -> "PreTrainedTokenizerFast":
        return self.chat.tokenizer

    @without_ambient_mesh()
    def logits(
        self, params: Params, tokens: Int[ArrayLike, "rows tokens"]
    ) -> Float[Array, "rows tokens vocab"]:
        """The logits of the token after each position. It is pure, for `jax.jit` and `jax.grad`.

        `params` may be a part of the model's, such as its adapter's. Pad rows on the right.
        """
        ids = jax.device_put(self._checked(tokens), replicated(self.mesh))
        return _logits(self.spec, self._merged(params), ids)

    def with_params(self, params: Params) -> Self:
        """The same model with these weights, which may be a part of them, such as an adapter's.

        They may be NumPy's or on any devices, and are put where the model's own are.
        """
        merged = jax.device_put(self._merged(params), self.spec.shardings(self.params))
        base = self.base if self.spec.config.adapter else None
        return dataclasses.replace(self, params=merged, base=base)

    def _merged(self, params: Params) -> Params:
        if not isinstance(params, dict):
            raise InputError(f"Give `model.params` or `state.params`, not {type(params).__name__}.")
        own, given = flatten_dict(self.params), flatten_dict(params)
        for path, leaf in given.items():
            if path not in own or np.shape(leaf) != own[path].shape:
                raise InputError(
                    f"The model has no parameter {'/'.join(path)} of shape {np.shape(leaf)}. Give "
                    "it parameters that come from this model."
                )
        return unflatten_dict(own | given)

    def _checked(self, tokens: ArrayLike) -> Array:
        """Checks token ids on the host, since JAX would silently clamp one that is out of range."""
        is_traced, config = isinstance(tokens, jax.core.Tracer), self.spec.config
        try:
            ids: Any = tokens if isinstance(tokens, jax.Array) else np.asarray(tokens)
        except ValueError:
            raise InputError("The rows of `tokens` differ in length. Pad on the right.") from None
        if ids.ndim != 2 or not ids.size or not jnp.issubdtype(ids.dtype, jnp.integer):
            raise InputError(
                f"`tokens` must be integers of shape [rows, tokens], not {ids.dtype}{[*ids.shape]}."
            )
        if ids.shape[1] > config.context:
            raise InputError(
                f"The rows have {ids.shape[1]} tokens, and the model's context is {config.context}."
            )
        with jax.ensure_compile_time_eval():  # The ids may be constants of a jitted function.
            if not (is_traced or 0 <= ids.min() <= ids.max() < config.vocab_size):
                raise InputError(f"Token ids must be from 0 to {config.vocab_size - 1}.")
        return ids


def require_model(model: Any, name: str = "model", *, weights: bool = True) -> None:
    """Refuses what is no model, and if its `weights` are needed, one whose weights were donated."""
    if not isinstance(model, Model):
        raise InputError(f"`{name}` must be what `load_model` returns, not {type(model).__name__}.")
    if weights and is_donated(model.params):
        raise InputError(
            f"The weights of `{name}` were donated to a train step. Give "
            "`model.with_params(state.params)`, or make the step with donate=False."
        )


def is_donated(tree: Any) -> bool:
    arrays = (x for x in jax.tree.leaves(tree) if not isinstance(x, jax.core.Tracer))
    return any(isinstance(x, jax.Array) and x.is_deleted() for x in arrays)


@functools.partial(jax.jit, static_argnums=0)
def _logits(spec: ModelSpec, params: Params, tokens: Array) -> Array:
    rows, length = tokens.shape
    padded = jnp.pad(tokens, ((0, -rows % row_shards(spec.mesh)), (0, -length % BLOCK)))
    positions = jnp.broadcast_to(jnp.arange(padded.shape[1]), padded.shape)
    ends = jnp.full(padded.shape, padded.shape[1])
    hidden = spec.forward(params, padded, positions, ends).hidden[:rows, :length]
    return spec.bind(params).logits(hidden)[..., : spec.config.vocab_size]


def new_model(
    spec: ModelSpec, tokenizer: "PreTrainedTokenizerFast", *, seed: int, copying_heads: bool = False
) -> Model:
    """An untrained model, whose weights are drawn on the devices that will hold them."""
    config = spec.config

    @functools.partial(jax.jit, out_shardings=spec.shardings(param_shapes(config)))
    def initialise(seed: int) -> Params:
        params = initial_params(config, jax.random.key(seed))
        return with_copying_heads(config, params) if copying_heads else params

    return Model(spec, initialise(seed), ChatFormat(tokenizer))
