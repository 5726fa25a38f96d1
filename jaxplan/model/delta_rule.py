"""The gated delta rule, a chunk at a time, on sequences and on forests.

Each token decays a head's memory S, corrects what S holds under its key, and reads by its query:

    S <- exp(log_decay) S;   u = strength (value - key S);   S <- S + key^T u;   result = query S

Within a chunk, the updates u solve one triangular system, given the memory that the chunk starts
from. A forest's chunk may hold several branches, each of which starts from the memory at its own
parent. That memory is made when it is needed, from the entry and the updates of the parent's chunk.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

CHUNK = 64

_matmul = functools.partial(jnp.matmul, precision="highest")


class Tokens(NamedTuple):
    queries: Float[Array, "rows tokens heads key_dim"]
    keys: Float[Array, "rows tokens heads key_dim"]
    values: Float[Array, "rows tokens heads value_dim"]
    log_decay: Float[Array, "rows tokens heads"]
    strength: Float[Array, "rows tokens heads"]


class _Writes(NamedTuple):
    """The keys, and how much is left at each token of each earlier one and of the entry."""

    keys: Float[Array, "*chunks heads chunk key_dim"]
    decay: Float[Array, "*chunks heads chunk chunk"]
    entry_decay: Float[Array, "*chunks heads chunk 1"]


class _Reads(NamedTuple):
    """From the memory S, a chunk's updates are `fresh - keys S`, and its queries read S."""

    keys: Float[Array, "*chunks heads chunk key_dim"]
    queries: Float[Array, "*chunks heads chunk key_dim"]
    fresh: Float[Array, "*chunks heads chunk value_dim"]


class _Solved(NamedTuple):
    """`entry` is the memory that a chunk's last branch starts from. No other branch outlasts it."""

    entry: Float[Array, "*chunks heads key_dim value_dim"]
    updates: Float[Array, "*chunks heads chunk value_dim"]
    recalled: Float[Array, "*chunks heads chunk value_dim"]


def on_sequences(tokens: Tokens, memory: Array, counts: Int[Array, " rows"]) -> tuple[Array, Array]:
    """Takes each row as one chunk. Returns the results, and the memory after `counts` tokens."""
    length = tokens.keys.shape[1]
    writes, reads, scores = _prepared(tokens, jnp.tri(length, dtype=bool)[None])
    solved = _solved(reads, memory)
    after = jax.vmap(_memory_at)(writes, solved, counts - 1)
    return (solved.recalled + _matmul(scores, solved.updates)).swapaxes(1, 2), after


def on_forests(
    tokens: Tokens, parents: Int[Array, "rows tokens"], ends: Int[Array, "rows tokens"]
) -> Float[Array, "rows tokens heads value_dim"]:
    """A root's parent is -1. The rows become one long forest."""
    offsets, shape = parents.shape[1] * jnp.arange(len(parents))[:, None], tokens.values.shape
    parents = jnp.where(parents < 0, -1, parents + offsets).reshape(-1, CHUNK)
    ends = (ends + offsets).reshape(-1, 1, CHUNK)
    index = jnp.arange(parents.size).reshape(-1, CHUNK, 1)
    chunked = Tokens._make(x.reshape(-1, CHUNK, *x.shape[2:]) for x in tokens)
    writes, reads, scores = _prepared(chunked, (index.mT <= index) & (index < ends))
    # In depth-first order, each branch of a chunk forks further up than the one before it.
    solved = _walk(writes, reads, jax.lax.cummin(parents, axis=1))
    return (solved.recalled + _matmul(scores, solved.updates)).swapaxes(1, 2).reshape(shape)


def _prepared(
    tokens: Tokens, sees: Bool[Array, "chunks chunk chunk"]
) -> tuple[_Writes, _Reads, Array]:
    """All that doesn't depend on the memory, for all chunks at once."""
    q, k, v = (x.swapaxes(1, 2) for x in tokens[:3])
    log_decay, strength = (x.swapaxes(1, 2)[..., None] for x in tokens[3:])
    sees = sees[:, None]
    so_far = jnp.where(sees, log_decay.mT, 0).sum(-1, keepdims=True)
    decay, entry_decay = jnp.exp(jnp.where(sees, so_far - so_far.mT, -jnp.inf)), jnp.exp(so_far)
    solve = _inverse(strength * _matmul(k, k.mT) * decay) * strength.mT
    reads = _Reads(_matmul(solve, k * entry_decay), q * entry_decay, _matmul(solve, v))
    return _Writes(k, decay, entry_decay), reads, _matmul(q, k.mT) * decay


