"""Counts the share of the devices' token places that RPO's small batches fill, on real episodes.

    python -m benchmarks.filling [--games DIR] [--devices 8] [--batch 3]

It lays out the batches of a real run, for a model with Llama-8B's heads, and trains nothing.
"""

import argparse
import dataclasses
import itertools
from typing import Any

import jax

import jaxplan
from benchmarks.peers import work
from benchmarks.peers.job import MODEL
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import batches
from jaxplan.data.packing import pack
from jaxplan.model.sources import open_source
from jaxplan.train.cost import distinct_tokens
from jaxplan.train.spreading import mesh_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", help="ALFWorld's folder, if not the usual one")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--batch", type=int, default=3)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    chat = open_source(MODEL).chat()
    shape: dict[str, Any] = {"layers": 1, "width": 64, "heads": 32, "kv_heads": 8, "head_dim": 2}
    model = jaxplan.tiny_model(chat.tokenizer, context=8192, copying_heads=False, **shape)
    model = dataclasses.replace(model, chat=chat)
    pairs = jaxplan.make_examples(
        model, work.pairs(work.episodes(options.games, "train", options.episodes))
    )
    endless = batches(pairs, batch_size=options.batch, shuffle="episodes", seed=0)
    epoch = list(itertools.islice(endless, len(pairs) // options.batch))
    usual = PackingConfig(row_tokens=4096)
    for mesh in (model.mesh, mesh_for(model, epoch[:8], usual)):
        lengths, height = usual.fitted(epoch, len(epoch), mesh).row_lengths, usual.height(mesh)
        plans = (pack(batch, lengths, rows_at_once=height) for batch in epoch)
        places = sum(length * height * -(-len(rows) // height) for length, rows in plans)
        useful = sum(map(distinct_tokens, epoch)) / places
        print(f"sequence {mesh.shape['sequence']}: {useful:.1%} useful, in rows of {lengths}")


if __name__ == "__main__":
    main()
