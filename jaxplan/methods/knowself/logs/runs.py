"""The tests of the agent and of what it is compared with, and the report that follows them."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from jaxplan import Episode, Stage
from jaxplan.core import files
from jaxplan.core.records import Conversation
from jaxplan.core.rows import Row
from jaxplan.methods.knowself.logs import held_out, report
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.held_out import HELD_OUT, LOGS, Split
from jaxplan.methods.knowself.logs.training_data import Lesson
from jaxplan.methods.knowself.rules import Rule
from jaxplan.rollout.episodes import play_episodes, read_episodes
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.metrics import summarise

if TYPE_CHECKING:
    from jaxplan.methods.knowself.logs.recipe import LogsRecipe

# Each run's model, where None is the one before training.
_MODELS = {
    "knowself": "knowself",
    "always": "knowself",
    "base": "base",
    "in_prompt": "base",
    "untrained": None,
}


class Runs:
    def __init__(self, recipe: "LogsRecipe") -> None:
        self._recipe, self._workdir = recipe, recipe.workdir

    def stages(self) -> list[Stage]:
        switch = {"reads": ["logs.baselines"], "when": self._recipe.config.logs.baselines}
        tests = [
            Stage.evaluation(
                run,
                partial(self._test, run),
                after=["labels", *filter(None, [model])],
                makes=[f"data/test_{run}_*.jsonl"],
                **({} if run == "knowself" else switch),
            )
            for run, model in _MODELS.items()
        ]
        base = Stage.training(
            "base", self._train_base, after=["labels"], makes=["data/base.jsonl"], **switch
        )
        made = ["data/lookups.jsonl", report.REPORT_FILE, report.ENTRIES_FILE]
        return [*tests[:2], base, *tests[2:], Stage("report", self._report, makes=made)]

    def _train_base(self) -> None:
        """The logs as they are, as often as stage 1 met them. It learns the facts by heart."""
        recipe = self._recipe
        lessons = [Lesson(log, (), {}) for log in recipe.sources.training]
        model, settings = recipe.to_train(None), recipe.config.stage1
        settings = settings.changed(
            {"epochs": (settings.epochs or 1) * (recipe.config.logs.copies or 1)}
        )
        recipe.fit("base", model, recipe.examples_of("base", model, lessons), settings)

    def _test(self, run: str) -> None:
        recipe, config = self._recipe, self._recipe.config.eval
        agent, episodes = recipe.handbook_agent(_MODELS[run]), list[Episode]()
        for split in self._splits:
            own = self._as(run, agent, split.rules)

            async def job(
                item: tuple[int, Conversation], own: HandbookAgent = own, name: str = split.name
            ) -> Row:
                return (await held_out.follow(own, item[1], name, item[0])).to_json()

            path = self._workdir.data(f"test_{run}_{split.name}")
            rows = run_jobs(
                job,
                list(enumerate(split.logs, 1)),
                label=split.name,
                limits=config.limits,
                path=path,
            )
            episodes += map(Episode.from_json, rows)
        if recipe.test_tasks:
            episodes += play_episodes(
                *(recipe.make_env, self._as(run, agent, recipe.sources.rules), recipe.test_tasks),
                max_steps=config.max_steps,
                limits=config.limits,
                path=self._workdir.data(f"test_{run}_episodes"),
                catalogue=recipe.make_env(),
            )
        files.write_jsonl(self._workdir.episodes(run), (episode.to_json() for episode in episodes))
        self._workdir.record(
            [
                {"name": run, "env": env, **summarise(list(own))}
                | {"games": held_out.ABOUT if env == LOGS else recipe.make_env().origin(split)}
                for (env, split), own in itertools.groupby(episodes, lambda e: (e.env, e.split))
            ]
        )

    def _as(self, run: str, agent: HandbookAgent, rules: Sequence[Rule]) -> HandbookAgent:
        if _MODELS[run] == "knowself":
            agent = dataclasses.replace(agent, selector=self._recipe.selector_on(rules))
            return agent.asking(1) if run == "always" else agent
        whole = "" if run == "base" else "\n".join(f"- {rule.text}" for rule in rules)
        layout = dataclasses.replace(
            agent.layout, shows_tools=agent.layout.shows_tools or run == "untrained"
        )
        return dataclasses.replace(agent, selector=None, in_prompt=whole, layout=layout)

    def _report(self) -> None:
        recipe, agent = self._recipe, self._recipe.handbook_agent("knowself")
        episodes = [
            e
            for e in read_episodes(self._workdir.episodes("knowself"))
            if e.split != held_out.CHANGED or e.env != LOGS
        ]

        async def job(item: tuple[Conversation, Episode]) -> Row:
            return await report.effects(agent, *item)

        items = list(zip(recipe.sources.held_out, episodes, strict=False))
        path = self._workdir.data("lookups")
        rows = run_jobs(job, items, label="lookups", limits=recipe.limits, path=path)
        report.write_report(
            *(self._workdir.path, recipe.sources.rules, itertools.chain(*recipe.needs()), episodes),
            lookups=[lookup for row in rows for lookup in row["lookups"]],
            results=sorted(self._workdir.results(), key=lambda row: (row["env"], row["split"])),
        )

    @cached_property
    def _splits(self) -> list[Split]:
        recipe = self._recipe
        split = Split(HELD_OUT, recipe.sources.held_out, recipe.sources.rules)
        changed = split.changed(recipe.needs("labels_held_out"), recipe.variations(recipe.needs()))
        return [split, changed] if changed.logs else [split]
