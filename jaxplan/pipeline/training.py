"""A stage of training: from its data and its settings to a checkpoint."""

import dataclasses
import gc
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jaxplan.core import hosts, plugins
from jaxplan.core.extras import import_extra
from jaxplan.data import datasets
from jaxplan.data.examples import Examples, tokenise
from jaxplan.data.readers import ExampleFile, Records
from jaxplan.data.scoring import score_examples
from jaxplan.model.model import Model
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.sections import DataConfig, RpoConfig, StageTrainConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.train.loop import train
from jaxplan.train.losses import Loss, rpo_loss, sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainConfig, TrainSettings
from jaxplan.train.validation import Validation


def train_settings(
    config: TrainConfig, seed: int = 0, stage: StageTrainConfig | None = None
) -> TrainSettings:
    """The `train` section, under whatever a stage's own section sets."""
    values = config.model_dump() | (stage.model_dump(exclude_none=True) if stage else {})
    return TrainSettings(**{key: values[key] for key in TrainConfig.model_fields}, seed=seed)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Tokenises data, and trains checkpoints in a workdir."""

    workdir: Workdir
    train: TrainConfig
    data: DataConfig
    rpo: RpoConfig
    seed: int

    @classmethod
    def of(cls, config: Config, workdir: Workdir) -> Self:
        if config.train.wandb:
            import_extra("wandb", "wandb")
        return cls(workdir, config.train, config.data, config.rpo, config.seed)

    def examples(self, model: Model, records: Records, **changes: Any) -> Examples:
        options: dict[str, Any] = {"observation_weight": self.train.observation_weight}
        options |= {"skip_bad_rows": self.data.skip_bad_rows} | changes
        return tokenise(records, model.chat, context=model.context, **options)

    def records(self, name: str, kind: str) -> ExampleFile:
        """The data that a stage made. With `data.tfds`, it is from a data set of that `kind`."""
        records = ExampleFile(self.workdir.data(name))
        if not self.data.tfds:
            return records
        from jaxplan.data import builders  # TFDS takes seconds to import.

        data_dir = self.workdir.path / "tfds" / name
        folder = builders.dataset_folder(kind, data_dir)
        hosts.on_lead(
            lambda: datasets.locate(folder) or builders.build(kind, {"train": records}, data_dir)
        )
        return ExampleFile(folder)

    def loss_for(self, examples: Examples) -> Loss:
        if self.train.loss:
            return plugins.resolve("loss", self.train.loss, {})
        return rpo_loss(**self.rpo.model_dump()) if len(examples[0].sides) == 2 else sft_loss

    def fit(
        self,
        name: str,
        model: Model,
        examples: Examples,
        stage: StageTrainConfig | None = None,
        *,
        loss: Loss | None = None,
        rounds: int = 1,
        roll_out: Callable[[Model, int], Records] | None = None,
        overlap: bool = False,
        validation: Validation | None = None,
    ) -> Model:
        """Trains into the checkpoint `name`: by SFT, or on pairs with `model` as the reference.

        Each round after the first trains on what `roll_out` makes with the model so far, which is
        then the reference. With `overlap`, that model is a round older.
        """

        def refresh(model: Model, number: int) -> Examples:
            fresh = self.examples(model, roll_out(model, number)) if roll_out else examples
            gc.collect()  # Frees the engine, which holds cycles.
            return self._with_reference(f"{name}_reference_{number}", model, fresh)

        if validation:
            held_out = self._with_reference(
                f"{name}_reference_validation", model, validation.examples
            )
            validation = dataclasses.replace(validation, examples=held_out)
        return train(
            model,
            self._with_reference(f"{name}_reference", model, examples),
            loss or self.loss_for(examples),
            train_settings(self.train, self.seed, stage),
            folder=self.workdir.checkpoint(name),
            log=MetricsLog(self.workdir.path, name),
            rounds=rounds,
            refresh=refresh,
            overlap=overlap,
            validation=validation,
        )

    def _with_reference(self, name: str, model: Model, examples: Examples) -> Examples:
        """Pairs are scored once and the scores stored, so that training holds only one model."""
        if len(examples[0].sides) == 1:
            return examples
        if not self.workdir.data(name).exists():
            scores = score_examples(model, examples, self.train.packing, "reference").tolist()
            self.workdir.write_data(name, ({"chosen": w, "rejected": r} for w, r in scores))
        stored = [(row["chosen"], row["rejected"]) for row in self.workdir.read_data(name)]
        return dataclasses.replace(examples, references=np.reshape(stored, (len(examples), 2)))
