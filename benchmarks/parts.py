"""What forests save a DeltaNet model, and what sparse routing saves a layer of experts.

    python -m benchmarks.parts [--games DIR]

Both models are random, and small enough for a CPU.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

import jaxplan
from benchmarks.peers import work
from benchmarks.peers.job import MODEL
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.data.examples import Example
from jaxplan.data.packing import ROW_LENGTHS
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.flax_nnx import nnx
from jaxplan.model.forests import Forests
from jaxplan.model.layer import Layer, LayerConfig
from jaxplan.model.loading import model_spec
from jaxplan.model.model import Model, new_model
from jaxplan.model.parts.attention import Attention
from jaxplan.model.parts.base import Visit
from jaxplan.model.parts.delta_net import DeltaNet
from jaxplan.model.parts.experts import Experts
from jaxplan.model.parts.mlp import Mlp
from jaxplan.model.sources import open_source
from jaxplan.train.losses import Loss
from jaxplan.train.step import summed_gradient

BATCH, REPEATS = 8, 5
ATTENTION = Attention(heads=4, kv_heads=2, head_dim=64, qk_norm="each head")


def seconds(run: Callable[[], object]) -> float:
    """The median, after a run that compiles."""
    times = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def made_of(layers: list[LayerConfig], width: int, vocab_size: int | None = None) -> Model:
    tokenizer = open_source(MODEL).chat().tokenizer
    config = DecoderConfig.of(
        layers, vocab_size=vocab_size or len(tokenizer), width=width, context=4096
    )
    return new_model(model_spec(config, mesh={"fsdp": 1}), tokenizer, seed=0)


def forests(games: str | None, episodes: int) -> None:
    """Apart, each side of each pair has a row of its own, of the shortest length that fits it."""
    delta_net = DeltaNet(key_heads=2, value_heads=4, key_dim=64, value_dim=64, taps=4)
    mixers = (delta_net, delta_net, delta_net, ATTENTION)
    model = made_of([LayerConfig(mixer=m, feed_forward=Mlp(width=896)) for m in mixers], 256)
    rows = work.pairs(work.episodes(games, "train", episodes))
    pairs = jaxplan.make_examples(model, rows)
    gradient = jax.jit(summed_gradient, static_argnums=(0, 1))

    def timed(loss: Loss, groups: list[list[Example]]) -> float:
        packing = PackingConfig(lengths=tuple(n for n in ROW_LENGTHS if n <= model.context))
        batches = [forest_batch(group, packing, mesh=model.mesh, slots=BATCH) for group in groups]
        return seconds(
            lambda: [gradient(model.spec, loss, model.params, {}, b)[0] for b in batches]
        )

    together = timed(
        jaxplan.rpo_loss(), [pairs[n : n + BATCH] for n in range(0, len(pairs), BATCH)]
    )
    # A side alone can't give RPO's loss, but SFT's gradient on it is the same work.
    apart = timed(jaxplan.sft_loss, [[Example((side,))] for pair in pairs for side in pair.sides])
    print(f"{len(pairs)} pairs: {together:.1f} s on forests and {apart:.1f} s apart")
    print(f"  ratio {apart / together:.1f}")


def experts(tokens: int) -> None:
    """Times the router and the experts, forward and backward, without the layer's mixer."""
    x, index = jax.random.normal(jax.random.key(0), (1, tokens, 512)), jnp.arange(tokens)[None]

    def timed(active: int) -> float:
        part = Experts(count=16, active=active, width=512)
        layer = LayerConfig(mixer=ATTENTION, feed_forward=part)
        spec = made_of([layer], x.shape[-1], vocab_size=256).spec
        structure, weights = nnx.split(Layer(layer, spec.config, nnx.Rngs(0)))
        alone = Forests.of(spec.mesh, spec.compute, 0 * index, index + 1)
        visit = Visit(
            alone, spec.compute.dtype, spec.compute.attention, "layers", index[0, 0], None, {}
        )

        def total(weights: nnx.State, x: jax.Array) -> jax.Array:
            return (part(nnx.merge(structure, weights), x, x, visit) ** 2).sum()

        return seconds(functools.partial(jax.jit(jax.grad(total, (0, 1))), weights, x))

    few, every = timed(2), timed(16)
    print(f"A layer's gradient: {few:.3f} s with 2 of 16 experts and {every:.3f} s with all")
    print(f"  ratio {few / every:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", help="ALFWorld's folder, if not the usual one")
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=2048, help="for the layer of experts")
    options = parser.parse_args()
    experts(options.tokens)
    forests(options.games, options.episodes)


if __name__ == "__main__":
    main()
