"""SynWorld from start to end.

1. Make up scenarios for groups of tools, and drop those that are too like an earlier one.
2. Search for a better manual on them, by the tree search in `search.py`.
3. Test the best manual on other tasks, against the tools' original descriptions.
"""

import dataclasses
import functools
import math
import random
from collections.abc import Sequence
from typing import Any

from etils import epath

from jaxplan import Agent, AgentSetup, Episode, LanguageModel, Recipe, Stage, plain_agent
from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.tools import Scenario
from jaxplan.core.waiting import wait_for
from jaxplan.data.readers import read_examples
from jaxplan.envs import environment_maker
from jaxplan.envs.tools.env import Equipped
from jaxplan.knowledge.manual import MANUAL_FILE, Manual
from jaxplan.methods.synworld import easytool
from jaxplan.methods.synworld.agent import manual_agent
from jaxplan.methods.synworld.config import SynWorldConfig
from jaxplan.methods.synworld.induced_editor import InducedEditor
from jaxplan.methods.synworld.llm_editor import LlmEditor
from jaxplan.methods.synworld.runs import Run, planned_runs
from jaxplan.methods.synworld.scenarios import PER_SUBSET, llm_writer, synthesise
from jaxplan.methods.synworld.search import Editor, Search
from jaxplan.methods.synworld.search_plots import draw_searches, searches, stored_trees
from jaxplan.methods.synworld.tree import Tree
from jaxplan.pipeline import tool_use
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.pipeline.config import TINY
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_for_data

_HELD_OUT = "held_out"


