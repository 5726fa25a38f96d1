"""A whole method outside the package: fine-tuning on the agent's own wins (rejection sampling).

PYTHONPATH=examples jaxplan run examples/rejection_sampling.py --workdir runs/rft
"""

import zlib

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveInt

import jaxplan
from jaxplan import Stage


class Options(jaxplan.Section):
    temperature: NonNegativeFloat = 0.0
    """The temperature that the agent samples its turns at."""


def sampling_agent(setup: jaxplan.AgentSetup) -> jaxplan.Agent:
    temperature = setup.options_as(Options).temperature

    async def act(history: jaxplan.History) -> jaxplan.Turn:
        seed = zlib.crc32(str(history).encode()) >> 1  # The same history draws the same turn.
        sampling = jaxplan.Sampling(max_tokens=setup.max_tokens, temperature=temperature, seed=seed)
        return jaxplan.Turn((await setup.model.generate(history, sampling)).text)

    return act


class RftSection(jaxplan.Section):
    tasks: PositiveInt = 400
    """The training tasks that the agent tries."""
    temperature: NonNegativeFloat = 0.7
    """The temperature that it tries them at."""


class RftConfig(jaxplan.ExploringConfig):
    rft: RftSection = RftSection()


class RftRecipe(jaxplan.ExploringRecipe):
    config: RftConfig
    final_model = "rft"

    def stages(self) -> list[Stage]:
        return [
            Stage("expert", self.demonstrate, makes=["data/expert.jsonl"]),
            Stage.training("warm", self.warm_start, reads=["warm."]),
            Stage.evaluation("warm", self.test_warm),
            Stage("sample", self.sample, after=["warm"], reads=["rft."], makes=["data/rft_*"]),
            Stage.training("rft", self.learn, after=["sample"]),
            Stage.evaluation("rft", self.test, after=["rft"]),
        ]

    def sample(self) -> None:
        agent = self.agent(sampling_agent, "warm", temperature=self.config.rft.temperature)
        self.explore(
            "rft_tried", agent, self.training_tasks(self.make_env(), self.config.rft.tasks)
        )
        if not (won := [e.to_json() for e in self.explored("rft_tried").values() if e.success]):
            raise jaxplan.JaxplanError("The agent won no task. Give its warm start more steps.")
        self.workdir.write_data("rft_won", won)

    def learn(self) -> None:
        model = self.to_train("warm")
        self.fit("rft", model, self.examples(model, "rft_won"))

    def test_warm(self) -> None:
        self.evaluate("warm", self.agent(sampling_agent, "warm"), trained_by=["warm"])

    def test(self) -> None:
        kept = len(self.workdir.read_data("rft_won")) / len(self.explored("rft_tried"))
        self.evaluate("rft", self.agent(sampling_agent, "rft"), ["warm", "rft"], kept_share=kept)


METHOD = jaxplan.Method(
    agents={"sampling": jaxplan.AgentSpec(sampling_agent, Options)},
    recipes={"rft": RftRecipe},
    columns=[jaxplan.Column("kept", "kept_share", ".1%")],
)


def get_config() -> ConfigDict:
    config = jaxplan.default_config("rejection_sampling:METHOD", env="households", model="tiny")
    config.expert.tasks, config.warm.epochs = 400, 3.0
    config.train.update(learning_rate=1e-3, epochs=1.0)
    config.eval.update(episodes=60, exploration_steps=15)
    return config
