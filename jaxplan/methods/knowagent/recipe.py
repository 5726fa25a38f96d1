"""KnowAgent from start to end.

1. Put the action knowledge in the prompt: the actions, and which of them may follow which.
2. Play training tasks, and keep the won episodes whose paths obey that knowledge.
3. Merge them with those of earlier rounds, keeping the shortest for each task.
4. Train on those by SFT, and go back to step 2 until the reward stops growing.
"""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from jaxplan import Environment, Episode, History, InputError, Model, Stage
from jaxplan.agents.few_shot import worked_examples
from jaxplan.core import files, hosts, turns
from jaxplan.core.action_knowledge import (
    ActionKnowledge,
    graph_for,
    load_action_knowledge,
    save_action_knowledge,
)
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation
from jaxplan.core.waiting import wait_for
from jaxplan.data.layouts.episodes import chat_of
from jaxplan.methods.knowagent import agent, distil, prompt
from jaxplan.methods.knowagent.config import KnowAgentConfig
from jaxplan.methods.react.agent import EXAMPLES
from jaxplan.methods.rounds import RoundsRecipe
from jaxplan.rollout.metrics import judged

_SOURCES = ("written", "distilled", "induced", "none")


class KnowAgentRecipe(RoundsRecipe):
    config: KnowAgentConfig
    final_model, make_agent = "knowagent", staticmethod(agent.knowagent_agent)
    if_no_data = "The agent won no task by the rules. Start from a stronger model or warm start."

    def stages(self) -> list[Stage]:
        is_taught = self.start or self.config.knowagent.knowledge in ("distilled", "induced")
        is_taught = is_taught or self.is_rehearsal
        warm = ["data/warm.jsonl"]
        return [
            Stage("expert", self.demonstrate, makes=["data/expert.jsonl"], when=is_taught),
            Stage("knowledge", lambda: hosts.on_lead(self._write_knowledge), makes=["knowledge"]),
            Stage.training("warm", self._warm_start, reads=["warm."], makes=warm, when=self.start),
            *self.round_stages(),
        ]

    def check(self) -> None:
        super().check()
        source = self.config.knowagent.knowledge
        if source == "written":
            agent.written_knowledge(self._env)
        if source not in _SOURCES:
            if not files.absolute(source).exists():
                raise InputError(
                    f"knowagent.knowledge must be {', '.join(_SOURCES)} or a file, not {source!r}."
                )
            self._require_every_type(load_action_knowledge(files.absolute(source)))

    def fingerprints(self) -> dict[str, str]:
        source = self.config.knowagent.knowledge
        own = {} if source in _SOURCES else {"knowledge": files.sha256(files.absolute(source))}
        return super().fingerprints() | own

    @property
    def rounds(self) -> int:
        return self.config.knowagent.rounds

    @property
    def start(self) -> str | None:
        return "warm" if self.config.knowagent.warm_start else None

    def tasks_to_explore(self) -> list[str]:
        return self.training_tasks(self._env, self.config.knowagent.tasks)

    def collect(self, number: int) -> list[dict[str, Any]]:
        knowledge, pool = self._knowledge(), dict[str, Episode]()
        for earlier in range(1, number + 1):
            episodes = self.explored(f"explored_{earlier}").values()
            kept, dropped = filtered(episodes, knowledge, self._env)
            pool = merged(pool, kept)
        reasons = "".join(f", {count} {reason}" for reason, count in dropped.most_common())
        logger.info(f"  {len(kept)} kept{reasons}; {len(pool)} after the merge")
        if self.is_rehearsal and not pool:  # Its few steps win nothing.
            return self._experts_rows()
        return self._rows({task: chat_of(episode).messages for task, episode in pool.items()})

    def learn(self, number: int, model: Model, data: str) -> None:
        self.fit(self.run_name(number), model, self.examples(model, data))

    def has_converged(self, number: int) -> bool:
        before, after = (self.tuned_reward(self.run_name(n)) for n in (number - 1, number))
        return after - before < self.config.knowagent.min_gain

    def _write_knowledge(self) -> None:
        source, folder = self.config.knowagent.knowledge, self.workdir.knowledge
        if source != "none":
            self._require_every_type(knowledge := self._new_knowledge(source))
            save_action_knowledge(folder / agent.KNOWLEDGE_FILE, knowledge)
        given = self.config.agent.model_dump()["examples"]
        count = EXAMPLES if given is None else given
        files.write_json(folder / agent.SETTINGS_FILE, {"knowledge": source, "examples": count})

    def _require_every_type(self, knowledge: ActionKnowledge) -> None:
        for task_type in self._env.action_knowledge():
            graph_for(knowledge, task_type)

    def _new_knowledge(self, source: str) -> ActionKnowledge:
        if source == "written":
            return agent.written_knowledge(self._env)
        if source not in _SOURCES:
            return load_action_knowledge(files.absolute(source))
        by_type = collections.defaultdict(list)
        for chat in self.demonstrated("expert").values():
            by_type[self._env.shown_type(turns.task_of(chat))].append(chat)
        if source == "distilled" and (teacher := self.teacher):
            typical = {t: sorted(own, key=len)[len(own) // 2] for t, own in by_type.items()}
            return {t: wait_for(distil.distil(teacher, chat)) for t, chat in typical.items()}
        return {t: distil.induce([turns.actions_in(c) for c in own]) for t, own in by_type.items()}

    def _knowledge(self) -> ActionKnowledge:
        return agent.stored_knowledge(self.workdir.knowledge)[0]

    def _warm_start(self) -> None:
        self.workdir.write_data("warm", self._experts_rows())
        self.warm_start("warm")

    def _experts_rows(self) -> list[dict[str, Any]]:
        chats, knowledge = self.demonstrated("expert"), self._knowledge()
        for task, chat in chats.items() if knowledge else ():
            graph = graph_for(knowledge, self._env.shown_type(turns.task_of(chat)))
            chats[task] = prompt.with_paths(graph, chat)
        return self._rows(chats)

    @functools.cached_property
    def _env(self) -> Environment:
        return self.make_env()

    def _rows(self, chats: dict[str, History]) -> list[dict[str, Any]]:
        """Puts each chat after the prompt that the agent plays with, but learns no example."""
        knowledge, count = agent.stored_knowledge(self.workdir.knowledge)
        examples = worked_examples(self.make_env, count, self.limits)
        prompter, rows = agent.prompter(knowledge, self._env.shown_type, examples), []
        for task, chat in chats.items():
            primed, own = prompter(chat), len(turns.after_instruction(chat))
            start = turns.task_start(primed)
            shown = [m.unlearned() for m in primed[start:-own]]
            messages = (*primed[:start], *shown, *primed[-own:])
            rows.append(Conversation(messages).to_json() | {"task": task})
        return rows


def filtered(
    episodes: Iterable[Episode], knowledge: ActionKnowledge, env: Environment
) -> tuple[list[Episode], collections.Counter[str]]:
    """The wins with no invalid or misordered action, and a count of each reason to drop one."""
    kept, dropped = [], collections.Counter[str]()
    for episode in episodes:
        verdicts = judged(episode, knowledge, env) if knowledge else []
        if not episode.success:
            dropped["lost"] += 1
        elif episode.counts.get("cut_replies"):
            dropped["cut off"] += 1
        elif "unknown" in verdicts or (knowledge and not all(s.valid for s in episode.steps)):
            dropped["invalid"] += 1
        elif "misordered" in verdicts:
            dropped["misordered"] += 1
        else:
            kept.append(episode)
    return kept, dropped


def merged(earlier: Mapping[str, Episode], new: Iterable[Episode]) -> dict[str, Episode]:
    """Adds trajectories to the pool. Of two on a task the shorter stays, or else the newer."""
    pool = dict(earlier)
    for episode in new:
        if episode.task not in pool or len(episode.steps) <= len(pool[episode.task].steps):
            pool[episode.task] = episode
    return pool
