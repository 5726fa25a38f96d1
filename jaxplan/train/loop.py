"""The training loop. A killed run goes on from its last checkpoint, with the same losses."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence

import jax
from etils import epath

from jaxplan.core.errors import DivergedError
from jaxplan.core.progress import Progress, logger
from jaxplan.data.batch import forest_batch
from jaxplan.data.examples import Example, batches
from jaxplan.data.forest import forest_size
from jaxplan.model.model import Model
from jaxplan.model.sharding import row_shards
from jaxplan.model.storage import save_description
from jaxplan.train.checkpoints import Checkpoints
from jaxplan.train.losses import Loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import Optimizer, TrainSettings
from jaxplan.train.step import compiled_step, initial_state, state_shapes


def train(
    model: Model,
    examples: Sequence[Example],
    loss: Loss,
    settings: TrainSettings,
    *,
    folder: epath.Path,
    log: MetricsLog,
) -> Model:
    """Trains a copy of `model`, and keeps its checkpoints in `folder`."""
    network, total = model.network, settings.total_steps(len(examples))
    optimizer = Optimizer(settings.optimizer, settings.weight_decay, settings.clip_norm)
    step_function = compiled_step(network, loss, optimizer)
    save_description(model, folder, steps=total)
    with contextlib.closing(Checkpoints(folder)) as checkpoints:
        if done := checkpoints.latest_step():
            logger.info(f"  resuming after step {done}")
            state = checkpoints.restore(state_shapes(network, optimizer))
        else:
            state = initial_state(network, optimizer, model.params)
        log.start_after(done)
        progress = Progress("step", total, done)
        with contextlib.closing(log):
            for step, some in itertools.islice(
                enumerate(_batches(examples, settings), 1), done, total
            ):
                started, rate = time.monotonic(), settings.learning_rate_at(step, total)
                batch = forest_batch(
                    some,
                    settings.layout,
                    shards=row_shards(network.mesh),
                    slots=settings.batch_size,
                )
                state, results = step_function(state, batch, rate)
                metrics = {name: float(value) for name, value in jax.device_get(results).items()}
                _require_finite(metrics, step, checkpoints.latest_step())
                cost = {"tokens": distinct_tokens(some), "seconds": time.monotonic() - started}
                log.add(step, metrics | {"learning_rate": rate} | cost)
                if step % settings.checkpoint_every == 0 or step == total:
                    log.write()  # first, so that the log never ends before a checkpoint
                    checkpoints.save(step, state)
                progress.advance(note=f"loss {metrics['loss']:.4f}")
    return dataclasses.replace(model, params=state.params)


def distinct_tokens(batch: Sequence[Example]) -> int:
    """The tokens that a batch trains on, with each shared one counted once."""
    return forest_size([s.tokens for example in batch for side in example.sides for s in side])


def steps_for_tokens(examples: Sequence[Example], settings: TrainSettings, tokens: int) -> int:
    """The fewest steps in which `train` gets through at least this many tokens."""
    totals = itertools.accumulate(map(distinct_tokens, _batches(examples, settings)))
    return next(step for step, total in enumerate(totals, 1) if total >= tokens)


def _batches(examples: Sequence[Example], settings: TrainSettings) -> Iterator[list[Example]]:
    return batches(
        examples, batch_size=settings.batch_size, shuffle=settings.shuffle, seed=settings.seed
    )


def _require_finite(metrics: dict[str, float], step: int, saved_step: int) -> None:
    for name, value in sorted(metrics.items(), key=lambda item: item[0] != "loss"):
        if not math.isfinite(value):
            kept = (
                f"The checkpoint of step {saved_step} is kept"
                if saved_step
                else "Nothing was saved"
            )
            raise DivergedError(
                f"Training stopped at step {step}, where {name} is {value}. {kept}. "
                "Try a lower learning rate in a new workdir."
            )
