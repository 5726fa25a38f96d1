"""Sends a stage's figures to Weights & Biases, as one run in the group of its workdir."""

import hashlib
from collections.abc import Mapping
from typing import Any

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.extras import import_extra


class WandbWriter:
    """A stage that resumes goes on in the same run. Only figures and `settings` are sent."""

    def __init__(
        self, project: str, workdir: epath.Path, stage: str, settings: Mapping[str, Any]
    ) -> None:
        wandb = import_extra("wandb", "wandb")
        # A new run in the same place must not continue the old one.
        made = (workdir / "config.json").stat().mtime if (workdir / "config.json").exists() else 0
        quiet = {"console": "off", "silent": True, "disable_git": True, "x_disable_meta": True}
        try:
            self._run = wandb.init(
                project=project,
                group=workdir.name,
                name=f"{workdir.name}/{stage}",
                id=hashlib.sha256(f"{workdir} {made} {stage}".encode()).hexdigest()[:16],
                resume="allow",
                reinit="create_new",
                dir=None if files.in_bucket(workdir) else str(workdir),
                config=dict(settings),
                settings=wandb.Settings(**quiet),
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases can't start: {error} Run `wandb login`, set WANDB_MODE=offline, "
                "or drop train.wandb."
            ) from None
        # Its own count of steps can't go back, as that of a resumed run does.
        self._run.define_metric("*", step_metric="step")

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({"step": step, **metrics})

    def flush(self) -> None:
        """Its own process sends the figures as they come."""

    def close(self) -> None:
        self._run.finish()
