"""The devices' half of the engine: the weights, the cache, and the programs that run on them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float, Int

from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import score_examples
from jaxplan.inference import cache, kernels
from jaxplan.inference.paged import Recurrence
from jaxplan.model.model import Model

_SCORING = PackingConfig(row_tokens=0, lengths=(512, 1024, 2048))


class Executor:
    """It decides nothing, so the hosts of one model stay in step if they get the same calls."""

    def __init__(self, model: Model, stop_ids: tuple[int, ...], slots: int, pages: int) -> None:
        self._model, self._stop_ids, self._slots = model, stop_ids, slots
        self._cache = cache.empty_cache(model.spec, pages, slots)

    def clear(self, pages: int) -> None:
        self._cache = cache.Cache({}, {})  # There may be no room for both.
        self._cache = cache.empty_cache(self._model.spec, pages, self._slots)

    def enlarge(self, pages: int) -> None:
        self._cache = cache.enlarged(self._cache, pages)

    def copy_page(self, source: int, target: int) -> None:
        self._cache = cache.copy_page(self._cache, source, target)

    def prefill(
        self, pages: np.ndarray, tokens: np.ndarray, starts: np.ndarray, recurrence: Recurrence
    ) -> None:
        model = self._model
        self._cache = kernels.prefill(
            model.spec, model.params, self._cache, pages, tokens, starts, recurrence
        )

    def decode(self, group: kernels.Decoding, width: int) -> Int[Array, "burst rows width"]:
        self._cache, written = kernels.decode(
            self._model.spec, self._stop_ids, width, self._model.params, self._cache, group
        )
        return written

    def score(self, examples: Sequence[Example]) -> Float[np.ndarray, " examples"]:
        return score_examples(self._model, examples, _SCORING)[:, 0]
