"""What a step cost: its tokens, how many the forest saved, and how well it used the devices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxplan.data.examples import Example
from jaxplan.data.forest import forest_size, grow
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.hardware import peak_flops
from jaxplan.model.model import ModelSpec


class Work(NamedTuple):
    """A batch's cost. `tokens` counts a shared token once, and `unshared` each time it occurs."""

    tokens: int
    unshared: int
    flops: float

    def metrics(self, spec: ModelSpec, seconds: float) -> dict[str, float]:
        mesh = spec.mesh
        # A CPU's devices share its cores.
        first = mesh.local_devices[0]
        processors = mesh.size // (len(mesh.local_devices) if first.platform == "cpu" else 1)
        return {
            "tokens": self.tokens,
            "seconds": seconds,
            "tokens_per_second": self.tokens / seconds,
            "tokens_saved": 1 - self.tokens / self.unshared,
            "mfu": self.flops / seconds / (processors * peak_flops(first, spec.compute.dtype)),
        }


def distinct_tokens(batch: Sequence[Example]) -> int:
    """The tokens that a batch trains on, with each shared one counted once."""
    return forest_size([s.tokens for example in batch for side in example.sides for s in side])


def work_in(batch: Sequence[Example], config: DecoderConfig) -> Work:
    """Counts what a batch's gradient needs, with no padding, repeated prefix or recomputation."""
    sequences = [s for example in batch for side in example.sides for s in side]
    forest = grow([s.tokens for s in sequences], distinct_tokens(batch))
    scored = [path[s.weights > 0] for s, path in zip(sequences, forest.paths, strict=True)]
    # A weight costs 2 operations forward and 4 backward, or 2 backward if it is frozen.
    per_weight, head = 4 if config.adapter else 6, config.vocab_size * config.width
    per_token = per_weight * (config.active_weights - head)
    if adapter := config.adapter:
        adapted = (matrix for name, matrix in config.matrices() if name in adapter.targets)
        per_token += 6 * adapter.rank * sum(matrix.inputs + matrix.outputs for matrix in adapted)
    mixing = [kind.mixer.flops(forest.positions) for kind in config.kinds]
    flops = (
        per_token * len(forest.tokens)
        + per_weight * head * len(np.unique(np.concatenate(scored)))
        + sum(mixing[kind] for kind in config.order)
    )
    return Work(len(forest.tokens), sum(len(s.tokens) for s in sequences), flops)