class SynWorldRecipe(Recipe):
    config: SynWorldConfig

    def stages(self) -> list[Stage]:
        scenarios = [f"data/{name}.jsonl" for name in ("scenarios", _HELD_OUT)]
        stages = [
            Stage("practice", self._practise, makes=["data/practice.jsonl"], when=self._tiny),
            Stage.training("reader", self._train_reader, when=self._tiny),
            Stage("scenarios", self._synthesise, makes=scenarios),
            Stage.evaluation("base", self._evaluate_base, makes=["data/wins_base.jsonl"]),
        ]
        for run in planned_runs(self.config.synworld):
            found = [f"searches/{run.name}", *["knowledge"] * (run.name == "synworld")]
            found += ["data/single_tool_scenarios.jsonl"] * run.each_tool_alone
            search, test = (functools.partial(work, run) for work in (self._search, self._evaluate))
            pictures = [f"searches/{run.search}/*.png", "searches/*.png"]
            shown, is_own = [f"data/wins_{run.name}.jsonl", *pictures], run.search == run.name
            stages += [
                Stage(run.name, search, after=["scenarios"], makes=found, when=is_own),
                Stage.evaluation(run.name, test, after=["eval_base", run.search], makes=shown),
            ]
        return stages

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"tools": tool_use.tools_hash(self.make_env)}

    @functools.cached_property
    def make_env(self) -> Equipped:
        bare = environment_maker(name := self.config.env, self.data_dir)
        if not (maker := tool_use.equipped(bare, self.config.tools)):
            raise InputError(f"{name} has no tools. Set env to office, tools or toolbench.")
        maker.toolbox.open_model = self._teacher
        self.cleanup.push(maker.toolbox.stack)
        return maker

    @property
    def splits(self) -> Sequence[str]:
        return super().splits if self._env.has_tasks() else ()

    @property
    def final_model(self) -> str | None:  # type: ignore[override]
        return "reader" if self._tiny else None

    @property
    def _tiny(self) -> bool:
        return self.config.model.source == TINY

    def check(self) -> None:
        config, own = self.config, self.config.synworld
        runs = planned_runs(own)
        self._env = env = self.make_env()
        self.require_one_agent()
        if self._tiny and not env.practice_tasks(own.practice):
            raise InputError("A tiny model needs the office's practice tasks. Use synworld_tiny.")
        asks_an_llm = own.writer == "llm" or not all(run.iterations for run in runs)
        if self._tiny and asks_an_llm and not self.teacher:
            raise InputError(
                "A tiny model can't be the `llm` writer or EasyTool's. Set teacher.url."
            )
        if own.writer == "induced" and not env.has_templates:
            raise InputError(f"{env.name} has no templates for scenarios. Set synworld.writer=llm.")
        self._original = Manual(env.catalogue())
        if config.tools.reference and not env.has_tasks():
            raise InputError("tools.reference needs tasks that both runs play. Set tools.tasks.")
        tool_use.check_reference(self.make_env, config.tools.reference, self.test_tasks)

    def _practise(self) -> None:
        tasks = self._env.practice_tasks(self.config.synworld.practice)
        chats = demonstrate(self.make_env, list(map(DemonstrationSpec, tasks)), self.limits)
        self.workdir.write_data("practice", (chat.to_json() for chat in chats.values()))

    def _train_reader(self) -> None:
        """A tiny model learns to follow tools' descriptions, on tasks in which those vary."""
        chats = read_examples(self.workdir.data("practice"))
        texts = (m.content for chat in chats[:TOKENIZER_EPISODES] for m in chat.messages)
        model = self.new_model("reader", texts, apart=self._env.catalogue().keys())
        self.fit("reader", model, self.trainer.examples(model, chats))

    def _synthesise(self) -> None:
        own = self.config.synworld
        count = own.scenarios + (0 if self.test_tasks else own.held_out)
        made = self._made_up(self._groups, count, own.threshold)
        held_out = 0 if self.test_tasks else round(len(made) * own.held_out / count) or 1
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

        own, llm = self.config.synworld, self.config.synworld.writer == "llm"
        catalogue, material = self._original.tools, self._env.material
        write = llm_writer(self._teacher(), catalogue, material) if llm else templated
        settings: dict[str, Any] = {"count": count, "threshold": threshold}
        settings |= {"similarity": own.similarity, "seed": self.config.seed}
        return hosts.on_lead(lambda: wait_for(synthesise(groups, write, **settings)))

    def _search(self, run: Run) -> None:
        own, folder = self.config.synworld, self._folder(run)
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
                limits=self.limits,
                path=path,
            )

        search = Search(
            iterations=run.iterations,
            width=1 if run.chain else own.width,
            exploration=own.exploration,
            memory=run.memory,
            seed=self.config.seed,
        )
        tree = search(self._original, play, self._editor(run), folder)
        manual = tree.manual(run.result(tree), self._original)
        self._publish(manual, folder)
        if run.name == "synworld":
            self._publish(manual, self.workdir.knowledge)

    def _editor(self, run: Run) -> Editor:
        if self.config.synworld.writer == "induced":
            return InducedEditor(run.descriptions, run.workflow)
        most = None if run.each_tool_alone else self.config.synworld.edited_tools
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
            "editor": self.config.synworld.writer,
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
        self.evaluate(name, agent, make_env=maker, tasks=tasks, **details)
        reference = config.tools.reference or (name != "base" and workdir.episodes("base"))
        if self._env.judged and reference:
            tool_use.record_win_rate(workdir, name, reference, self._teacher(), self.limits)

    def _store(self, name: str, scenarios: Sequence[Scenario]) -> None:
        self.workdir.write_data(name, map(dataclasses.asdict, scenarios))

    def _stored(self, name: str) -> dict[str, Scenario]:
        rows = self.workdir.read_data(name)
        return {f"{name}/{number}": Scenario.from_json(row) for number, row in enumerate(rows)}

    def _folder(self, run: Run) -> epath.Path:
        return searches(self.workdir) / run.search

    def _teacher(self) -> LanguageModel:
        return self.teacher or self._setup.model

    @functools.cached_property
    def _setup(self) -> AgentSetup:
        model = self.servers.endpoint or self.engine(self.final_model)
        return AgentSetup(model=model, max_tokens=self.config.eval.max_tokens)

    @functools.cached_property
    def _groups(self) -> list[tuple[str, ...]]:
        groups = self._env.tool_groups([t for tasks in self.test_tasks.values() for t in tasks])
        return random.Random(self.config.seed).sample(groups, len(groups))

    @property
    def _tools_in_use(self) -> list[str]:
        return list(dict.fromkeys(name for group in self._groups for name in group))