@jax.custom_jvp
def _inverse(matrix: Float[Array, "*batch n n"]) -> Array:
    """Inverts the identity plus what is below the diagonal, in blocks that double in size.

    It needs only products. A CPU's triangular solver can deadlock among simulated devices.
    """
    index = jnp.arange(matrix.shape[-1])

    def corners(size: int) -> Array:
        block = index // size
        return jnp.where((block[:, None] == block + 1) & (block % 2 == 0), matrix, 0)

    inverse = jnp.eye(len(index)) - corners(1)
    for level in range(1, (len(index) - 1).bit_length()):
        inverse -= _matmul(inverse, _matmul(corners(1 << level), inverse))
    return inverse


@_inverse.defjvp
def _inverse_change(given: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverse(*given)
    return inverse, -_matmul(inverse, _matmul(jnp.tril(changes[0], -1), inverse))


def _solved(reads: _Reads, memory: Array) -> _Solved:
    return _Solved(
        memory, reads.fresh - _matmul(reads.keys, memory), _matmul(reads.queries, memory)
    )


def _memory_at(writes: _Writes, solved: _Solved, token: Array) -> Array:
    keys = writes.keys * writes.decay[:, token, :, None]
    return writes.entry_decay[:, token, None] * solved.entry + _matmul(keys.mT, solved.updates)


def _branch(forks: Array, fork: Array, writes: _Writes, solved: _Solved, reads: _Reads) -> _Solved:
    """What a chunk gets from those of its tokens that fork at `fork`, in the chunk of `writes`."""
    memory = jnp.where(fork >= 0, _memory_at(writes, solved, fork % CHUNK), 0)
    whole, own = _solved(reads, memory), (forks == fork)[:, None]
    return _Solved(whole.entry * own[-1], whole.updates * own, whole.recalled * own)


def _branches(forks: Int[Array, "chunks chunk"]) -> tuple[Array, Array, Array]:
    """Each branch's chunk and fork, and how many there are."""
    starts = jnp.diff(forks, prepend=forks[:, :1] + 1).ravel() != 0
    (first,) = jnp.nonzero(starts, size=forks.size)
    return first // CHUNK, forks.ravel()[first], starts.sum()


@jax.custom_vjp
def _walk(writes: _Writes, reads: _Reads, forks: Array) -> _Solved:
    chunks, places, count = _branches(forks)

    def add(n: Array, solved: _Solved) -> _Solved:
        chunk, earlier = chunks[n], jnp.maximum(places[n], 0) // CHUNK
        given = *_at((writes, solved), earlier), _at(reads, chunk)
        return _added(solved, chunk, _branch(forks[chunk], places[n], *given))

    *leading, _, key_dim = reads.keys.shape
    memories, nothing = jnp.zeros((*leading, key_dim, reads.fresh.shape[-1])), 0 * reads.fresh
    return jax.lax.fori_loop(0, count, add, _Solved(memories, nothing, nothing))


def _walk_forward(writes: _Writes, reads: _Reads, forks: Array) -> tuple[_Solved, tuple]:
    solved = _walk(writes, reads, forks)
    return solved, (writes, reads, forks, solved)


def _walk_backward(saved: tuple, d_solved: _Solved) -> tuple[_Writes, _Reads, None]:
    """JAX can't differentiate a loop whose length depends on the data, so this walks it back."""
    writes, reads, forks, solved = saved
    chunks, places, count = _branches(forks)

    def add(done: Array, sums: tuple[Any, _Reads]) -> tuple[Any, _Reads]:
        (d_earlier, d_reads), n = sums, count - 1 - done
        chunk, earlier = chunks[n], jnp.maximum(places[n], 0) // CHUNK
        branch = functools.partial(_branch, forks[chunk], places[n])
        _, pull_back = jax.vjp(branch, *_at((writes, solved), earlier), _at(reads, chunk))
        *of_earlier, of_reads = pull_back(_at(d_earlier[1], chunk))
        return _added(d_earlier, earlier, tuple(of_earlier)), _added(d_reads, chunk, of_reads)

    d_writes, d_reads = jax.tree.map(jnp.zeros_like, (writes, reads))
    (d_writes, _), d_reads = jax.lax.fori_loop(0, count, add, ((d_writes, d_solved), d_reads))
    return d_writes, d_reads, None


_walk.defvjp(_walk_forward, _walk_backward)


def _at(tree: Any, chunk: Array) -> Any:
    return jax.tree.map(lambda x: x[chunk], tree)


def _added(tree: Any, chunk: Array, more: Any) -> Any:
    def add(x: Array, own: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(x, x[chunk] + own, chunk, 0)

    return jax.tree.map(add, tree, more)
