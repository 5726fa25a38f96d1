"""Saves and restores a training state with Orbax, beside the model's description."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import JaxplanError
from jaxplan.model import saves
from jaxplan.train.step import TrainState

Wanted = Callable[[int], Iterable[int | None]]


@dataclasses.dataclass
class _Kept(ocp.checkpoint_managers.PreservationPolicy):
    """The `latest` few saves, and those that are `wanted`, given the last one's step."""

    latest: int
    wanted: Wanted

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = {*steps[-self.latest :], *self.wanted(max(steps, default=0))}
        return [step in kept for step in steps]


class Checkpoints:
    """A run's saves. A step's number is also the place in the data, whose order the seed sets."""

    def __init__(self, folder: epath.Path, *, keep: int, wanted: Wanted = lambda _: ()) -> None:
        self._folder, self._saving = folder, 0
        hosts.on_lead(self._clear_remains)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=_Kept(keep, wanted),
            async_options=ocp.AsyncOptions(post_finalization_callback=self._record_sizes),
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def require_room(self, shapes: TrainState) -> None:
        """Refuses a disk that is too full. Orbax would find out late, and at great length."""
        needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
        if not files.in_bucket(self._folder):
            free = hosts.on_lead(lambda: shutil.disk_usage(self._folder).free)
            if free < needed:
                raise JaxplanError(
                    f"The disk of {self._folder} is too full: a checkpoint takes "
                    f"{needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB are free. Free some space, "
                    "and repeat the command. What was saved before is kept."
                )

    def save(self, step: int, state: TrainState) -> None:
        """Starts a save in the background, and returns once the state may be donated."""
        parts = {name: ocp.args.StandardSave(part) for name, part in state._asdict().items()}
        self.wait()
        self.require_room(state)
        self._saving = step
        with self._writing():
            self._manager.save(step, args=ocp.args.Composite(**parts), force=True)

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def raise_if_failed(self) -> None:
        with self._writing():
            self._manager.check_for_errors()

    def restore(self, shapes: TrainState, step: int) -> TrainState:
        return TrainState(**self.restore_parts(step, **shapes._asdict()))

    def restore_parts(self, step: int, **shapes: Any) -> Any:
        parts = {name: ocp.args.StandardRestore(part) for name, part in shapes.items()}
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare.
            raise saves.unreadable(self._folder / str(step), error) from None

    def close(self) -> None:
        """Waits for the last write."""
        with self._writing():
            self._manager.close()

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return files.naming_a_full_disk(f"a checkpoint in {self._folder}")

    def _clear_remains(self) -> None:
        """Deletes the saves that were cut short, whose steps will be saved again."""
        for save in saves.cut_short(self._folder):
            save.rmtree()

    def _record_sizes(self) -> None:
        if jax.process_index() == 0:
            saves.record_sizes(self._folder, self._saving)
