"""A method that only prompts, as a recipe, so that a study can have it as a cell."""

from functools import cached_property

from jaxplan import AgentSetup, AgentSpec, LanguageModel, Recipe, RecipeConfig, Section, Stage
from jaxplan.methods import REGISTRY
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.methods.react.agent import EXAMPLES
from jaxplan.pipeline.workload import PROMPTED, Sizes, Work


class PromptedSection(Section):
    method: str = "react"
    """The agent to test, such as `react`, `reflexion` or `expel`."""


class PromptedConfig(RecipeConfig):
    reads = (*RecipeConfig.reads, "endpoint.")
    agent_key = "prompted.method"

    prompted: PromptedSection = PromptedSection()

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"agent.attempts": 2, "agent.practice_tasks": 2}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        own = PromptingOptions(**self.agent.model_dump(include=set(PromptingOptions.model_fields)))
        steps, method = sizes.steps_played(PROMPTED, self.eval.max_steps), self.prompted.method
        tries = sum((1 - PROMPTED) ** n for n in range(own.attempts))
        shown = EXAMPLES if own.examples is None else own.examples

        def playing(tasks: int, attempts: float) -> Work:
            lessons = Work(teacher_calls=bool(self.teacher.url) * tasks * (attempts - 1))
            return sizes.playing(tasks * attempts, steps, shown) + lessons

        return {
            "prepare": playing(own.practice_tasks, tries),
            f"eval_{method}": playing(
                self.test_count(sizes), tries if method == "reflexion" else 1
            ),
        }


class PromptedRecipe(Recipe):
    config: PromptedConfig

    def stages(self) -> list[Stage]:
        prepares = self._spec.prepare and not self.config.eval.knowledge
        return [
            Stage("prepare", self._prepare, makes=["knowledge"], when=prepares),
            Stage.evaluation(self.config.prompted.method, self._test),
        ]

    def check(self) -> None:
        self.require_one_agent()
        super().check()

    @property
    def _spec(self) -> AgentSpec:
        return REGISTRY.agent(self.config.prompted.method)

    def _prepare(self) -> None:
        if prepare := self._spec.prepare:
            prepare(self._setup(), self.workdir.knowledge)

    def _test(self) -> None:
        self.evaluate(self.config.prompted.method, self._spec.make(self._setup()))

    def _setup(self) -> AgentSetup:
        return self.setup(self._model)

    @cached_property
    def _model(self) -> LanguageModel:
        return self.servers.endpoint or self.engine(None)
