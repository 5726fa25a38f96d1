"""The config of the SynWorld recipe. The defaults are the paper's."""

from collections.abc import Iterator
from typing import Literal

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from jaxplan import MayChange, RecipeConfig, Section, Share
from jaxplan.pipeline.config import TINY, TRAINING, Idle, RecipeEvalConfig


class SynWorldSection(Section):
    writer: Literal["llm", "induced"] = "llm"
    """An LLM writes the scenarios and edits the manual, or templates and rules do."""
    scenarios: PositiveInt = 200
    """The scenarios that the search plays."""
    held_out: PositiveInt = 20
    """Further scenarios that serve as the test, if the environment has no tasks of its own."""
    similarity: Literal["rouge", "tfidf"] = "rouge"
    """How alike two scenarios are is measured by ROUGE-L, or by TF-IDF."""
    threshold: Share = 0.6
    """A scenario is dropped if it is more like an earlier one than this."""
    iterations: PositiveInt = 15
    """The edits that the search tries."""
    width: PositiveInt = 3
    """The most children of a node in the search tree."""
    exploration: NonNegativeFloat = 0.1
    """The weight of the bonus for a node that has seldom been visited."""
    edited_tools: PositiveInt = 20
    """The most descriptions that an LLM rewrites in one edit."""
    compare: MayChange[tuple[str, ...]] = ("none",)
    """Further runs: `self_refine`, `easytool`, `draft`, `descriptions_only`, `workflow_only`,
    `scenarios_N` and `iterations_N`. More can be added to a finished workdir."""
    draft_rounds: PositiveInt = 3
    """The rounds of the run `draft`."""
    practice: NonNegativeInt = 0
    """The episodes that a tiny model trains on, to learn to follow a manual."""


class SynWorldConfig(RecipeConfig):
    reads = (*RecipeConfig.reads, *TRAINING, "tools.", "endpoint.")

    eval: RecipeEvalConfig = RecipeEvalConfig(splits=("test",), concurrency=16)
    synworld: SynWorldSection = SynWorldSection()

    def idle(self) -> Iterator[Idle]:
        yield ("eval.knowledge",), "the search starts from the tools' own descriptions. Drop it."
        if self.model.source != TINY:
            yield TRAINING, "this run trains no model. Drop it."
        yield from super().idle()

    def rehearsal(self) -> dict[str, object]:
        limits = {"scenarios": 4, "held_out": 2, "iterations": 2, "draft_rounds": 1, "practice": 16}
        return super().rehearsal() | {f"synworld.{key}": limit for key, limit in limits.items()}

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.synworld.update(writer="induced", scenarios=60, practice=11_000)
        config.synworld.compare, config.model.context = ("self_refine",), 2048
        config.train.update(learning_rate=4e-3, epochs=1.0, observation_weight=0.0)
        config.eval.update(concurrency=64, max_tokens=64)
