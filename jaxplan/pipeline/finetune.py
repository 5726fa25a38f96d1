"""The commands that take a file of examples: `sft`, `rpo`, `score` and `data`."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.examples import tokenise
from jaxplan.data.readers import ExampleFile, Records, counted
from jaxplan.data.scoring import score_examples
from jaxplan.model.from_scratch import TINY_CONTEXT
from jaxplan.model.tokenizer import texts_of, train_tokenizer
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.pipeline import models
from jaxplan.pipeline.training import examples_for, fit, loss_for, settings
from jaxplan.pipeline.workdir import Workdir

_LAYOUTS = {"sft": (Conversation, '"messages"'), "rpo": (Pair, '"prompt", "chosen" and "rejected"')}


def finetune(
    objective: str, config: ConfigDict, *, model: str, data: epath.PathLike, workdir: epath.PathLike
) -> Workdir:
    """Trains by `sft` or `rpo`. All of the data is checked before the workdir is made."""
    records = ExampleFile(data, field=config.data.field, skip_bad_rows=config.data.skip_bad_rows)
    records.check_for_training()
    kind, keys = _LAYOUTS[objective]
    for record in records:
        if not isinstance(record, kind):
            raise InputError(f"{record.source}: `jaxplan {objective}` needs rows with {keys}.")
    if not (records := records.without_lost()):
        raise InputError(
            f"No episode of {data} was won, so there is nothing to imitate. To learn them all the "
            "same, remove the rows' success or reward."
        )
    if records.lost:
        logger.warning(
            f"Left out {counted(records.lost, 'lost episode')}, and kept {len(records)}. An "
            "episode is lost if its row says that it failed, or has a reward under 1."
        )
    if model == models.TINY and config.lora.rank:
        raise InputError("LoRA needs a trained model. Give --model one, or drop lora.rank.")
    start = models.starting_model(
        model, config, texts_of(records), Workdir(workdir).checkpoint(objective)
    )
    if any(map(_has_markers, records)):
        start = with_situation_tokens(start)
    examples = examples_for(start, records, config)
    loss_for(config, examples)
    hashes = {"examples": records.fingerprint()} | models.fingerprints(model)
    with Workdir.start(
        workdir, config, command={"name": objective}, data=hashes, model=objective
    ) as opened:
        opened.run(
            [(objective, lambda: fit(opened, objective, start, examples, config, settings(config)))]
        )
    return opened


def score(config: ConfigDict, *, model: str, data: epath.PathLike) -> list[dict[str, Any]]:
    """The summed log-probability and the count of each row's scored tokens."""
    how = config.data
    file = ExampleFile(data, field=how.field, skip_bad_rows=how.skip_bad_rows, any_split=True)
    records = list(file)
    scorer = models.open_model(model, config)
    examples = tokenise(records, scorer.chat, context=scorer.context)
    rows: list[dict[str, Any]] = []
    sums = score_examples(scorer, examples, models.packing(config), "scoring")
    for record, example, logprobs in zip(records, examples, sums, strict=True):
        sides = [
            {"logprob": float(logprob), "tokens": sum(int(s.weights.sum()) for s in side)}
            for side, logprob in zip(example.sides, logprobs, strict=False)
        ]
        rows.append(sides[0] if len(sides) == 1 else {"chosen": sides[0], "rejected": sides[1]})
        if how.skip_bad_rows or file.marked_bad:  # A row's place in the output no longer tells.
            rows[-1]["source"] = record.source
    return rows


def chat_for(model: str | None, records: Records, config: ConfigDict) -> ChatFormat:
    """How training would tokenise these, without loading any weights."""
    if model in (None, models.TINY):
        return ChatFormat(train_tokenizer(texts_of(records), config.tiny.words))
    chat = models.source_at(model or "").chat()
    if not any(map(_has_markers, records)):
        return chat
    chat.tokenizer.add_tokens(list(turns.SITUATION_TOKENS))
    return ChatFormat(chat.tokenizer)


def context_for(model: str | None, config: ConfigDict) -> int:
    if model in (None, models.TINY):
        return config.model.context or TINY_CONTEXT
    return config.model.context or models.source_at(model or "").config.context


def _has_markers(record: Conversation | Pair) -> bool:
    said = (message.content for message in record.messages if message.role == "assistant")
    return any(token in text for text in said for token in turns.SITUATION_TOKENS)
