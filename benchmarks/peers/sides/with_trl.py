"""TRL's trainers. bfloat16 is autocast, as RPO's small updates need float32 weights."""

import dataclasses
import itertools
import time
from typing import Any

import datasets
import torch
import transformers
import trl

from benchmarks.peers import job as given
from benchmarks.peers.job import Job, Result


def rpo(job: Job) -> Result:
    config = trl.DPOConfig(**_settings(job), loss_type=["sigmoid", "sft"], beta=given.BETA)
    data = datasets.Dataset.from_list(job.rows())
    return _train(job, trl.DPOTrainer(_model(job), _model(job), args=config, train_dataset=data))


def sft(job: Job) -> Result:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)

    def labelled(messages: list[dict[str, str]]) -> dict[str, list[int]]:
        """The template has no generation markers for TRL to find the assistant's turns by."""

        def ids(turns: int, open_turn: bool = False) -> list[int]:
            chat = tokenizer.apply_chat_template(messages[:turns], add_generation_prompt=open_turn)
            return chat["input_ids"]

        tokens = ids(len(messages))
        labels = [-100] * len(tokens)
        for n in (n for n, turn in enumerate(messages) if turn["role"] == "assistant"):
            reply = slice(len(ids(n, open_turn=True)), len(ids(n + 1)) - 1)
            labels[reply] = tokens[reply]
        return {"input_ids": tokens, "labels": labels}

    data = datasets.Dataset.from_list([labelled(row["messages"]) for row in job.rows()])
    config = trl.SFTConfig(**_settings(job))
    return _train(job, trl.SFTTrainer(_model(job), config, train_dataset=data))


def _model(job: Job) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)


def _settings(job: Job) -> dict[str, Any]:
    return {
        "output_dir": job.scratch,
        "num_train_epochs": 1,
        "per_device_train_batch_size": job.at_once,
        "gradient_accumulation_steps": given.BATCH // job.at_once,
        "learning_rate": given.LEARNING_RATE,
        "optim": "adamw_torch_fused",
        "bf16": job.dtype == "bfloat16",
        "gradient_checkpointing": False,
        "max_length": None,
        "pad_to_multiple_of": None,
        "save_strategy": "no",  # Short mode would scale a save up with the rest.
        "use_cpu": not job.gpu,
        "report_to": "none",
    }


def _train(job: Job, trainer: Any) -> Result:
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def work() -> None:
        trainer.train()

    trainer.add_callback(Clock())
    result = given.timed(
        f"TRL {trl.__version__}, {job.dtype}, {job.at_once} at once, fused AdamW, "
        "no gradient checkpointing, no save",
        work,
    )
    return dataclasses.replace(result, steps=[b - a for a, b in itertools.pairwise(ends)])
