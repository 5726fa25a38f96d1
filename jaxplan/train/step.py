"""The one train step: pure, sharded over the mesh, and the same for every loss."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.custom_derivatives import SymbolicZero
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from jaxplan.core.errors import InputError, require_number
from jaxplan.data.batch import Batch, MicroBatch, batch_shapes
from jaxplan.data.scoring import logprobs_from, run_forest
from jaxplan.model import compiling, lora
from jaxplan.model.decoder import Params
from jaxplan.model.forests import imbalance
from jaxplan.model.model import Model, ModelSpec, is_donated, require_model
from jaxplan.model.sharding import ROWS, platform_of, replicated, without_ambient_mesh
from jaxplan.train.losses import Loss, LossSums, RpoLoss, rpo_loss, sft_loss
from jaxplan.train.settings import TrainSettings

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    """What a step changes: the optimizer's state, and a model's or its adapter's weights."""

    params: Params
    optimizer: optax.OptState


TrainStep = Callable[..., tuple[TrainState, Metrics]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def summed_gradient(
    spec: ModelSpec, loss: Loss, params: Params, frozen: Params, batch: Batch
) -> tuple[LossSums, Params]:
    """The loss and its gradient, summed over all micro-batches and not yet divided."""

    def summed(params: Params, micro_batch: MicroBatch) -> tuple[Array, LossSums]:
        whole = lora.join(params, frozen)
        hidden, _, cache = run_forest(spec, whole, micro_batch)
        sums = loss(logprobs_from(spec, whole, micro_batch, hidden), micro_batch)
        if balancing := spec.config.balancing:
            each = imbalance(cache, micro_batch.ends) * micro_batch.endings
            term = each.sum() * _divisor_per_sequence(loss, batch)
            metrics = sums.metrics | {"imbalance": term}
            sums = LossSums(sums.loss + balancing * term, sums.divisor, metrics)
        return sums.loss, sums

    def accumulate(index: Array, totals: tuple[Params, LossSums]) -> tuple[Params, LossSums]:
        on_this = functools.partial(summed, micro_batch=batch.micro_batch(index))
        _, pull_back, sums = jax.vjp(on_this, params, has_aux=True)
        # Each layer's gradient is added in place, so there is only ever one copy of the whole.
        running = jax.tree.map(jax.new_ref, totals[0])
        pull_back.with_refs(running)(1.0)  # type: ignore[attr-defined]
        gradients = jax.tree.map(jax.freeze, running)
        placed = jax.lax.with_sharding_constraint(gradients, spec.shardings(params))
        return placed, jax.tree.map(jnp.add, totals[1], sums)

    first = batch.micro_batch(0)
    if not isinstance(shapes := jax.eval_shape(loss, first.weights, first), LossSums):
        raise InputError("A loss must return jaxplan.LossSums(loss, divisor, metrics).")
    for name, part in {"loss": shapes.loss, "divisor": shapes.divisor}.items():
        if part.shape:
            raise InputError(
                f"A LossSums needs one number as its {name}, not {part.shape}. Sum it."
            )
    if spec.config.balancing:
        shapes = shapes._replace(metrics=shapes.metrics | {"imbalance": shapes.loss})
    zeros = jax.tree.map(jnp.zeros_like, (params, shapes))
    gradients, sums = jax.lax.fori_loop(0, batch.used, accumulate, zeros)
    return sums, gradients


def _divisor_per_sequence(loss: Loss, batch: Batch) -> Array:
    """Makes a sum over sequences their mean, once the step has divided by the loss's divisor."""
    divisors = jax.vmap(lambda own: loss(jnp.zeros_like(own.weights), own).divisor)(
        batch.micro_batches
    )
    used = jnp.arange(len(divisors)) < batch.used
    return divisors.sum(where=used) / batch.micro_batches.endings.sum()


def _forward(spec: ModelSpec, loss: Loss, *arguments: Any) -> tuple[Any, Params]:
    """JAX can't differentiate the loop over micro-batches, and the gradient is known anyway."""
    values = jax.custom_derivatives.custom_vjp_primal_tree_values(arguments)
    sums, gradient = summed_gradient(spec, loss, *values)
    return (sums, gradient), gradient


def _backward(spec: ModelSpec, loss: Loss, gradient: Params, cotangents: Any) -> tuple[Any, ...]:
    d_sums, d_gradient = cotangents
    others = jax.tree.leaves((d_sums.metrics, d_gradient))
    if not all(isinstance(each, SymbolicZero) for each in others):
        raise InputError(
            "Of a step's results, only the loss can be differentiated by the weights that went in. "
            "For anything else, write the loss with `model.logits`."
        )
    d_loss = 0.0 if isinstance(d_sums.loss, SymbolicZero) else d_sums.loss
    return optax.tree.scale(d_loss, gradient), None, None


summed_gradient.defvjp(_forward, _backward, symbolic_zeros=True)


@without_ambient_mesh()
def init_train_state(model: Model, optimizer: optax.GradientTransformation) -> TrainState:
    """The weights that train, and the optimizer's first state, which is split as they are."""
    require_model(model)
    _require_optimizer(optimizer)
    spec = model.spec
    params = lora.split(spec, model.params)[0]
    placement = spec.shardings(state_shapes(spec, optimizer).optimizer)
    return TrainState(params, jax.jit(optimizer.init, out_shardings=placement)(params))


def make_train_step(
    model: Model,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    clip_norm: float = 0.0,
    donate: bool = False,
) -> TrainStep:
    """Makes `step(state, batch) -> (state, metrics)`, which is pure, jitted and sharded.

    Further keyword arguments of `step` go to the optimizer's `update`. `clip_norm` limits the
    gradient's norm without another pass over memory. With `donate`, a step reuses the memory of the
    state that it is given, and so deletes it. The first state holds the model's own weights.
    """
    require_model(model, weights=False)
    _require_optimizer(optimizer)
    if not isinstance(loss, Hashable):
        raise InputError("A loss must be hashable: a function, or a dataclass with frozen=True.")
    if not callable(loss) or loss is rpo_loss:
        raise InputError(f"Give a loss, such as sft_loss or rpo_loss(beta=0.5), not {loss!r}.")
    require_number("clip_norm", clip_norm, least=0.0)
    tuned = compiling.for_training(model.spec, platform_of(model.spec.mesh))
    compiled, plain = (
        _compiled_step(spec, loss, optimizer, clip_norm, donate) for spec in (tuned, model.spec)
    )
    frozen, shapes = lora.split(model.spec, model.params)[1], state_shapes(model.spec, optimizer)

    @without_ambient_mesh()
    def step(state: TrainState, batch: Batch, **extra_args: Any) -> tuple[TrainState, Metrics]:
        _require_state(state, shapes)
        _require_batch_for(loss, batch)
        given = (state, frozen, batch, extra_args)
        # Only an outermost program can have compiler options.
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        return (plain if is_traced else compiled)(*given)

    return step


@functools.lru_cache(maxsize=8)
def state_shapes(spec: ModelSpec, optimizer: optax.GradientTransformation) -> TrainState:
    """The shape and sharding of every array in the state, known before any exists."""
    params = lora.split(spec, spec.shapes())[0]
    return spec.placed(TrainState(params, jax.eval_shape(optimizer.init, params)))


def compiled_from_shapes(
    spec: ModelSpec, loss: Loss, settings: TrainSettings
) -> jax.stages.Compiled:
    """A run's step for full rows, with no weights in memory."""
    frozen, optimizer = lora.split(spec, spec.shapes())[1], settings.make_optimizer()
    batch = batch_shapes(settings.packing, mesh=spec.mesh, slots=settings.batch_size)
    tuned = compiling.for_training(spec, platform_of(spec.mesh))
    step = _compiled_step(tuned, loss, optimizer, settings.clip_norm, True)
    state = state_shapes(spec, optimizer)
    return step.lower(state, frozen, batch, {"learning_rate": 0.0}).compile()


@functools.lru_cache(maxsize=8)
def _compiled_step(
    spec: ModelSpec,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    clip_norm: float,
    donate: bool,
) -> jax.stages.Wrapped:
    def step(
        state: TrainState, frozen: Params, batch: Batch, extra_args: dict[str, Any]
    ) -> tuple[TrainState, Metrics]:
        sums, total = summed_gradient(spec, loss, state.params, frozen, batch)
        means = {name: x / sums.divisor for name, x in ({"loss": sums.loss} | sums.metrics).items()}
        # The mean and its clipping are one factor, which costs no pass over memory of its own.
        norm = optax.tree.norm(total) / sums.divisor
        clipping = clip_norm / jnp.maximum(norm, clip_norm) if clip_norm else 1.0
        gradients = optax.tree.scale(clipping / sums.divisor, total)

        def mean_loss(params: Params) -> Array:
            return summed_gradient(spec, loss, params, frozen, batch)[0].loss / sums.divisor

        # Optimizers that watch the loss or search along a line ask for these.
        offered = {"value": means["loss"], "grad": gradients, "value_fn": mean_loss}
        updates, moments = optax.with_extra_args_support(optimizer).update(
            gradients, state.optimizer, state.params, **offered | extra_args
        )
        params = optax.apply_updates(state.params, updates)
        norms = {"grad_norm": norm, "param_norm": optax.tree.norm(params)}
        return TrainState(params, moments), means | norms

    mesh = spec.mesh
    state = spec.shardings(state_shapes(spec, optimizer))
    frozen, everywhere = spec.shardings(lora.split(spec, spec.shapes())[1]), replicated(mesh)
    batch = Batch._make((NamedSharding(mesh, P(None, ROWS)), everywhere, everywhere))
    return jax.jit(
        step,
        in_shardings=(state, frozen, batch, everywhere),
        out_shardings=(state, everywhere),
        donate_argnums=0 if donate else (),
        compiler_options=compiling.IN_PLACE if spec.compute.unrolled else None,
    )


def _require_optimizer(optimizer: Any) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"Give an optax optimizer, such as optax.adamw(1e-4), not {optimizer!r}.")


def _require_state(state: TrainState, shapes: TrainState) -> None:
    def outline(tree: Any) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(tree)
        return structure, [getattr(leaf, "shape", ()) for leaf in leaves]

    if outline(state) != outline(shapes):
        raise InputError(
            "A step takes a state from `init_train_state`, made with the step's own model and "
            "optimizer, and then a batch."
        )
    if is_donated(state):
        raise InputError("This state was donated to a step. Give the state that the step returned.")


def _require_batch_for(loss: Loss, batch: Batch) -> None:
    if not isinstance(batch, Batch):
        raise InputError(f"A step takes what `make_batch` returns, not a {type(batch).__name__}.")
    if isinstance(batch.has_pairs, jax.core.Tracer):
        return
    if loss is sft_loss and batch.has_pairs:
        raise InputError("sft_loss would learn the rejected side of these pairs. Use rpo_loss().")
    if isinstance(loss, RpoLoss) and not batch.has_pairs:
        raise InputError('rpo_loss needs pairs: rows with "prompt", "chosen" and "rejected".')
