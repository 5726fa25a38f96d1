"""The training loop. A killed run goes on from its last checkpoint, with the same losses."""

import collections
import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence

import jax
from etils import epath

from jaxplan.core import hosts
from jaxplan.core.errors import DivergedError
from jaxplan.core.overlap import Steps, meanwhile
from jaxplan.core.progress import Progress, logger
from jaxplan.core.signals import Terminated, deferred_signals
from jaxplan.data.batch import Batch, PackingConfig
from jaxplan.data.examples import Example, batches
from jaxplan.data.from_rows import make_batch
from jaxplan.model import lora
from jaxplan.model.model import Model
from jaxplan.model.replica import snapshot
from jaxplan.model.storage import Checkpoint, as_started, save_description
from jaxplan.train.checkpoints import Checkpoints
from jaxplan.train.cost import Work, distinct_tokens, work_in
from jaxplan.train.losses import Loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings
from jaxplan.train.spreading import mesh_for, on_mesh
from jaxplan.train.step import init_train_state, make_train_step, state_shapes
from jaxplan.train.tensorboard import steps_to_profile
from jaxplan.train.validation import METRIC, Validation, best_step

# (the model so far, the round's number from 2) -> that round's examples
Refresh = Callable[[Model, int], Sequence[Example]]

_SAMPLED_BATCHES = 8


