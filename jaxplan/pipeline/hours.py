"""How long some work takes on some devices. docs/results/speed.md checks these rates."""

import dataclasses
import math

import numpy as np

from jaxplan.model.compiling import for_training, is_dense, reads_in_place
from jaxplan.model.hardware import Machine
from jaxplan.model.model import ModelSpec
from jaxplan.model.parts.base import FLOAT32
from jaxplan.model.sharding import row_shards
from jaxplan.pipeline.workload import Work
from jaxplan.train.spreading import widest_sequence

# Of the peak rate of matrix multiplies, and of the memory's bandwidth. They are from one H100.
_SHARES_OF_PEAK = {"unrolled": 0.42, "dense": 0.35, "experts": 0.18, "recurrent": 0.11}
_SHARES_OF_BANDWIDTH = {"in place": 0.38, "copied": 0.17, "quantised": 0.09}
_CPU_DECODING_SHARE = 0.08  # A CPU decodes as fast as it multiplies such thin matrices.


@dataclasses.dataclass(frozen=True)
class Rates:
    """Tokens a second, over all the devices. Each `replica` has `slots` episodes in play."""

    spec: ModelSpec
    replica: ModelSpec
    machine: Machine
    slots: int
    split_rows: bool = True

    @property
    def reading_share(self) -> float:
        config, platform = self.spec.config, self.machine.accelerator.platform
        if platform == "gpu" and not is_dense(config):
            return _SHARES_OF_PEAK["recurrent" if config.is_recurrent else "experts"]
        return _SHARES_OF_PEAK["dense"]

    @property
    def training_share(self) -> float:
        is_unrolled = for_training(self.spec, self.machine.accelerator.platform).compute.unrolled
        return _SHARES_OF_PEAK["unrolled"] if is_unrolled else self.reading_share

    @property
    def decoding_share(self) -> float:
        """Of a CPU's peak, or of an accelerator's bandwidth."""
        config, platform = self.spec.config, self.machine.accelerator.platform
        if platform == "cpu":
            return _CPU_DECODING_SHARE
        if config.bits:
            return _SHARES_OF_BANDWIDTH["quantised"]
        is_in_place = reads_in_place(platform) and is_dense(config)
        return _SHARES_OF_BANDWIDTH["in place" if is_in_place else "copied"]

    @property
    def fewest_rows(self) -> int:
        """A batch with fewer examples than this leaves some devices idle."""
        mesh = self.spec.mesh
        can_split = self.split_rows and mesh.shape["sequence"] == 1
        return row_shards(mesh) // (widest_sequence(self.spec.config, mesh) if can_split else 1)

    def hours(self, work: Work) -> float:
        training = work.trained / self.training(work.batch_size) if work.trained else 0
        return (
            training + work.read / self.reading + work.written / self.writing(work.context)
        ) / 3600

    def training(self, batch_size: int) -> float:
        passes = (2 if self.spec.config.adapter else 3) + (self.spec.compute.remat == "full")
        busy = self.machine.devices * min(1, batch_size / self.fewest_rows)
        return (
            busy * self.training_share * self.machine.accelerator.flops / (passes * self._forward)
        )

    @property
    def reading(self) -> float:
        return (
            self._generating * self.reading_share * self.machine.accelerator.flops / self._forward
        )

    def writing(self, context: float) -> float:
        chip, config = self.machine.accelerator, self.spec.config
        if chip.platform == "cpu":
            return self.decoding_share * chip.flops / self._forward
        narrow, mixers = (
            np.dtype(self.spec.compute.dtype).itemsize,
            [k.mixer for k in config.each_layer],
        )
        tokens = sum(math.prod(shape) for m in mixers for shape in m.cached_tokens().values())
        states = sum(math.prod(shape) for m in mixers for shape in m.cached_states().values())
        # A batch reads every expert that any of its tokens picks.
        picked = sum(min(m.size, m.active_size * self.slots) for _, m in config.matrices())
        weights = (config.bits / 8 or narrow) * picked + narrow * config.vocab_size * config.width
        read = weights + self.slots * (narrow * tokens * context + 2 * FLOAT32 * states)
        return self._generating * self.slots * self.decoding_share * chip.bandwidth / read

    @property
    def _forward(self) -> float:
        """The operations for one token. An input's row is looked up, and not multiplied."""
        return 2 * self.spec.config.active_weights

    @property
    def _generating(self) -> int:
        size = self.replica.mesh.size
        return self.machine.devices // max(size, self.machine.per_host) * size
