"""Where a KnowSelf recipe's knowledge comes from: a file, the environment, or a writer of rules."""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import cached_property

from etils import epath

from jaxplan import InputError, LanguageModel
from jaxplan.core import files, hosts
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.waiting import wait_for
from jaxplan.knowledge.embeddings import embedding_index
from jaxplan.methods.knowself.config import KnowSelfSection
from jaxplan.methods.knowself.guides import GuidedSelector, load_guides, save_guides
from jaxplan.methods.knowself.knowledge import load_selector, new_selector, save_knowledge
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rules import Rule, RuleWriter, build_rules, load_rules
from jaxplan.methods.knowself.selectors import Selector
from jaxplan.methods.knowself.writers import InducedWriter, LlmWriter

_TASKS_CHECKED = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class KnowledgeSource:
    """The knowledge is stored in `folder`. The environment is asked for its own on the `tasks`."""

    config: KnowSelfSection
    folder: epath.Path
    teacher: LanguageModel | None
    make_env: MakeEnvironment
    make_players_env: MakeEnvironment
    tasks: Sequence[str]
    seed: int

    @cached_property
    def origin(self) -> str:
        """One of `file`, `environment`, `llm` and `induced`."""
        if self._given_rules:
            return "file"
        if self.config.writer == "environment" and not self._environment_has_some():
            return "induced"
        return self.config.writer

    @property
    def is_given(self) -> bool:
        """Whether it is there from the start, so that no rules are written."""
        return self.origin in ("file", "environment")

    def check(self) -> None:
        selector = self.config.selector
        if self.is_given and selector == "trained":
            raise InputError("Only written rules can train a selector. Set knowself.selector=bm25.")
        if selector == "embedding":
            embedding_index(self.config.encoder)

    def store(self, episodes: Sequence[ProbedEpisode] = ()) -> None:
        """Fills the folder. Rules that are not given are written from the `episodes`."""
        own, rules = self.config, self._given_rules
        writer: RuleWriter = InducedWriter()
        if own.writer == "llm" and self.teacher:
            writer = LlmWriter(self.teacher)

        def write() -> None:
            limits = {"cases_per_type": own.cases_per_type, "max_rules": own.max_rules}
            found = rules if self.is_given else wait_for(build_rules(episodes, writer, **limits))
            save_knowledge(
                self.folder,
                found,
                episodes,
                selector=own.selector,
                encoder=own.encoder,
                seed=self.seed,
            )
            if own.first_step_guide:
                save_guides(self.folder, self.make_players_env())

        hosts.on_lead(write)

    @cached_property
    def selector(self) -> Selector:
        """Written rules have one only once they are stored."""
        own, rules = self.config, self._given_rules or None
        selector = (
            new_selector(own.selector, rules, self.teacher, own.encoder)
            if self.is_given
            else load_selector(self.folder, self.teacher)
        )
        if not own.first_step_guide:
            return selector
        return GuidedSelector(selector, load_guides(self.folder), self.make_env().shown_type)

    @cached_property
    def _given_rules(self) -> list[Rule]:
        return load_rules(files.absolute(path)) if (path := self.config.rules) else []

    def _environment_has_some(self) -> bool:
        with contextlib.closing(self.make_env()) as env:
            for task in self.tasks[:_TASKS_CHECKED]:
                env.reset(task)
                if (entries := env.knowledge()) is None or entries:
                    return entries is not None
        raise InputError(
            f"The knowledge base of {env.name} is empty on the first tasks. Have its `knowledge` "
            "method return texts by their titles, or None if it has no knowledge base."
        )
