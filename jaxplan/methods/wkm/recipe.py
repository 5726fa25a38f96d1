"""WKM from start to end, with its ablations and a `base` agent that gets as many tokens.

1. Train an agent on the expert's episodes, and let it explore the same tasks.
2. Write task knowledge from each such pair of episodes, and state knowledge for each step.
3. Train two adapters on one base: the agent, and the model that writes that knowledge.
4. At test time, mix the agent's probability of each action with the votes of similar states.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxplan import ExploringRecipe, InputError, JaxplanError, Model, Stage, plain_agent
from jaxplan.core import turns
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, History
from jaxplan.core.rows import Row
from jaxplan.data.examples import Examples
from jaxplan.methods.wkm import chats, storage, writers
from jaxplan.methods.wkm.agent import AGENTS
from jaxplan.methods.wkm.config import WkmConfig
from jaxplan.model.vocabulary import with_own_rows
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.pipeline.config import TINY
from jaxplan.rollout.jobs import run_jobs

_ADAPTERS = ("wkm", storage.KNOWLEDGE_MODEL)


class WkmRecipe(ExploringRecipe):
    config: WkmConfig
    final_model = "wkm"

    def stages(self) -> list[Stage]:
        second, written = storage.KNOWLEDGE_MODEL, ["written", *_ADAPTERS]
        return [
            Stage("expert", self.demonstrate, makes=["data/expert.jsonl"]),
            Stage.training("warm", self._warm_start, reads=["warm."]),
            Stage("explore", self._explore, makes=["data/explored.jsonl"]),
            Stage(
                "knowledge",
                self._write_knowledge,
                reads=["wkm.writer", "wkm.retrieved"],
                makes=["knowledge", *(f"data/{name}.jsonl" for name in written)],
            ),
            Stage.training(second, self._train_knowledge_model, reads=[f"{second}."]),
            Stage.training("wkm", self._train_agent, after=["knowledge"]),
            *(
                Stage(
                    f"tune_{gamma}",
                    partial(self._try, gamma),
                    after=_ADAPTERS,
                    makes=[f"episodes/wkm_gamma_{gamma}.jsonl"],
                )
                for gamma in self._gammas
            ),
            Stage("choose", self._choose_gamma, reads=["wkm.gammas"], makes=["knowledge/wkm.json"]),
            Stage.training("base", self._train_base, after=_ADAPTERS),
            *(
                Stage.evaluation(run, partial(self._evaluate, run), after=["choose", _model(run)])
                for run in ("base", *AGENTS)
            ),
        ]

    def check(self) -> None:
        super().check()
        _ = self.playable
        if not self._gammas or 1 in self._gammas:
            raise InputError(
                "WKM needs a gamma below 1, in wkm.gammas or agent.gamma. At 1 the state knowledge "
                "has no say, and that is the run wkm_task."
            )

    @property
    def _tiny(self) -> bool:
        """A tiny model's warm start stands in for pretraining. Any other only explores."""
        return self.config.model.source == TINY

    @property
    def _gammas(self) -> list[float]:
        """The highest is first, so that of equally good ones the gentlest is chosen."""
        fixed = self.config.agent.model_dump()["gamma"]
        return sorted(set(self.config.wkm.gammas) if fixed is None else [fixed], reverse=True)

    def _warm_start(self) -> None:
        expert = self.demonstrated("expert").values()
        verbs = {turns.first_word(action) for chat in expert for action in turns.actions_in(chat)}
        self.warm_start("expert", self._likely_texts(), apart=verbs)

    def _likely_texts(self) -> Iterator[str]:
        """Knowledge like that to come, for a tokenizer that is made before it."""
        for expert in list(self._taught().values())[:TOKENIZER_EPISODES]:
            steps = writers.outline(turns.task_of(expert.messages), expert.actions)
            plan = writers.induced_plan(steps, steps[:1])
            yield chats.agent_chat(expert.messages, plan)[2].content
            yield chats.knowledge_chat(expert.messages, [])[0].content
            yield from (plan, *map(writers.induced_state, expert.cues[1:]))

    def _taught(self) -> dict[str, writers.Demonstrated]:
        """The expert's episodes that get knowledge."""
        rows = self.workdir.read_data("expert")[: self.config.wkm.tasks]
        expert = self.demonstrated("expert")
        return {row["task"]: writers.Demonstrated(expert[row["task"]], row["cues"]) for row in rows}

    def _explore(self) -> None:
        tasks = [self.playable[task] for task in self._taught()]
        self.explore("explored", self.agent(plain_agent, "warm"), tasks)

    def _write_knowledge(self) -> None:
        writer: writers.KnowledgeWriter = writers.InducedWriter()
        if self.config.wkm.writer == "llm":
            writer = writers.LlmWriter(self.teacher or self.engine(None))
        taught, explored = self._taught(), self.explored("explored")

        async def job(task: str) -> Row:
            own = explored[self.playable[task]]
            knowledge = await writers.write_knowledge(writer, taught[task], own)
            return {"task": task, "knowledge": knowledge}

        path = self.workdir.data("written")
        tasks = [task for task in taught if self.playable[task] in explored]
        rows = run_jobs(job, tasks, label="knowledge", limits=self.limits, path=path)
        self._store([(taught[row["task"]].messages, row["knowledge"]) for row in rows])

    def _store(self, written: list[tuple[History, list[str | None]]]) -> None:
        """An episode with no task knowledge trains neither model. Its states stay in the base."""
        states = [step for chat, own in written for step in writers.transitions(chat, own)]
        planned = [(chat, own, own[0]) for chat, own in written if own[0] is not None]
        wanted = sum(len(own) - 1 for _, own in written)
        logger.info(f"  {len(planned)} of {len(written)} plans, {len(states)} of {wanted} states")
        if not (planned and states):
            raise JaxplanError(
                "Too little usable knowledge was written. Use a stronger teacher, in a new workdir."
            )
        views = {
            "wkm": [chats.agent_chat(chat, plan) for chat, _, plan in planned],
            storage.KNOWLEDGE_MODEL: [chats.knowledge_chat(chat, own) for chat, own, _ in planned],
        }
        for name, own_view in views.items():
            self.workdir.write_data(name, (Conversation(tuple(c)).to_json() for c in own_view))
        retrieved = self.config.wkm.retrieved
        storage.save_states(self.workdir.knowledge, states)
        storage.save_settings(self.workdir.knowledge, retrieved=retrieved, gamma=None)

    def _adapter(self, data: str) -> tuple[Model, Examples]:
        """The paper's masks leave no observation scored."""
        model = self.to_train("warm" if self._tiny else None)
        return model, self.examples(model, data, observation_weight=0.0)

    def _train_agent(self) -> None:
        self.fit("wkm", *self._adapter("wkm"))
        self.release_models()  # Adapters share their base only if both are read from the workdir.

    def _train_knowledge_model(self) -> None:
        model, examples = self._adapter(storage.KNOWLEDGE_MODEL)
        if self._tiny:  # Its frozen head has learned never to write the words that are new here.
            new = _scored_tokens(examples) - _scored_tokens(self.examples(model, "expert"))
            model = with_own_rows(model, {token: [token] for token in sorted(new)})
        self.fit(storage.KNOWLEDGE_MODEL, model, examples, self.config.knowledge_model)

    def _try(self, gamma: float) -> None:
        self.tune(f"wkm_gamma_{gamma}", self.agent(AGENTS["wkm"], "wkm", gamma=gamma))

    def _choose_gamma(self) -> None:
        gamma = max(self._gammas, key=lambda gamma: self.tuned_reward(f"wkm_gamma_{gamma}"))
        logger.info(f"  gamma is {gamma}")
        retrieved = self.config.wkm.retrieved
        storage.save_settings(self.workdir.knowledge, retrieved=retrieved, gamma=gamma)

    def _train_base(self) -> None:
        self.match_tokens("base", *self._adapter("expert"), _ADAPTERS)
        self.release_models()

    def _evaluate(self, run: str) -> None:
        stage = _model(run)
        trained = [stage, *["warm"] * self._tiny, *[storage.KNOWLEDGE_MODEL] * (run != "base")]
        if run == "base":
            return self.evaluate(run, self.agent(plain_agent, stage), trained)
        gamma = 1.0 if run == "wkm_task" else storage.load_base(self.workdir.knowledge)[1]
        agent = self.agent(AGENTS[run], stage, gamma=gamma)
        self.evaluate(run, agent, trained, gamma=gamma, knowledge_writer=self.config.wkm.writer)


def _model(run: str) -> str:
    """`wkm_state` steers the agent that never learned to read task knowledge."""
    return "base" if run in ("base", "wkm_state") else "wkm"


def _scored_tokens(examples: Examples) -> set[int]:
    sequences = (sequence for example in examples for sequence in example.sides[0])
    return {int(token) for s in sequences for token in np.unique(s.tokens[s.weights > 0])}
