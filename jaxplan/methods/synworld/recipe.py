"""SynWorld: make up scenarios, search for a better manual on them, and test it on other tasks."""

import dataclasses
import functools
import math
import random
from collections.abc import Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxplan.agents.plain import plain_agent
from jaxplan.agents.setup import AgentSetup
from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Agent, LanguageModel
from jaxplan.core.records import Episode
from jaxplan.core.tools import Scenario
from jaxplan.core.waiting import wait_for
from jaxplan.envs.tools.env import Equipped
from jaxplan.knowledge.manual import MANUAL_FILE, Manual
from jaxplan.methods.synworld import easytool
from jaxplan.methods.synworld.agent import manual_agent
from jaxplan.methods.synworld.induced_editor import InducedEditor
from jaxplan.methods.synworld.llm_editor import LlmEditor
from jaxplan.methods.synworld.runs import Run, planned_runs
from jaxplan.methods.synworld.scenarios import PER_SUBSET, llm_writer, synthesise
from jaxplan.methods.synworld.search import Editor, Search
from jaxplan.methods.synworld.search_pictures import draw_searches, stored_trees
from jaxplan.methods.synworld.tool_reader import reader_stages
from jaxplan.methods.synworld.tree import Tree
from jaxplan.pipeline import evaluation, models, tool_use
from jaxplan.pipeline.base import Recipe
from jaxplan.pipeline.stage_models import StageModels
from jaxplan.pipeline.workdir import Stage
from jaxplan.rollout.episodes import play_for_data

_HELD_OUT = "held_out"


