"""KnowSelf on a few official ALFWorld games with a pretrained model, sized for 2 CPU cores."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config = jaxplan.default_config("knowself", env="alfworld", model=model)
    config.model.context, config.eval.splits = 4096, ("valid_seen", "valid_unseen")
    # A model this small can't follow the instruction, or write and select rules, so it gets a warm
    # start and the parts that need no LLM.
    config.expert.update(tasks=80, warm_share=0.7)
    config.knowself.update(rethink="resample", writer="induced", selector="trained")
    config.knowself.update(exact_match=False, score_attempt=False, score_rule=False)
    config.train.update(learning_rate=2e-4, schedule="linear", warmup=0.1, epochs=3.0)
    config.train.update(batch_size=2, row_tokens=2048, checkpoint_every=20, keep_checkpoints=1)
    config.warm.update(learning_rate=4e-4, epochs=1.0)
    config.stage2.update(learning_rate=2e-6, batch_size=6)
    config.eval.update(episodes=16, max_steps=15, max_tokens=96)
    config.eval.concurrency, config.lens.episodes = 32, 4
    return config
