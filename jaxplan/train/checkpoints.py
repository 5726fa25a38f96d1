"""Saves and restores a training state with Orbax, beside the model's description."""

import orbax.checkpoint as ocp
from etils import epath

from jaxplan.model.storage import damaged_checkpoint
from jaxplan.train.step import TrainState

_KEPT = 2


class Checkpoints:
    """The step number is also the position in the data, whose order follows from the seed."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder, options=options)

    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state may be donated. The write goes on in the background."""
        parts = {name: ocp.args.StandardSave(part) for name, part in state._asdict().items()}
        self._manager.save(step, args=ocp.args.Composite(**parts), force=True)

    def restore(self, shapes: TrainState) -> TrainState:
        step = self.latest_step()
        parts = {name: ocp.args.StandardRestore(part) for name, part in shapes._asdict().items()}
        try:
            return TrainState(**self._manager.restore(step, args=ocp.args.Composite(**parts)))
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare.
            raise damaged_checkpoint(self._folder / str(step), error) from None

    def close(self) -> None:
        """Waits for the last write."""
        self._manager.close()
