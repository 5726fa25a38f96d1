"""The commands that made each stored workdir. They run in the folder that holds the workdirs."""

import re

from tests.helpers import chat_server

GUESS, ERRANDS = "tests.releases.programs:Guess", "tests.errands:Errands"
ONE_DEVICE = {"mesh.data": 1, "mesh.fsdp": 1}
PLAY = ONE_DEVICE | {"eval.max_tokens": 24, "eval.concurrency": 8}
TRAIN = ONE_DEVICE | {"train.row_tokens": 512, "train.keep_checkpoints": 1, "train.steps": 6}
TINY = {"tiny.width": 8, "tiny.layers": 1, "tiny.heads": 1, "tiny.kv_heads": 1}
TINY |= {"tiny.head_dim": 8, "tiny.mlp_width": 8, "tiny.copying_heads": False}
RECIPE = PLAY | TRAIN | TINY | {"model.context": 512, "warm.steps": 60, "warm.learning_rate": 0.03}
ON_GUESS = RECIPE | {"env": GUESS, "eval.splits": "test", "eval.episodes": 4, "expert.tasks": 24}
ON_GUESS |= {"lens.episodes": 4, "stage2.steps": 2}
ON_ERRANDS = RECIPE | {"env": ERRANDS, "eval.splits": "seen,unseen", "eval.tuning_split": "seen"}
ON_ERRANDS |= {"eval.episodes": 4, "expert.tasks": 16}
LONG = TRAIN | TINY | {"train.steps": 60, "train.learning_rate": 0.01, "train.checkpoint_every": 10}

COMMANDS = {
    "knowself": ("run quickstart", ON_GUESS),
    "wkm": ("run wkm_tiny", ON_ERRANDS | {"wkm.gammas": "0,0.9"}),
    "knowagent": ("run knowagent_tiny", ON_ERRANDS | {"knowagent.min_gain": 1}),
    "sft": ("sft --model tiny --data knowself/data/expert.jsonl", LONG),
    "rpo": (
        "rpo --model knowself/checkpoints/knowself_sft --data knowself/data/pairs.jsonl",
        TRAIN,
    ),
    "lora": ("sft --model exported --data knowself/data/expert.jsonl", TRAIN | {"lora.rank": 2}),
    "eval": (f"eval --model knowself --method knowself --env {GUESS} --split test", PLAY),
    "served": (f"eval --method plain --env {GUESS} --split test", {"endpoint.model": "only"}),
}


def command(name, workdir=None):
    words, config = COMMANDS[name]
    flags = [f"--config.{key}={value}" for key, value in config.items()]
    return [*words.split(), "--workdir", workdir or name, *flags]


def halving_server(asked):
    """It wins every game of `Guess`, and adds each request to `asked`."""

    def halve(request):
        asked.append(request)
        low, high = 1, 99
        for hint in re.findall(r"Higher|Lower", str(request["messages"])):
            middle = (low + high) // 2
            low, high = (middle + 1, high) if hint == "Higher" else (low, middle - 1)
        return f"Thought: I halve it.\nAction: {(low + high) // 2}"

    return chat_server(halve)