class SynWorldRecipe(Recipe):
    make_env: Equipped

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir)
        self._how, self._tiny = config.synworld, config.model.source == models.TINY
        self.final_model = "reader" if self._tiny else None
        self._runs = planned_runs(self._how)
        if not (maker := tool_use.equipped(self.make_env, config)):
            raise InputError(f"{config.env} has no tools. Set env to office, tools or toolbench.")
        self.make_env, self._env = maker, maker()
        maker.toolbox.open_model = self._teacher
        self._check()

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"tools": tool_use.tools_hash(self.make_env)}

    def own_stages(self) -> list[Stage]:
        self._models = StageModels(self.workdir, self.config)
        stages = (
            reader_stages(self.workdir, self.config, self.make_env, self._models)
            if self._tiny
            else []
        )
        stages += [("scenarios", self._synthesise), ("eval_base", self._evaluate_base)]
        for run in self._runs:
            if run.search == run.name:
                stages.append((run.name, functools.partial(self._search, run)))
            stages.append((f"eval_{run.name}", functools.partial(self._evaluate, run)))
        return stages

    def close(self) -> None:
        self.make_env.toolbox.stack.close()

    def _check(self) -> None:
        config, env = self.config, self._env
        self.require_one_agent()
        if self._tiny and not env.practice_tasks(self._how.practice):
            raise InputError("A tiny model needs the office's practice tasks. Use synworld_tiny.")
        asks_an_llm = self._how.writer == "llm" or not all(run.iterations for run in self._runs)
        if self._tiny and asks_an_llm and not self.servers.teacher:
            raise InputError(
                "A tiny model can't be the `llm` writer or EasyTool's. Set teacher.url."
            )
        if self._how.writer == "induced" and not env.has_templates:
            raise InputError(f"{env.name} has no templates for scenarios. Set synworld.writer=llm.")
        self._original = Manual(env.catalogue())
        self.test_on(config.eval.splits if env.has_tasks() else ())
        if config.tools.reference and not env.has_tasks():
            raise InputError("tools.reference needs tasks that both runs play. Set tools.tasks.")
        tool_use.check_reference(self.make_env, config, self.test_tasks)

    def _synthesise(self) -> None:
        count = self._how.scenarios + (0 if self.test_tasks else self._how.held_out)
        made = self._made_up(self._groups, count, self._how.threshold)
        held_out = 0 if self.test_tasks else round(len(made) * self._how.held_out / count) or 1
        if held_out == len(made):
            raise InputError("Only one scenario was written, and a test needs another.")
        kept_back = set(random.Random(0).sample(range(len(made)), held_out))
        self._store("scenarios", [s for n, s in enumerate(made) if n not in kept_back])
        self._store(_HELD_OUT, [made[n] for n in sorted(kept_back)])

    def _single_tool_scenarios(self) -> list[Scenario]:
        """Each tool gets its turn, and none is dropped for being like another tool's."""
        names = self._tools_in_use
        made = self._made_up([(name,) for name in names], PER_SUBSET * len(names), math.inf)
        if missed := sorted(set(names) - {scenario.gold[0] for scenario in made}):
            logger.warning(
                f"No scenario was written for {', '.join(missed)}, so none explores them."
            )
        return made

    def _made_up(
        self, groups: Sequence[tuple[str, ...]], count: int, threshold: float
    ) -> list[Scenario]:
        async def templated(gold: Sequence[str], _: object, rng: random.Random) -> list[Scenario]:
            return list(filter(None, [self._env.templated(gold, rng)]))

        how, llm = self._how, self._how.writer == "llm"
        catalogue, material = self._original.tools, self._env.material
        write = llm_writer(self._teacher(), catalogue, material) if llm else templated
        settings = {"similarity": how.similarity, "threshold": threshold, "count": count}
        return hosts.on_lead(
            lambda: wait_for(synthesise(groups, write, seed=self.config.seed, **settings))
        )

    def _search(self, run: Run) -> None:
        how, folder = self._how, self._folder(run)
        if not run.iterations:
            teacher, names = self._teacher(), self._tools_in_use
            edit = hosts.on_lead(
                lambda: wait_for(easytool.shortened(teacher, self._original, names))
            )
            return self._original.edited(edit).save(folder / MANUAL_FILE)
        data = "single_tool_scenarios" if run.each_tool_alone else "scenarios"
        if not self.workdir.data(data).exists():
            self._store(data, self._single_tool_scenarios())
        scenarios = dict(list(self._stored(data).items())[: run.scenarios])
        if len(scenarios) < (run.scenarios or 0):
            raise InputError(
                f"There are {len(scenarios)} scenarios. Drop {run.name} from synworld.compare."
            )

        def play(manual: Manual, path: epath.Path) -> list[Episode]:
            return play_for_data(
                dataclasses.replace(self.make_env, scenarios=scenarios),
                manual_agent(self._setup, manual),
                {data: list(scenarios)},
                max_steps=self.config.eval.max_steps,
                concurrency=self.config.eval.concurrency,
                path=path,
            )

        search = Search(
            iterations=run.iterations,
            width=1 if run.chain else how.width,
            exploration=how.exploration,
            memory=run.memory,
            seed=self.config.seed,
        )
        tree = search(self._original, play, self._editor(run), folder)
        manual = tree.manual(run.result(tree), self._original)
        self._publish(manual, folder)
        if run.name == "synworld":
            self._publish(manual, self.workdir.knowledge)

    def _editor(self, run: Run) -> Editor:
        if self._how.writer == "induced":
            return InducedEditor(run.descriptions, run.workflow)
        most = None if run.each_tool_alone else self._how.edited_tools
        return LlmEditor(self._teacher(), run.descriptions, run.workflow, most)

    def _publish(self, manual: Manual, folder: epath.Path) -> None:
        manual.save(folder / MANUAL_FILE)
        files.write_bytes(folder / "manual.diff", manual.diff(self._original).encode())

    def _evaluate_base(self) -> None:
        self._record("base", plain_agent(self._setup), {})

    def _evaluate(self, run: Run) -> None:
        if not run.iterations:
            agent = easytool.easytool_agent(self._setup, Manual.load(self._folder(run)))
            return self._record(run.name, agent, {"rollouts": 0})
        tree = Tree.load(self._folder(run))
        node = run.result(tree)
        manual = tree.manual(node, self._original)
        if manual == self._original:
            logger.warning(f"No edit helped, so {run.name} has the original descriptions.")
        details = {
            "editor": self._how.writer,
            "scenarios": tree.nodes[0].rollouts,
            "iterations": run.iterations,
            "rollouts": sum(each.rollouts for each in tree.nodes[: run.iterations + 1]),
            "node": node,
            "search_score": tree.score(node),
        }
        self._record(run.name, manual_agent(self._setup, manual), details)
        draw_searches(self.workdir, stored_trees(self.workdir), only=run.search)

    def _record(self, name: str, agent: Agent, details: dict[str, Any]) -> None:
        workdir, config, held_out = self.workdir, self.config, self._stored(_HELD_OUT)
        maker = dataclasses.replace(self.make_env, scenarios=held_out)
        tasks = self.test_tasks or {_HELD_OUT: list(held_out)}
        evaluation.record_run(workdir, name, agent, maker, tasks, config, details)
        reference = config.tools.reference or (name != "base" and workdir.episodes("base"))
        if self._env.judged and reference:
            judge = self._teacher()
            tool_use.record_win_rate(workdir, name, reference, judge, config.eval.concurrency)

    def _store(self, name: str, scenarios: Sequence[Scenario]) -> None:
        files.write_jsonl(self.workdir.data(name), map(dataclasses.asdict, scenarios))

    def _stored(self, name: str) -> dict[str, Scenario]:
        rows = files.read_jsonl(self.workdir.data(name))
        return {f"{name}/{number}": Scenario.from_json(row) for number, row in enumerate(rows)}

    def _folder(self, run: Run) -> epath.Path:
        return self.workdir.searches / run.search

    def _teacher(self) -> LanguageModel:
        return self.servers.teacher or self._setup.model

    @functools.cached_property
    def _setup(self) -> AgentSetup:
        model = self.servers.endpoint or self._models.engine(self.final_model)
        return AgentSetup(model=model, max_tokens=self.config.eval.max_tokens)

    @functools.cached_property
    def _groups(self) -> list[tuple[str, ...]]:
        groups = self._env.tool_groups([t for tasks in self.test_tasks.values() for t in tasks])
        return random.Random(self.config.seed).sample(groups, len(groups))

    @property
    def _tools_in_use(self) -> list[str]:
        return list(dict.fromkeys(name for group in self._groups for name in group))
