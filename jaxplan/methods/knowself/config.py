"""The config of the KnowSelf recipe. The defaults are the paper's."""

from collections.abc import Iterator
from typing import Literal

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from jaxplan import AgentConfig, Section, Share, StageTrainConfig
from jaxplan.methods.knowself.workload import workload
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.model.encoder import DEFAULT_ENCODER
from jaxplan.pipeline.agent_config import WarmStartExpertConfig
from jaxplan.pipeline.config import Footprint, Idle
from jaxplan.pipeline.sections import ON_PAIRS
from jaxplan.pipeline.workload import Sizes, Work


class KnowSelfSection(Section):
    labels: Literal["auto", "expert", "outcome"] = "expert"
    """A step needs help if the agent misses the expert's action, or if an entry improves the
    episode's outcome. `auto` goes by the outcome if the knowledge is the environment's."""
    reading_share: Share = 0.5
    """For labels by outcome: the share of new queries that the warm start's episodes look up."""
    branches: PositiveInt = 4
    """For labels by outcome: the most branches without help that are tried from a step."""
    price: NonNegativeFloat = 0.05
    """For labels by outcome: the reward that a lookup must gain to be worth asking for."""
    fresh_share: Share = 0.4
    """For labels by outcome: the share of the probe's tasks that are kept for stage 2's pairs."""
    recoveries: bool = False
    """For labels by outcome: in stage 2's episodes, the agent's mistakes are played, and the expert
    takes over once the agent is at a loss."""
    rethink: Literal["llm", "resample"] = "llm"
    """A second try comes after the agent is told that it was wrong, or is just another sample."""
    second_tries: NonNegativeInt = 1
    """A step is slow if any of this many second tries is right. 0 gives no reflection."""
    exact_match: bool = True
    """If false, any action that the expert finds as good as its own is right."""
    lenient_match: bool = False
    """Judges an action as the released code does: by its verb and its kind of object, and not at
    all during a search. An environment says how, in its method `near_enough`."""
    skip_unreadable: bool = False
    """A try with no action in it leaves its step fast, as in the released code."""
    probe_examples: NonNegativeInt = 0
    """The worked examples that the probed model is shown. The released code shows 2."""
    first_step_guide: bool = False
    """An agent that asks at its first step gets a guide to its type of task. It learns to ask there
    in the games whose search it fails, as in the released code."""
    slip_rate: Share = 0.0
    """Scales how often the expert stages a mistake, to be corrected or recovered from."""
    follow_rate: Share = 0.0
    """The share of wrong tries that are played and not labelled, so that a recovery follows."""
    passes: PositiveInt = 1
    """The episodes that are probed for each task."""
    writer: Literal["llm", "induced", "environment"] = "llm"
    """The teacher writes the rules, or they are induced from the expert's reasons. `environment`
    takes each task's own knowledge base, and induces rules only if the environment has none."""
    cases_per_type: PositiveInt = 6
    """The failures that rules are written from, for each type of task."""
    max_rules: PositiveInt = 24
    """Rules are merged until there are no more than this."""
    rules: str | None = None
    """A file of rules to use, so that none are written. The selector can't then be `trained`."""
    selector: Literal["llm", "trained", "bm25", "embedding", "tool", "random"] = "llm"
    """What picks the rule for a step."""
    encoder: str = DEFAULT_ENCODER
    """For the selector `embedding`: a BERT model of sentence-transformers, by Hub id or folder."""
    experts_notes: bool = False
    """In training, takes a step's rule from its own task's expert, for tasks whose tools differ."""
    help: Literal["both", "knowledge", "reflection", "none", "always"] = "both"
    """The kinds of help that are taught. With `always`, every step gets a rule."""
    aware_share: Share = 1.0
    """The share of episodes that keep their situations. The rest are taught as fast."""
    score_attempt: bool = True
    """Whether stage 1 learns the wrong attempt in a slow turn."""
    score_rule: bool = True
    """Whether stage 1 learns the text of a rule."""
    special_markers: bool = False
    """Adds the situation tokens as special ones, as the released code does. That changes nothing
    in jaxplan, but other servers strip such tokens from replies unless they are told not to."""
    pairs: Literal["steps", "episodes"] = "steps"
    """Stage 2 pairs each wrong turn with the right one, as in the paper, or each lost episode with
    the expert's, as in the released code."""
    rounds: PositiveInt = 1
    """The rounds of stage 2. Each later one has new pairs from the agent so far, its reference."""
    overlap: bool = False
    """Collects a round's pairs while the round before trains, with weights that are a round old."""
    round_tasks: PositiveInt | None = None
    """The tasks that one round collects pairs on, if not all. Rounds take the tasks in turn."""
    base: bool = True
    """Adds the run `base`: plain SFT on the expert's episodes, for as many tokens."""
    base_practice: bool = True
    """If false, `base` learns from each distinct episode of the real tasks, and from no practice
    task. That suits it better where those have made-up facts, since it can't look them up."""
    control: bool = False
    """Adds the run `control`: SFT on KnowSelf's own episodes, with no situation tokens."""
    always_control: bool = False
    """Adds the run `always`: an agent that is trained to ask at every step, and does."""
    confidence_control: bool = False
    """Adds the run `confidence`: the final agent, made to ask as often but just when unsure."""
    wrong_control: bool = False
    """Adds the run `wrong`: the final agent, given another entry than the one that it asked for."""
    random_control: bool = False
    """Adds the run `random`: the final agent, made to ask at random as often as it chose to."""


