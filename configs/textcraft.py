"""KnowSelf on TextCraft with its book closed, beside its baselines. The argument is the model."""

from ml_collections import ConfigDict

import jaxplan


def get_config(model: str = "tiny") -> ConfigDict:
    config = jaxplan.default_config("knowself", env="textcraft-closed", model=model)
    config.knowself.update(labels="outcome", writer="environment", selector="bm25")
    config.knowself.update(help="knowledge", score_rule=False, reading_share=0.4)
    config.knowself.update(second_tries=0, follow_rate=0.0, slip_rate=0.0, recoveries=True)
    config.knowself.update(always_control=True, confidence_control=True, base_practice=False)
    config.knowself.update(random_control=True, wrong_control=True)
    config.eval.update(splits=("changed", "test"), max_tokens=80)
    config.lens.update(split="valid", episodes=400)
    config.rpo.update(alpha=5.0, beta=1.0)
    config.train.update(row_tokens=1024, observation_weight=0.0)
    if model == "tiny":
        config.tiny.words = 800
        config.expert.update(practice=1.0, warm_share=0.88)
        config.train.update(batch_size=16, epochs=2.0, learning_rate=1.5e-3, table_rate=0.1)
        config.warm.update(epochs=1.0)
        config.stage2.update(learning_rate=1e-4, batch_size=32, epochs=2.0)
    else:  # A pretrained model already reads, and is sized here for 2 CPU cores.
        config.model.context, config.lens.episodes, config.knowself.branches = 4096, 40, 2
        config.expert.update(tasks=700, practice=0.3, warm_share=0.7)
        config.train.update(learning_rate=2e-4, schedule="linear", warmup=0.1, epochs=2.0)
        config.train.update(batch_size=4, checkpoint_every=50, keep_checkpoints=1)
        config.warm.update(learning_rate=4e-4, epochs=1.0)
        config.stage2.update(learning_rate=5e-6, batch_size=8)
        config.eval.update(episodes=40, max_steps=15, concurrency=32)
    return config
