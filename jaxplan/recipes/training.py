"""Training on a file of examples: as a stage of a recipe, and as `sft`, `rpo` and `score`."""

import dataclasses
import gc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, hosts, plugins, turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, Pair
from jaxplan.data import datasets, readers
from jaxplan.data.examples import Examples, tokenise
from jaxplan.data.readers import ExampleFile, Records, open_examples, read_examples
from jaxplan.data.scoring import score_examples
from jaxplan.model.model import Model
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.recipes import models
from jaxplan.recipes.workdir import Workdir
from jaxplan.train.loop import train
from jaxplan.train.losses import Loss, RpoLoss, sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings

_LAYOUTS = {"sft": (Conversation, '"messages"'), "rpo": (Pair, '"prompt", "chosen" and "rejected"')}


def finetune(
    objective: str, config: ConfigDict, *, model: str, data: epath.PathLike, workdir: epath.PathLike
) -> Workdir:
    """Trains by `sft` or `rpo`. All of the data is checked before the workdir is made."""
    records = open_examples(data, skip_bad_rows=config.data.skip_bad_rows)
    has_markers, lost = False, 0
    kind, keys = _LAYOUTS[objective]
    for record in records:
        if not isinstance(record, kind):
            raise InputError(f"{record.source}: `jaxplan {objective}` needs rows with {keys}.")
        has_markers |= _has_markers(record)
        lost += isinstance(record, Conversation) and record.success is False
    if lost:
        logger.warning(f"{lost} episodes of {data} were not won, and are learned like the rest.")
    if model == models.TINY and config.lora.rank:
        raise InputError("LoRA needs a trained model. Give --model one, or drop lora.rank.")
    start = models.starting_model(
        model, config, _texts(records), Workdir(workdir).checkpoint(objective)
    )
    if has_markers:
        start = with_situation_tokens(start)
    examples = examples_for(start, records, config)
    _loss(config, examples)
    hashes = {"examples": readers.fingerprint(data), "model": models.fingerprint(model)}
    with Workdir.start(
        workdir, config, command={"name": objective}, data=hashes, model=objective
    ) as opened:
        opened.run(
            [(objective, lambda: fit(opened, objective, start, examples, config, settings(config)))]
        )
    return opened


def score(config: ConfigDict, *, model: str, data: epath.PathLike) -> list[dict[str, Any]]:
    """The summed log-probability and the count of each row's scored tokens."""
    records = read_examples(data, skip_bad_rows=config.data.skip_bad_rows)
    scorer = models.open_model(model, config)
    examples = tokenise(records, scorer.chat, context=scorer.context)
    rows: list[dict[str, Any]] = []
    sums = score_examples(scorer, examples, models.layout(config), "scoring")
    for record, example, logprobs in zip(records, examples, sums, strict=True):
        sides = [
            {"logprob": float(logprob), "tokens": sum(int(s.weights.sum()) for s in side)}
            for side, logprob in zip(example.sides, logprobs, strict=False)
        ]
        rows.append(sides[0] if len(sides) == 1 else {"chosen": sides[0], "rejected": sides[1]})
        if config.data.skip_bad_rows:  # A row's place in the output no longer tells.
            rows[-1]["source"] = record.source
    return rows


def examples_for(model: Model, records: Records, config: ConfigDict, **changes: Any) -> Examples:
    how = {
        "observation_weight": config.train.observation_weight,
        "skip_bad_rows": config.data.skip_bad_rows,
    }
    return tokenise(records, model.chat, context=model.context, **how | changes)


def chat_for(model: str | None, records: Records) -> ChatFormat:
    """How training would tokenise these, without loading any weights."""
    if model in (None, models.TINY):
        return ChatFormat(train_tokenizer(_texts(records)))
    chat = models.source_at(model or "").chat()
    if not any(map(_has_markers, records)):
        return chat
    chat.tokenizer.add_tokens(list(turns.SITUATION_TOKENS))
    return ChatFormat(chat.tokenizer)


def stage_records(workdir: Workdir, name: str, kind: str, config: ConfigDict) -> ExampleFile:
    """The data that a stage made. With `data.tfds`, from a data set of that `kind` made of it."""
    records = ExampleFile(workdir.data(name))
    if not config.data.get("tfds"):
        return records
    from jaxplan.data import builders  # TFDS takes seconds to import.

    data_dir = workdir.path / "tfds" / name
    folder = builders.dataset_folder(kind, data_dir)
    hosts.on_lead(
        lambda: datasets.locate(folder) or builders.build(kind, {"train": records}, data_dir)
    )
    return ExampleFile(folder)


def settings(config: ConfigDict, stage: Mapping[str, Any] | None = None) -> TrainSettings:
    """`config.train`, under whatever a stage's own section sets."""
    own = {key: value for key, value in (stage or {}).items() if value is not None}
    values = config.train.to_dict() | own | {"seed": config.seed, "layout": models.layout(config)}
    names = (field.name for field in dataclasses.fields(TrainSettings))
    return TrainSettings(**{name: values[name] for name in names if name in values})


def fit(
    workdir: Workdir,
    name: str,
    model: Model,
    examples: Examples,
    config: ConfigDict,
    how: TrainSettings,
    *,
    loss: Loss | None = None,
    rounds: int = 1,
    roll_out: Callable[[Model, int], Records] | None = None,
) -> Model:
    """Trains into the checkpoint `name`: by SFT, or on pairs with `model` as the reference.

    Each round after the first trains on what `roll_out` makes with the model so far, which is then
    the reference.
    """

    def prepared(model: Model, examples: Examples, suffix: str = "") -> Examples:
        if len(examples[0].sides) == 1:
            return examples
        return _with_reference(workdir.data(f"{name}_reference{suffix}"), model, examples, how)

    def refresh(model: Model, number: int) -> Examples:
        fresh = examples_for(model, roll_out(model, number), config) if roll_out else examples
        gc.collect()  # Frees the engine, which holds cycles.
        return prepared(model, fresh, f"_{number}")

    return train(
        model,
        prepared(model, examples),
        loss or _loss(config, examples),
        how,
        folder=workdir.checkpoint(name),
        log=MetricsLog(workdir.path, name),
        rounds=rounds,
        refresh=refresh,
    )


def _loss(config: ConfigDict, examples: Examples) -> Loss:
    if config.train.loss:
        return plugins.resolve("loss", config.train.loss, {})
    return RpoLoss(**config.rpo) if len(examples[0].sides) == 2 else sft_loss


def _with_reference(
    path: epath.Path, model: Model, examples: Examples, how: TrainSettings
) -> Examples:
    """Scored once and stored, so that training holds only one model."""
    if not path.exists():
        scores: np.ndarray = score_examples(model, examples, how.layout, "reference")
        files.write_jsonl(path, ({"chosen": w, "rejected": r} for w, r in scores.tolist()))
    stored = np.array([(row["chosen"], row["rejected"]) for row in files.read_jsonl(path)])
    return dataclasses.replace(examples, references=stored.reshape(len(examples), 2))


def _texts(records: Records) -> Iterator[str]:
    return (message.content for record in records for message in record.messages)


def _has_markers(record: Conversation | Pair) -> bool:
    said = (message.content for message in record.messages if message.role == "assistant")
    return any(token in text for text in said for token in turns.SITUATION_TOKENS)
