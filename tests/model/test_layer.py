import jax
import numpy as np

from jaxplan.model.architecture import Adapter, dense_config
from jaxplan.model.flax_nnx import nnx
from jaxplan.model.parts.weights import Matrix
from tests.helpers import SHAPE


def test_an_adapters_small_change_survives_bfloat16_on_average():
    adapter = Adapter(rank=16, alpha=16, targets=("up",))
    shape = SHAPE | {"mlp_width": 512}
    config = dense_config(vocab_size=8, context=8, adapter=adapter, **shape)
    layer, x = (
        Matrix(16, 512).build(config, "up", nnx.Rngs(0)),
        jax.random.normal(jax.random.key(1), (512, 16)),
    )
    before = layer(x, "bfloat16")
    layer.lora_a[...], layer.lora_b[...] = np.eye(16, dtype="f"), 1e-4 * layer.kernel[...]
    growth = ((layer(x, "bfloat16") - before) * before).sum() / (before * before).sum()
    np.testing.assert_allclose(growth, 1e-4, rtol=0.2)
