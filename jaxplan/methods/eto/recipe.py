"""ETO from start to end.

1. Train on the expert's episodes by SFT.
2. Play the same tasks, and pair each lost episode with the expert's.
3. Train on those pairs by DPO, with the agent so far as the reference, and go back to step 2.
"""

from typing import Any

from jaxplan import Model, Stage, plain_agent, rpo_loss
from jaxplan.core.progress import logger
from jaxplan.methods.eto.config import EtoConfig
from jaxplan.methods.rounds import RoundsRecipe
from jaxplan.rollout.pairs import trajectory_pairs


class EtoRecipe(RoundsRecipe):
    config: EtoConfig
    final_model, make_agent = "eto", staticmethod(plain_agent)
    if_no_data = "The agent won every training task. Give it more, with expert.tasks."

    def stages(self) -> list[Stage]:
        return [
            Stage("expert", self.demonstrate, makes=["data/expert.jsonl"]),
            Stage.training("warm", self.warm_start, reads=["warm."]),
            Stage.evaluation("sft", self._test_sft),
            *self.round_stages(reads=["dpo.", "rpo.", "eto.later_"]),
        ]

    def check(self) -> None:
        super().check()
        _ = self.playable

    @property
    def rounds(self) -> int:
        return self.config.eto.rounds

    def tasks_to_explore(self) -> list[str]:
        return [self.playable[task] for task in self.demonstrated()]

    def collect(self, number: int) -> list[dict[str, Any]]:
        expert = {self.playable[task]: chat for task, chat in self.demonstrated().items()}
        pairs = trajectory_pairs(expert, self.explored(f"explored_{number}").values())
        logger.info(f"  {len(pairs)} pairs")
        return [pair.to_json() for pair in pairs]

    def learn(self, number: int, model: Model, data: str) -> None:
        settings, rpo, own = self.config.dpo, self.config.rpo, self.config.eto
        if number > 1:
            settings = settings.changed({"learning_rate": own.later_learning_rate})
            rpo = rpo.changed({"beta": own.later_beta})
        # The agent's own episode may have filled the context. Those are counted and left out.
        pairs = self.examples(model, data, "pairs", skip_bad_rows=True)
        self.fit(self.run_name(number), model, pairs, settings, loss=rpo_loss(**rpo.model_dump()))

    def _test_sft(self) -> None:
        self.evaluate("sft", self.agent(plain_agent, "warm"), ["warm"])
