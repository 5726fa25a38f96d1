"""ETO: SFT on the expert, then rounds of exploration and DPO on whole trajectories."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core.progress import logger
from jaxplan.methods.eto.pairs import trajectory_pairs
from jaxplan.methods.rounds import RoundsRecipe
from jaxplan.model.model import Model
from jaxplan.pipeline.workdir import Stage
from jaxplan.train.losses import RpoLoss


class EtoRecipe(RoundsRecipe):
    final_model, method = "eto", "plain"
    if_no_data = "The agent won every training task. Give it more, with expert.tasks."

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir)
        self._playable = self.teaching.playable(self.expert_tasks, self.make_env())

    def own_stages(self) -> list[Stage]:
        return [
            ("expert", lambda: self.demonstrate("expert", self.expert_tasks)),
            ("warm", self._warm_start),
            ("eval_sft", lambda: self.evaluate("sft", self.agent("plain", "warm"), ["warm"])),
            *self.round_stages(self.config.eto.rounds),
        ]

    def tasks_to_explore(self) -> list[str]:
        return [self._playable[task] for task in self.demonstrated("expert")]

    def collect(self, number: int) -> list[dict[str, Any]]:
        expert = {self._playable[task]: chat for task, chat in self.demonstrated("expert").items()}
        pairs = trajectory_pairs(expert, self.explored(f"explored_{number}").values())
        logger.info(f"  {len(pairs)} pairs")
        return [pair.to_json() for pair in pairs]

    def learn(self, number: int, model: Model, data: str) -> None:
        how, loss = self.config.dpo.to_dict(), RpoLoss(**self.config.rpo)
        if number > 1:
            how["learning_rate"] = self.config.eto.later_learning_rate
            loss = dataclasses.replace(loss, beta=self.config.eto.later_beta)
        # The agent's own episode may have filled the context. Those are counted and left out.
        pairs = self.examples(model, data, "pairs", skip_bad_rows=True)
        self.fit(self.run_name(number), model, pairs, how, loss=loss)

    def _warm_start(self) -> None:
        model = self.new_model("expert")
        self.fit("warm", model, self.examples(model, "expert"), self.config.warm)