def train(
    model: Model,
    examples: Sequence[Example],
    loss: Loss,
    settings: TrainSettings,
    *,
    folder: epath.Path,
    log: MetricsLog,
    rounds: int = 1,
    refresh: Refresh | None = None,
    overlap: bool = False,
    validation: Validation | None = None,
) -> Model:
    """Trains, and keeps checkpoints in `folder`. The weights that train are taken from `model`.

    Each of the `rounds` is as long as `examples` make the first. The later ones get their examples
    from `refresh`, which must give the same again if the round is resumed. With `overlap`, they
    come from the weights at the start of the round before, and are made while that one trains. With
    `validation`, the model of the best step is returned, and stands for the folder.
    """
    length = settings.total_steps(len(examples))
    model, given = as_started(model, folder, steps=rounds * length), model.mesh
    if settings.split_rows:
        sample = list(itertools.islice(_batches(examples, settings), _SAMPLED_BATCHES))
        model = on_mesh(model, mesh_for(model, sample, settings.packing))
    if model.mesh != given:
        logger.info(f"  each row is split over {model.mesh.shape['sequence']} devices")
    packing = settings.packing.fitted(_batches(examples, settings), rounds * length, model.mesh)
    save_description(model, folder, steps=rounds * length)

    def best() -> int | None:
        return best_step(log.by_step(METRIC)) if validation else None

    def round_start(step: int) -> int | None:
        """The weights that play while this step trains, which a resumed run needs again."""
        return (
            (step - 1) // length * length if overlap and 0 < step <= (rounds - 1) * length else None
        )

    checkpoints = Checkpoints(
        folder, keep=settings.keep_checkpoints, wanted=lambda step: (best(), round_start(step))
    )
    with contextlib.closing(checkpoints):
        player = None
        if (step := round_start(checkpoints.latest_step())) is not None:
            player = snapshot(on_mesh(_as_saved(model, checkpoints, step), given))
        run = _Run(model, loss, settings, checkpoints, log, rounds * length, validation)
        with contextlib.closing(log):
            for number in range(first := run.step // length + 1, rounds + 1):
                if number > 1 and refresh and (number == first or not overlap):
                    examples = refresh(player or on_mesh(run.model(), given), number)
                done = run.step % length
                own = itertools.islice(_batches(examples, settings, done), length - done)
                player = player if done else None
                with meanwhile(run.steps(own, packing)):
                    if overlap and refresh and number < rounds:
                        player = player or snapshot(on_mesh(run.model(), given))
                        examples = refresh(player, number + 1)
        if step := best():
            logger.info(f"  of {run.step} steps, step {step} has the lowest {METRIC}, and is kept")
            save_description(model, folder, steps=rounds * length, best_step=step)
            run.go_back_to(step)
    model = on_mesh(run.model(), given)
    if model.spec.config.adapter:
        return model
    return dataclasses.replace(model, base=Checkpoint(folder).reference)


def _as_saved(model: Model, checkpoints: Checkpoints, step: int) -> Model:
    if not step:
        return model
    shapes = lora.split(model.spec, model.spec.shapes())[0]
    return model.with_params(checkpoints.restore_parts(step, params=shapes)["params"])


def steps_for_tokens(examples: Sequence[Example], settings: TrainSettings, tokens: int) -> int:
    """The fewest steps in which `train` gets through at least this many tokens."""
    totals = itertools.accumulate(map(distinct_tokens, _batches(examples, settings)))
    return next(step for step, total in enumerate(totals, 1) if total >= tokens)


class _Run:
    """The state of one training run, with its checkpoints and its log."""

    def __init__(
        self,
        model: Model,
        loss: Loss,
        settings: TrainSettings,
        checkpoints: Checkpoints,
        log: MetricsLog,
        total: int,
        validation: Validation | None,
    ) -> None:
        self._loss, self._validation = loss, validation
        self._start, self._spec, self._settings = model, model.spec, settings
        self._checkpoints, self._log, self._total = checkpoints, log, total
        optimizer = settings.make_optimizer()
        self._step_function = make_train_step(
            model, loss, optimizer, clip_norm=settings.clip_norm, donate=True
        )
        self._shapes = shapes = state_shapes(model.spec, optimizer)
        self.step = checkpoints.latest_step()
        if self.step < total:
            checkpoints.require_room(shapes)
        if self.step:
            logger.info(f"  resuming after step {self.step}")
            for leaf in jax.tree.leaves(lora.split(model.spec, model.params)[0]):
                leaf.delete()  # There may be no room for both.
            self._state = checkpoints.restore(shapes, self.step)
        else:
            self._state = init_train_state(model, optimizer)
        profiled = steps_to_profile(self.step, total) if settings.profile else range(0)
        log.start_after(self.step, profiled, settings)
        self._progress = Progress("step", total, self.step)

    def model(self) -> Model:
        """The model so far. The next step deletes its weights."""
        return self._start.with_params(self._state.params)

    def go_back_to(self, step: int) -> None:
        if step != self.step:
            for leaf in jax.tree.leaves(self._state):
                leaf.delete()
            self._state = self._checkpoints.restore(self._shapes, step)

    def steps(self, some_batches: Iterator[list[Example]], packing: PackingConfig) -> Steps:
        """Trains on the batches. It saves after the last, and when a signal arrives."""
        prepared = (self._prepare(examples, packing) for examples in some_batches)
        upcoming, started, stop = next(prepared, None), time.monotonic(), False
        with deferred_signals() as terminated:
            while upcoming and not self._has_run_out():
                (batch, work), self.step = upcoming, self.step + 1
                rate = self._settings.learning_rate_at(self.step, self._total)
                self._state, results = self._step_function(self._state, batch, learning_rate=rate)
                upcoming = next(prepared, None)  # The host lays it out while the devices work.
                yield results["loss"].is_ready  # type: ignore[attr-defined]
                metrics = {name: float(value) for name, value in jax.device_get(results).items()}
                _require_finite(metrics, self.step, self._checkpoints.latest_step())
                cost = work.metrics(self._spec, time.monotonic() - started)
                measured = self._validated(packing)
                self._log.add(self.step, metrics | {"learning_rate": rate} | cost | measured)
                self._progress.advance(note=_summary(metrics | cost))
                stop = any(hosts.share(terminated.is_set()))
                self._checkpoints.raise_if_failed()
                is_due = measured or self.step % self._settings.checkpoint_every == 0
                if stop or not upcoming or is_due:
                    self._log.write()  # first, so that the log never ends before a checkpoint
                    self._checkpoints.save(self.step, self._state)
                if stop:
                    logger.info(f"  saving step {self.step}, after SIGTERM or Ctrl-C")
                    break
                started = time.monotonic()
            if stop or self.step == self._total or self._has_run_out():
                self._checkpoints.wait()  # Here, where a signal can't cut it short.
        if stop:
            raise Terminated

    def _validated(self, packing: PackingConfig) -> dict[str, float]:
        if not (self._validation and self._validation.is_due(self.step, self._total)):
            return {}
        measured = self._validation.measure(self.model(), self._loss, packing)
        _require_finite(measured, self.step, self._checkpoints.latest_step())
        logger.info(f"  step {self.step}: {METRIC} {measured[METRIC]:.4f}")
        return measured

    def _has_run_out(self) -> bool:
        return bool(self._validation and self._validation.has_run_out(self._log.by_step(METRIC)))

    def _prepare(self, examples: list[Example], packing: PackingConfig) -> tuple[Batch, Work]:
        batch = make_batch(
            self._start,
            examples,
            row_tokens=packing.row_lengths,
            rows_per_device=packing.rows_per_device,
            batch_size=self._settings.batch_size,
        )
        return batch, work_in(examples, self._spec.config)


def _batches(
    examples: Sequence[Example], settings: TrainSettings, skip: int = 0
) -> Iterator[list[Example]]:
    size = settings.batch_size
    if settings.even_batches and settings.steps:
        episodes = collections.Counter(example.episode for example in examples)
        size = min(size, max(episodes.values()) * math.ceil(len(episodes) / settings.steps))
    return batches(
        examples, batch_size=size, shuffle=settings.shuffle, seed=settings.seed, skip=skip
    )


def _summary(metrics: dict[str, float]) -> str:
    return (
        "loss {loss:.4f}, {tokens_per_second:,.0f} tokens/s, MFU {mfu:.0%}, "
        "forests saved {tokens_saved:.0%}"
    ).format(**metrics)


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
