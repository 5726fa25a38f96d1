"""WKM from start to end, with its ablations and a `base` agent that gets as many tokens."""

import functools
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from jaxplan.core import files, turns
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, History, Message
from jaxplan.core.rows import Row
from jaxplan.data.examples import Examples
from jaxplan.methods.wkm import chats, storage, writers
from jaxplan.model.model import Model
from jaxplan.model.vocabulary import with_own_rows
from jaxplan.pipeline import models
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES, AgentRecipe
from jaxplan.pipeline.overrides import numbers_in
from jaxplan.pipeline.workdir import Stage
from jaxplan.rollout.jobs import run_jobs

_ADAPTERS = ("wkm", storage.KNOWLEDGE_MODEL)


class WkmRecipe(AgentRecipe):
    final_model = "wkm"

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir)
        self._how, self._gammas = config.wkm, _gammas(config)
        self._playable = self.teaching.playable(self.expert_tasks, self.make_env())
        self._tiny = config.model.source == models.TINY
        # A tiny model's warm start stands in for pretraining. Otherwise that is only the explorer.
        self._shared = "warm" if self._tiny else None
        if not config.lora.rank:
            raise InputError("WKM trains two adapters on one base. Set lora.rank.")
        if self._tiny and self._how.writer == "llm" and self.teacher is None:
            raise InputError("A tiny model can't write. Set teacher.url, or wkm.writer=induced.")

    def own_stages(self) -> list[Stage]:
        sweep = [(f"tune_{gamma}", functools.partial(self._try, gamma)) for gamma in self._gammas]
        runs = ("base", "wkm", "wkm_task", "wkm_state")
        return [
            ("expert", lambda: self.demonstrate("expert", self.expert_tasks)),
            ("warm", self._warm_start),
            ("explore", self._explore),
            ("knowledge", self._write_knowledge),
            (storage.KNOWLEDGE_MODEL, self._train_knowledge_model),
            ("wkm", self._train_agent),
            *sweep,
            ("choose", self._choose_gamma),
            ("base", self._train_base),
            *((f"eval_{run}", functools.partial(self._evaluate, run)) for run in runs),
            *self.scripted_stages(),
        ]

    def _warm_start(self) -> None:
        expert = self.demonstrated("expert").values()
        verbs = {turns.first_word(action) for chat in expert for action in turns.actions_in(chat)}
        model = self.new_model("expert", self._likely_texts(), apart=verbs)
        self.fit("warm", model, self.examples(model, "expert"), self.config.warm)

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
        rows = files.read_jsonl(self.workdir.data("expert"))[: self._how.tasks]
        return {
            row["task"]: writers.Demonstrated(
                [*map(Message.from_json, row["messages"])], row["cues"]
            )
            for row in rows
        }

    def _explore(self) -> None:
        self.explore("explored", "plain", "warm", (self._playable[t] for t in self._taught()))

    def _write_knowledge(self) -> None:
        writer: writers.KnowledgeWriter = writers.InducedWriter()
        if self._how.writer == "llm":
            writer = writers.LlmWriter(self.teacher or self.models.engine(None))
        taught, explored = self._taught(), self.explored("explored")

        async def job(task: str) -> Row:
            own = explored[self._playable[task]]
            knowledge = await writers.write_knowledge(writer, taught[task], own)
            return {"task": task, "knowledge": knowledge}

        path, at_once = self.workdir.data("written"), self.config.eval.concurrency
        tasks = [task for task in taught if self._playable[task] in explored]
        rows = run_jobs(job, tasks, label="knowledge", concurrency=at_once, path=path)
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
            rows = (Conversation(tuple(chat)).to_json() for chat in own_view)
            files.write_jsonl(self.workdir.data(name), rows)
        storage.save_states(self.workdir.knowledge, states)
        storage.save_settings(self.workdir.knowledge, retrieved=self._how.retrieved, gamma=None)

    def _adapter(self, data: str) -> tuple[Model, Examples]:
        """The paper's masks leave no observation scored."""
        model = self.models.to_train(self._shared)
        return model, self.examples(model, data, observation_weight=0.0)

    def _train_agent(self) -> None:
        self.fit("wkm", *self._adapter("wkm"), {})
        self.models.let_go()  # Adapters share their base only if both are read from the workdir.

    def _train_knowledge_model(self) -> None:
        model, examples = self._adapter(storage.KNOWLEDGE_MODEL)
        if self._tiny:  # Its frozen head has learned never to write the words that are new here.
            new = _scored_tokens(examples) - _scored_tokens(self.examples(model, "expert"))
            model = with_own_rows(model, {token: [token] for token in sorted(new)})
        self.fit(storage.KNOWLEDGE_MODEL, model, examples, self.config.knowledge_model)

    def _try(self, gamma: float) -> None:
        self.tune(f"wkm_gamma_{gamma}", self.agent("wkm", "wkm", gamma=gamma))

    def _choose_gamma(self) -> None:
        gamma = max(self._gammas, key=lambda gamma: self.tuned_reward(f"wkm_gamma_{gamma}"))
        logger.info(f"  gamma is {gamma}")
        storage.save_settings(self.workdir.knowledge, retrieved=self._how.retrieved, gamma=gamma)

    def _train_base(self) -> None:
        self.match_tokens("base", *self._adapter("expert"), _ADAPTERS)
        self.models.let_go()

    def _evaluate(self, run: str) -> None:
        """`wkm_state` steers the agent that never learned to read task knowledge."""
        stage = "base" if run in ("base", "wkm_state") else "wkm"
        trained = [stage, *["warm"] * self._tiny, *[storage.KNOWLEDGE_MODEL] * (run != "base")]
        if run == "base":
            return self.evaluate(run, self.agent("plain", stage), trained)
        gamma = 1.0 if run == "wkm_task" else storage.load_base(self.workdir.knowledge)[1]
        agent = self.agent(run, stage, gamma=gamma)
        self.evaluate(run, agent, trained, gamma=gamma, knowledge_writer=self._how.writer)


def _gammas(config: ConfigDict) -> list[float]:
    """The highest first, so that of equally good ones the gentlest is chosen."""
    fixed = config.agent.gamma
    gammas = numbers_in(config, "wkm.gammas", most=1) if fixed is None else [fixed]
    if not gammas or 1 in gammas:
        raise InputError(
            f"wkm.gammas must be numbers from 0 to below 1, not {gammas}. At 1 the state "
            "knowledge has no say, and that is the run wkm_task."
        )
    return sorted(gammas, reverse=True)


def _scored_tokens(examples: Examples) -> set[int]:
    sequences = (sequence for example in examples for sequence in example.sides[0])
    return {int(token) for s in sequences for token in np.unique(s.tokens[s.weights > 0])}