class LensSection(Section):
    episodes: PositiveInt = 140
    """How many held-out tasks the lens is measured on, and the run `confidence` is set on."""
    split: str | None = None
    """The split of those tasks, if not the first of `eval.splits`."""
    awareness: bool = False
    """Adds the stage `awareness`, which asks whether seeking help foretells a wrong action."""


class KnowSelfConfig(AgentConfig):
    reads = (*AgentConfig.reads, "rpo.")

    expert: WarmStartExpertConfig = WarmStartExpertConfig()
    knowself: KnowSelfSection = KnowSelfSection()
    stage1: StageTrainConfig = StageTrainConfig()
    stage2: StageTrainConfig = ON_PAIRS
    lens: LensSection = LensSection()

    def is_read(self, key: str) -> bool:
        is_for_prompts = key.removeprefix("agent.") in PromptingOptions.model_fields
        return super().is_read(key) and not is_for_prompts  # Those are `knowself_prompted`'s.

    def idle(self) -> Iterator[Idle]:
        if self.knowself.labels == "expert":
            keys = tuple(
                f"knowself.{k}"
                for k in ("reading_share", "branches", "price", "fresh_share", "recoveries")
            )
            yield keys, "steps are labelled by the expert. Set knowself.labels=outcome, or drop it."
        if self.knowself.rounds == 1:
            yield ("knowself.overlap",), "there is only one round. Set knowself.rounds, or drop it."
        if self.knowself.selector != "embedding":
            yield ("knowself.encoder",), "knowself.selector is not `embedding`. Set it, or drop it."
        yield from super().idle()

    def mistakes(self) -> Iterator[str]:
        yield from super().mistakes()
        own = self.knowself
        if not self.teacher.url and (
            own.selector == "llm" or (own.writer == "llm" and not own.rules)
        ):
            yield "An `llm` writer or selector needs a teacher. Set teacher.url."

    def rehearsal(self) -> dict[str, object]:
        """Whatever the model has learned, some steps go wrong, rules are merged, and it asks."""
        own = {"cases_per_type": 1, "max_rules": 1, "passes": 1, "rounds": 2, "second_tries": 1}
        own |= {"branches": 1, "skip_unreadable": False}
        others = {"lens.episodes": 2, "expert.warm_share": 0.5, "agent.knowledge_rate": 0.5}
        return super().rehearsal() | others | {f"knowself.{k}": limit for k, limit in own.items()}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        return workload(self, sizes)

    def footprint(self) -> Footprint:
        return Footprint(
            plays_between_steps=self.knowself.rounds > 1, overlaps=self.knowself.overlap
        )

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        """It gets a warm start, and the parts that need no LLM."""
        super().for_a_tiny_model(config)
        config.expert.warm_share = 0.5
        config.knowself.update(rethink="resample", writer="induced", selector="trained")
        config.knowself.update(exact_match=False, score_attempt=False, score_rule=False)
        config.knowself.update(second_tries=6, follow_rate=0.5, slip_rate=0.2, cases_per_type=12)
        config.stage2.update(optimizer="adamw", learning_rate=1e-5, schedule="linear", batch_size=8)
