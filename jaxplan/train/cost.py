"""What a step cost: its tokens, how many the forest saved, and how well it used the devices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxplan.data.examples import Example
from jaxplan.data.forest import forest_size, grow
from jaxplan.model.architecture import NO_WINDOW, DecoderConfig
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
    windows, layers = np.unique(config.windows or (NO_WINDOW,) * config.layers, return_counts=True)
    attended = np.minimum(forest.positions + 1, windows[:, None]).sum(1) @ layers
    # A weight costs 2 operations forward and 4 backward, or 2 backward if it is frozen.
    per_weight = 4 if config.adapter else 6
    per_token = per_weight * sum(map(math.prod, config.projections.values()))
    if adapter := config.adapter:
        per_token += 6 * adapter.rank * sum(sum(config.projections[t]) for t in adapter.targets)
    flops = (
        per_token * config.layers * len(forest.tokens)
        + per_weight * config.vocab_size * config.width * len(np.unique(np.concatenate(scored)))
        + 12 * config.heads * config.head_dim * int(attended)
    )
    return Work(len(forest.tokens), sum(len(s.tokens) for s in sequences), flops)
