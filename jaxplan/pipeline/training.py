"""A stage of training: from its config and its data to a checkpoint."""

import dataclasses
import gc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, hosts, plugins
from jaxplan.data import datasets
from jaxplan.data.examples import Examples, tokenise
from jaxplan.data.readers import ExampleFile, Records
from jaxplan.data.scoring import score_examples
from jaxplan.model.model import Model
from jaxplan.pipeline import models
from jaxplan.pipeline.workdir import Workdir
from jaxplan.train.loop import train
from jaxplan.train.losses import Loss, RpoLoss, sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings


def examples_for(model: Model, records: Records, config: ConfigDict, **changes: Any) -> Examples:
    how = {
        "observation_weight": config.train.observation_weight,
        "skip_bad_rows": config.data.skip_bad_rows,
    }
    return tokenise(records, model.chat, context=model.context, **how | changes)


def stage_records(workdir: Workdir, name: str, kind: str, config: ConfigDict) -> ExampleFile:
    """The data that a stage made. With `data.tfds`, from a data set of that `kind` made of it."""
    records = ExampleFile(workdir.data(name))
    if not config.data.tfds:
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
    values = config.train.to_dict() | own | {"seed": config.seed, "packing": models.packing(config)}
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
        loss or loss_for(config, examples),
        how,
        folder=workdir.checkpoint(name),
        log=MetricsLog(workdir.path, name),
        rounds=rounds,
        refresh=refresh,
    )


def loss_for(config: ConfigDict, examples: Examples) -> Loss:
    if config.train.loss:
        return plugins.resolve("loss", config.train.loss, {})
    return RpoLoss(**config.rpo) if len(examples[0].sides) == 2 else sft_loss


def _with_reference(
    path: epath.Path, model: Model, examples: Examples, how: TrainSettings
) -> Examples:
    """Scored once and stored, so that training holds only one model."""
    if not path.exists():
        scores: np.ndarray = score_examples(model, examples, how.packing, "reference")
        files.write_jsonl(path, ({"chosen": w, "rejected": r} for w, r in scores.tolist()))
    stored = np.array([(row["chosen"], row["rejected"]) for row in files.read_jsonl(path)])
    return dataclasses.replace(examples, references=stored.reshape(len(examples), 2))
