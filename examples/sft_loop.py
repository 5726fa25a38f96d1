"""Fine-tunes a chat model on conversations, with a training loop of your own.

python examples/sft_loop.py HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl tuned/
"""

import json
import pathlib
import random
import sys

import optax

import jaxplan


def main(source: str, data: str, out: str, steps: int = 100, learning_rate: float = 1e-4) -> None:
    rows = [json.loads(line) for line in pathlib.Path(data).read_bytes().splitlines()]
    model = jaxplan.load_model(source)

    schedule = optax.cosine_decay_schedule(learning_rate, steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0))
    state = jaxplan.init_train_state(model, optimizer)
    # Donating halves the memory. It also uses up `model.params`, which this loop never reads again.
    step = jaxplan.make_train_step(model, jaxplan.sft_loss, optimizer, donate=True)

    rng = random.Random(0)
    for number in range(1, steps + 1):
        batch = jaxplan.make_batch(model, rng.sample(rows, min(8, len(rows))))
        state, metrics = step(state, batch)
        print(f"step {number}: loss {metrics['loss']:.4f}")

    model = model.with_params(state.params)
    (answer,) = jaxplan.generate(model, [rows[0]["messages"][:-1]], max_tokens=64)
    print(f"It ends the first conversation with: {answer!r}")
    jaxplan.save_model(model, out)


if __name__ == "__main__":
    source, data, out = sys.argv[1:]
    main(source, data, out)
