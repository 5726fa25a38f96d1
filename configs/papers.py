"""A paper's own settings, on accelerators. The argument is like `wkm,webshop,gemma7b`.

KnowSelf follows its released code. With `,paper` at the end, it follows the paper's text.
"""

from ml_collections import ConfigDict

import jaxplan

_MODELS = {
    "gemma2b": "google/gemma-2-2b-it",
    "gemma7b": "google/gemma-1.1-7b-it",
    "llama3": "meta-llama/Meta-Llama-3-8B-Instruct",
    "llama8b": "meta-llama/Llama-3.1-8B-Instruct",
    "llama70b": "meta-llama/Llama-3.1-70B-Instruct",
    "mistral7b": "mistralai/Mistral-7B-Instruct-v0.2",
    "qwen4b": "Qwen/Qwen3.5-4B",
    "qwen30b": "Qwen/Qwen3-30B-A3B-Instruct-2507",
}
# For each environment, the splits that are reported and the one that settings are chosen on.
_SPLITS = {
    "alfworld": (("valid_seen", "valid_unseen"), "valid_seen"),
    "webshop": (("test",), "train"),
    "scienceworld": (("dev", "test"), "dev"),
}


def get_config(argument: str) -> ConfigDict:
    method, env, model, *protocol = argument.split(",")
    if protocol not in ([], ["paper"]):
        raise jaxplan.InputError(f"The argument may end with `paper`, and not with {protocol}.")
    config = jaxplan.default_config(method, env=env, model=_MODELS[model])
    # The papers cut examples at 4,096 tokens. Ours are never cut, and 40 steps need more.
    config.model.update(context=8192, remat="full")
    config.eval.splits, config.data.tfds = _SPLITS[env][0], True
    config.eval.concurrency = 16 if model in ("gemma7b", "llama70b") else 32  # For the KV cache.
    if "tuning_split" in config.eval:
        config.eval.tuning_split = _SPLITS[env][1]
    if model == "llama70b":
        config.mesh.tensor = 8  # A batch of 8 fills at most 8 rows, so devices share each row.
    if model == "qwen30b":
        config.mesh.update(expert=4, tensor=2)
    if (method, env) == ("knowself", "webshop"):
        # The paper learns from 20 failures there, ten for each of our two types of task.
        config.knowself.update(cases_per_type=10, max_rules=10)
    if method == "knowself" and not protocol:
        config.knowself.update(lenient_match=True, skip_unreadable=True, probe_examples=2)
        config.knowself.update(pairs="episodes", special_markers=True, first_step_guide=True)
        config.model.default_system, config.eval.max_tokens = False, 1024
    return config
