"""The one train step: pure, sharded over the mesh, and the same for every loss."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from jaxplan.data.batch import Batch, Rows
from jaxplan.data.scoring import token_logprobs
from jaxplan.model.decoder import Params, param_shapes
from jaxplan.model.model import Network
from jaxplan.model.sharding import ROWS, placed_shapes, shardings
from jaxplan.train.losses import Loss, LossSums
from jaxplan.train.settings import Optimizer

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


def loss_and_gradient(
    network: Network, loss: Loss, params: Params, batch: Batch
) -> tuple[Metrics, Params]:
    """Accumulates over micro-batches, and divides once by the whole batch's count."""

    @functools.partial(jax.grad, has_aux=True)
    def gradient(params: Params, rows: Rows) -> tuple[Array, LossSums]:
        sums = loss(token_logprobs(network, params, rows), rows)
        return sums.loss, sums

    def accumulate(index: Array, totals: Any) -> Any:
        return jax.tree.map(jnp.add, totals, gradient(params, batch.micro_batch(index)))

    rows = batch.micro_batch(0)
    zeros = jax.tree.map(jnp.zeros_like, (params, jax.eval_shape(loss, rows.weights, rows)))
    gradients, sums = jax.lax.fori_loop(0, batch.used, accumulate, zeros)
    return jax.tree.map(lambda x: x / sums.divisor, ({"loss": sums.loss} | sums.metrics, gradients))


def state_shapes(network: Network, optimizer: Optimizer) -> TrainState:
    """The shape and sharding of every array in the state, known before any exists."""
    params = param_shapes(network.config)
    state = TrainState(params, jax.eval_shape(optimizer.transformation().init, params))
    return placed_shapes(state, network.mesh)


def initial_state(network: Network, optimizer: Optimizer, params: Params) -> TrainState:
    """Holds a copy of `params`, because the step deletes the state that it is given."""

    def initialise(params: Params) -> TrainState:
        return TrainState(jax.tree.map(jnp.copy, params), optimizer.transformation().init(params))

    placement = shardings(state_shapes(network, optimizer), network.mesh)
    return jax.jit(initialise, out_shardings=placement)(params)


@functools.lru_cache(maxsize=8)
def compiled_step(
    network: Network, loss: Loss, optimizer: Optimizer
) -> Callable[[TrainState, Batch, float], tuple[TrainState, Metrics]]:
    """`(state, batch, learning_rate) -> (state, metrics)`, with the old state's buffers donated."""

    def step(state: TrainState, batch: Batch, learning_rate: Array) -> tuple[TrainState, Metrics]:
        metrics, gradients = loss_and_gradient(network, loss, state.params, batch)
        updates, moments = optimizer.transformation().update(
            gradients, state.optimizer, state.params
        )
        params = optax.tree.add_scale(state.params, learning_rate, updates)
        norms = {"grad_norm": optax.tree.norm(gradients), "param_norm": optax.tree.norm(params)}
        return TrainState(params, moments), metrics | norms

    mesh = network.mesh
    state = shardings(state_shapes(network, optimizer), mesh)
    everywhere = NamedSharding(mesh, P())
    batch = (NamedSharding(mesh, P(None, ROWS)), everywhere)
    return jax.jit(
        step,
        in_shardings=(state, Batch._make(batch), everywhere),
        out_shardings=(state, everywhere),
        donate_argnums=0,
    )
