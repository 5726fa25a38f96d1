"""Sends each token through its experts, wherever they are on the mesh. No token is dropped."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.model.attention import Kernel
from jaxplan.model.ragged import ragged_matmul
from jaxplan.model.remat import keep_projected
from jaxplan.model.sharding import GATHERED, ROWS, row_shards

# A device takes this many times its fair share of the choices in one round.
ROUND_SHARE = 2


class ExpertWeights(NamedTuple):
    gate: Float[Array, "experts width inner"]
    up: Float[Array, "experts width inner"]
    down: Float[Array, "experts inner width"]
    biases: tuple[Array, Array] | None


def through_experts(
    mesh: Mesh,
    kernel: Kernel,
    gated: Callable[[Array, Array], Array],
    experts: ExpertWeights,
    x: Float[Array, "*batch width"],
    chosen: Int[Array, "*batch active"],
    shares: Float[Array, "*batch active"],
) -> Float[Array, "*batch width"]:
    """Sums the results of each token's chosen experts, weighted by their shares."""
    count, inward = x.size // x.shape[-1], P("expert", GATHERED, "tensor")
    by_token, shards = (*ROWS, "sequence"), row_shards(mesh) * mesh.shape["sequence"]

    def flat(array: Array) -> Array:
        return jnp.pad(array.reshape(count, -1), ((0, -count % shards), (0, 0)))

    splits = (inward, inward, P("expert", "tensor", GATHERED), P("expert", "tensor"))
    on_devices = jax.shard_map(
        functools.partial(_on_one_device, kernel, gated),
        mesh=mesh,
        in_specs=(ExpertWeights._make(splits), P(by_token), P(by_token), P(by_token)),
        out_specs=P(by_token, "tensor"),
        check_vma=False,
    )
    tokens = map(flat, (x.astype(experts.gate.dtype), chosen, shares))
    return on_devices(experts, *tokens)[:count].reshape(x.shape)


def _on_one_device(
    kernel: Kernel, gated: Callable[[Array, Array], Array], experts: ExpertWeights, *own: Array
) -> Array:
    """Runs this device's experts, on the tokens of all devices along the expert axis."""
    x, chosen, shares = (jax.lax.all_gather(array, "expert", tiled=True) for array in own)
    gate, up, down = map(_gathered, experts[:3], (1, 1, 2))
    count, rounds = len(gate), -(-jax.lax.axis_size("expert") // ROUND_SHARE)
    local = chosen.ravel() - jax.lax.axis_index("expert") * count
    local = jnp.where((local >= 0) & (local < count), local, count)
    order = jnp.pad(jnp.argsort(local), (0, -len(local) % rounds)).reshape(rounds, -1)
    ends, size = (local <= jnp.arange(count)[:, None]).sum(1), order.shape[1]

    def add_round(total: Array, n: Array) -> Array:
        sizes = jnp.diff((ends - n * size).clip(0, size), prepend=0)
        tokens = order[n] // chosen.shape[1]
        rows, dtype = x[tokens], x.dtype.name
        both = [keep_projected(ragged_matmul(kernel, rows, w, sizes), dtype) for w in (gate, up)]
        if experts.biases:
            both = [y + bias[local[order[n]]] for y, bias in zip(both, experts.biases, strict=True)]
        inner = gated(*both) * shares.ravel()[order[n], None]
        return total.at[tokens].add(ragged_matmul(kernel, inner.astype(dtype), down, sizes))

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add_overflow(total: Array, n: Array) -> tuple[Array, None]:
        return jax.lax.cond(n * size < ends[-1], add_round, lambda same, _: same, total, n), None

    total = add_round(jnp.zeros(x.shape), jnp.int32(0))
    if rounds > 1:  # These run only where a device's experts are far more popular than others.
        total, _ = jax.lax.scan(add_overflow, total, jnp.arange(1, rounds))
    total = jax.lax.psum_scatter(total, "expert", tiled=True)
    return jax.lax.psum_scatter(total, "tensor", scatter_dimension=1, tiled=True)


def _gathered(matrices: Array, axis: int) -> Array:
    """Gathers them as a vector. Otherwise a GPU keeps a transposed copy of the gradients."""
    parts = jax.lax.all_gather(matrices.ravel(), GATHERED).reshape(-1, *matrices.shape)
    return jnp.moveaxis(parts, 0, axis).reshape(
        *matrices.shape[:axis], -1, *matrices.shape[axis + 1 :]
    )
