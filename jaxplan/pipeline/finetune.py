"""The commands that take a file of examples: `sft`, `rpo`, `score` and `data`."""

import collections
import functools
from typing import Any

from etils import epath

from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.examples import tokenise
from jaxplan.data.readers import ExampleFile, Records, counted, has_markers
from jaxplan.data.scoring import score_examples
from jaxplan.model.from_scratch import TINY_CONTEXT
from jaxplan.model.tokenizer import texts_of, train_tokenizer
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.pipeline import models
from jaxplan.pipeline.commands import SftCommand
from jaxplan.pipeline.config import TINY, Config
from jaxplan.pipeline.sections import DataConfig, ModelConfig
from jaxplan.pipeline.stages import Stage, run_stages
from jaxplan.pipeline.training import Trainer
from jaxplan.pipeline.workdir import Workdir
from jaxplan.train.validation import Validation

_LAYOUTS = {"sft": (Conversation, '"messages"'), "rpo": (Pair, '"prompt", "chosen" and "rejected"')}


def finetune(objective: str, config: SftCommand, data: epath.PathLike, workdir: Workdir) -> None:
    """Trains `model.source` by `sft` or `rpo`. All data is checked before the workdir is made."""
    model, trainer = config.model.source or "", Trainer.of(config, workdir)
    (records := _examples_for(objective, data, config.data)).check_for_training()
    hashes = {"examples": records.fingerprint()}
    if path := config.validation.data:
        held_out = _examples_for(objective, path, config.data)
        hashes["validation"] = held_out.fingerprint()
        _warn_of_shared_rows(records, held_out, path)
    if model == TINY and config.lora.wanted:
        raise InputError("LoRA needs a trained model. Give --model one, or drop lora.rank.")
    start = models.Loader.of(config).starting(
        model, texts_of(records), workdir.checkpoint(objective)
    )
    if has_markers(records):
        start = with_situation_tokens(start)
    examples = trainer.examples(start, records)
    validation = Validation(trainer.examples(start, held_out), config.validation) if path else None
    trainer.loss_for(examples)  # A user's loss that can't be found is refused here.
    hashes |= models.fingerprints(model)
    with workdir.opened(config, command={"name": objective}, data=hashes, model=objective):
        fit = functools.partial(trainer.fit, objective, start, examples, validation=validation)
        run_stages([Stage.training(objective, fit)], workdir)


def _examples_for(objective: str, data: epath.PathLike, config: DataConfig) -> ExampleFile:
    records = ExampleFile(data, field=config.field, skip_bad_rows=config.skip_bad_rows)
    kind, keys = _LAYOUTS[objective]
    for found, source in records.first_of.items():
        if found is not kind:
            raise InputError(f"{source}: `jaxplan {objective}` needs rows with {keys}.")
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
    return records


def _warn_of_shared_rows(records: ExampleFile, held_out: ExampleFile, path: str) -> None:
    own = collections.Counter(map(hash, held_out))
    if shared := sum(own.pop(hash(record), 0) for record in records):
        if not own:
            raise InputError(f"Every row of {path} is trained on. Give --eval-data other rows.")
        logger.warning(
            f"{counted(shared, 'row')} of {path} will be trained on, which flatters the loss."
        )


def score(config: Config, data: epath.PathLike) -> list[dict[str, Any]]:
    """The summed log-probability and the count of each row's scored tokens."""
    skips = config.data.skip_bad_rows
    file = ExampleFile(data, field=config.data.field, skip_bad_rows=skips, any_split=True)
    records = list(file)
    scorer = models.Loader.of(config).open(config.model.source or "")
    examples = tokenise(records, scorer.chat, context=scorer.context)
    rows: list[dict[str, Any]] = []
    sums = score_examples(scorer, examples, config.train.packing, "scoring")
    for record, example, logprobs in zip(records, examples, sums, strict=True):
        sides = [
            {"logprob": float(logprob), "tokens": sum(int(s.weights.sum()) for s in side)}
            for side, logprob in zip(example.sides, logprobs, strict=False)
        ]
        rows.append(sides[0] if len(sides) == 1 else {"chosen": sides[0], "rejected": sides[1]})
        if skips or file.marked_bad:  # A row's place in the output no longer tells.
            rows[-1]["source"] = record.source
    return rows


def chat_for(model: str | None, records: Records, words: int) -> ChatFormat:
    """How training would tokenise these, without loading any weights."""
    if model in (None, TINY):
        return ChatFormat(train_tokenizer(texts_of(records), words))
    chat = models.source_at(model or "").chat()
    if not has_markers(records):
        return chat
    chat.tokenizer.add_tokens(list(turns.SITUATION_TOKENS))
    return ChatFormat(chat.tokenizer)


def context_of(model: ModelConfig) -> int:
    if not model.source or model.source == TINY:
        return model.context or TINY_CONTEXT
    return model.context or models.source_at(model.source).config.context
