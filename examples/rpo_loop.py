"""Trains a LoRA adapter by RPO, on rows with a `prompt`, a `chosen` and a `rejected` side.

python examples/rpo_loop.py tuned/ pairs.jsonl preferring/
"""

import json
import pathlib
import random
import sys

import optax

import jaxplan


def main(source: str, data: str, out: str, steps: int = 100, learning_rate: float = 1e-4) -> None:
    pairs = [json.loads(line) for line in pathlib.Path(data).read_bytes().splitlines()]
    # A new adapter changes nothing, so this model is also the reference. Only `state` will change.
    model = jaxplan.load_model(source, lora=16)

    optimizer = optax.adamw(learning_rate, weight_decay=0)
    state = jaxplan.init_train_state(model, optimizer)
    loss = jaxplan.rpo_loss(beta=0.5, alpha=1.0)
    step = jaxplan.make_train_step(model, loss, optimizer, clip_norm=1.0)

    rng = random.Random(0)
    for number in range(1, steps + 1):
        batch = jaxplan.make_batch(model, rng.sample(pairs, min(4, len(pairs))), reference=model)
        state, metrics = step(state, batch)
        print(f"step {number}: dpo {metrics['dpo']:.4f}, margin {metrics['margin']:.3f}")

    jaxplan.save_model(model.with_params(state.params), out)


if __name__ == "__main__":
    source, data, out = sys.argv[1:]
    main(source, data, out)
