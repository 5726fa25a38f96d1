"""Once each of a run's few programs is compiled, new data compiles nothing."""

import contextlib
import random

import jax
from etils import epath

from jaxplan.core.protocols import Sampling
from jaxplan.inference.engine import Engine
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.limits import Limits
from jaxplan.train.loop import train
from jaxplan.train.losses import sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings
from tests.helpers import WORDS, branching_examples, chat, spare


@contextlib.contextmanager
def lowered_programs():
    """Lowering comes before the cache on disk is asked, so that can't hide a compile."""
    names = []

    def listen(event, _, fun_name="", **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_new_shape_is_noticed():
    double = jax.jit(lambda x: 2 * x)
    with lowered_programs() as names:
        for size in (1, 2, 2):
            double([1.0] * size)
    assert len(names) == 2


def test_training_compiles_a_few_steps_and_then_nothing(model, tmp_path):
    folder, examples = epath.Path(tmp_path), branching_examples(0, count=60, sides=1, longest=100)
    settings = TrainSettings(
        learning_rate=1e-3,
        batch_size=3,
        epochs=4,
        checkpoint_every=50,
        row_tokens=768,
    )
    after_step = []

    class Log(MetricsLog):
        def add(self, step, metrics):
            after_step.append(len(names))

    with lowered_programs() as names:
        train(spare(model), examples, sft_loss, settings, folder=folder / "c", log=Log(folder, "s"))
    assert len(after_step) == 80
    assert names.count("jit(step)") <= 4
    assert after_step[19] == after_step[-1]


def test_generation_compiles_nothing_for_new_prompts_lengths_or_numbers_of_episodes(model):
    engine, rng = Engine(model, slots=40), random.Random(0)

    async def episode(_):
        history = chat(" mug" * 140 + " ".join(rng.choices(WORDS, k=rng.randint(1, 99))))
        for _ in range(rng.randint(1, 3)):
            sampling = Sampling(max_tokens=rng.randint(1, 20), temperature=rng.choice([0, 0.7]))
            await engine.generate(history, sampling)
            history += chat("", "go", " box" * rng.randint(1, 60))[1:]
        return {}

    run_jobs(episode, range(40), label="first", limits=Limits(concurrency=40))
    with lowered_programs() as names:
        for count in (1, 13, 70):
            run_jobs(episode, range(count), label="later", limits=Limits(concurrency=count))
    assert names == []
