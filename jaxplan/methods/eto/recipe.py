"""ETO from start to end.

1. Train on the expert's episodes by SFT.
2. Play the same tasks, and pair each lost episode with the expert's.
3. Train on those pairs by DPO, with the agent so far as the reference, and go back to step 2.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxplan import Episode, History, Model, Stage, plain_agent, rpo_loss
from jaxplan.core import turns
from jaxplan.core.progress import logger
from jaxplan.core.records import Pair
from jaxplan.data.layouts.episodes import chat_of
from jaxplan.methods.eto.config import EtoConfig
from jaxplan.methods.rounds import RoundsRecipe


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


def trajectory_pairs(expert: Mapping[str, History], explored: Iterable[Episode]) -> list[Pair]:
    """Pairs each episode that the agent lost with the expert's winning one on that task."""
    pairs = []
    for episode in explored:
        if episode.steps and not episode.success and episode.ending != "error":
            lost, won = chat_of(episode), tuple(expert[episode.task])
            start = turns.task_start(lost.messages) + 1
            sides = won[turns.task_start(won) + 1 :], lost.messages[start:]
            pairs.append(Pair(lost.messages[:start], *sides, source=lost.source))
    return pairs
