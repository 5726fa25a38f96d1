import numpy as np
import pytest

from jaxplan.core.chat import ScoredTokens
from jaxplan.data.examples import Example
from jaxplan.model.architecture import Adapter, dense_config
from jaxplan.model.parts.attention import NO_WINDOW
from jaxplan.train.cost import work_in

SHAPE = {"vocab_size": 10, "width": 4, "layers": 2, "heads": 2, "kv_heads": 1, "head_dim": 2}
SHAPE |= {"mlp_width": 8, "context": 9}


def scored(tokens, last):
    weights = (np.arange(len(tokens)) >= len(tokens) - last).astype(np.float32)
    return (ScoredTokens(np.array(tokens, np.int32), weights),)


@pytest.mark.parametrize(
    ("options", "per_weight", "attended", "adapter"),
    [
        ({}, 6, 2 * (1 + 2 + 3 + 4 + 4 + 5), 0),
        ({"windows": (2, NO_WINDOW)}, 6, 11 + 19, 0),
        ({"adapter": Adapter(rank=3, alpha=1, targets=("up",))}, 4, 38, 6 * 3 * (4 + 8)),
    ],
)
def test_the_work_in_a_pair_counted_by_hand(model, options, per_weight, attended, adapter):
    pair = Example((scored([1, 2, 3, 4], 2), scored([1, 2, 3, 5, 6], 3)))
    work = work_in([pair], dense_config(**SHAPE, **options))
    layer = 4 * 4 * 2 + 4 * 2 * 2 + 4 * 8 * 3
    # 6 distinct tokens, of which 4 are scored.
    flops = (per_weight * layer + adapter) * 2 * 6 + per_weight * 40 * 4 + 12 * 4 * attended
    assert work == (6, 9, flops)
    metrics = work.metrics(model.spec, seconds=2.0)
    assert (metrics["tokens_per_second"], metrics["tokens_saved"]) == (3, pytest.approx(1 / 3))
