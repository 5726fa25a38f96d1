"""Copies between a parameter and a tensor of `transformers`."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxplan.model.huggingface.layout import Piece


@pytest.mark.parametrize("shape", [(3, 5), (64, 7), (129, 200), (2, 150, 70)])
def test_a_matrix_of_any_size_is_transposed_whole(shape):
    values = np.random.default_rng(0).normal(size=shape).astype(jnp.bfloat16)
    target = np.zeros(values.mT.shape, np.float32)
    piece = Piece(("kernel",), (), "weight", shape, 0, range(shape[0]), True)
    piece.copy(piece.turned(values), target)
    np.testing.assert_array_equal(target, values.mT.astype(np.float32))
