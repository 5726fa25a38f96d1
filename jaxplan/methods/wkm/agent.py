"""WKM at test time: a plan from the knowledge model, and a verb that both models vote on."""

import asyncio
import dataclasses
import functools
from collections.abc import Sequence

import scipy.special

from jaxplan import AgentSetup, Help, InputError, JaxplanError, LanguageModel, Sampling, Share
from jaxplan.agents.few_shot import FewShotOptions, examples_for, primed
from jaxplan.agents.plain import next_turn
from jaxplan.agents.setup import MakeAgent, knowledge_file
from jaxplan.core import hosts, replies, turns, usage
from jaxplan.core.continuation import action_lines
from jaxplan.core.records import Episode, History, Message, Turn
from jaxplan.core.replies import ParsedReply
from jaxplan.core.waiting import wait_for
from jaxplan.methods.wkm import chats, storage
from jaxplan.methods.wkm.state_base import StateBase

KNOWLEDGE_TOKENS = 128


class Steering:
    """Takes the verb with the highest gamma * p_agent + (1 - gamma) * p_know."""

    def __init__(
        self, model: LanguageModel, base: StateBase, gamma: float, sampling: Sampling
    ) -> None:
        if gamma < 0:
            raise InputError(f"Gamma must be from 0 to below 1, not {gamma}. Set agent.gamma.")
        if gamma >= 1:
            raise InputError(
                "With gamma at 1 the state knowledge has no say. Lower agent.gamma, or ask for "
                "that by name, with --method wkm_task."
            )
        self._model, self._base, self._gamma, self._sampling = model, base, gamma, sampling

    async def __call__(self, chat: History, turn: str, state: str) -> str:
        """The agent's `turn`, or its thought and an action that it finishes from another verb."""
        own = turns.verb(turns.last_action(turn))
        p_know = self._base.next_verbs(state, turns.last_action(chat[-2].content))
        usage.add(lookups=1, retrieved=bool(p_know))
        # A greedy agent wrote its likeliest verb. If that is the base's too, it wins at any gamma.
        if not p_know or max(p_know, key=p_know.__getitem__).lower() == own:
            return turn
        said = replies.parse_turn(turn)
        found = replies.labelled_action(said.text)
        thought = found.before if found else f"{said.text}\n"
        opening = ParsedReply(f"{thought}Action:".lstrip(), said.reasoning)
        verbs = self._base.verbs
        scores = await self._model.score([*chat, opening.message()], [f" {verb}" for verb in verbs])
        p_agent = dict(zip(verbs, scipy.special.softmax(scores), strict=True))
        gamma = self._gamma
        verb = max(verbs, key=lambda v: gamma * p_agent[v] + (1 - gamma) * p_know.get(v, 0))
        if verb.lower() == own:
            return turn
        usage.add(steered=1)
        forced = dataclasses.replace(opening, text=f"{opening.text} {verb}")
        said = await next_turn(self._model, chat, self._sampling, forced)
        action = action_lines(said.text.removeprefix(opening.text))  # A second would undo the vote.
        return str(dataclasses.replace(said, text=opening.text + action))


class WkmOptions(FewShotOptions):
    gamma: Share | None = None
    """The agent's own weight against the state knowledge's, in place of the one that was chosen."""
    knowledge_model: str | None = None
    """Any model that writes the knowledge, in place of the workdir's own."""


class WkmAgent:
    def __init__(self, setup: AgentSetup, *, reads_plan: bool = True, steered: bool = True) -> None:
        self._model, self._reads_plan = setup.model, reads_plan
        self._sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.STOP,))
        self._steer = _steering(setup, self._sampling) if steered else None
        self._knowledge_model, self._examples = _knowledge_model(setup), examples_for(setup, 0)

    async def __call__(self, history: History) -> Turn:
        plain, knowledge = chats.apart(history)
        plan = knowledge[0] if knowledge else await self._write(plain, [])
        shown = plan if self._reads_plan else ""
        chat = primed(chats.agent_chat(plain, shown), self._examples(turns.task_of(history)))
        if knowledge and self._steer:
            reply, state = await asyncio.gather(
                next_turn(self._model, chat, self._sampling), self._write(plain, knowledge)
            )
            turn = await self._steer(chat, str(reply), state)
            request = Help("knowledge", answer=state, used=bool(shown or state))
            return Turn(chats.with_knowledge(turn, state), [request])
        turn = str(await next_turn(self._model, chat, self._sampling))
        if knowledge:
            return Turn(turn, [Help("knowledge")] if shown else [])
        if self._reads_plan and not plan:
            usage.add(missing_plans=1)
        request = Help("knowledge", answer=plan, used=bool(shown))
        return Turn(chats.with_knowledge(turn, plan), [request])

    def audit(self, episodes: Sequence[Episode]) -> None:
        def total(name: str) -> int:
            return sum(episode.counts.get(name, 0) for episode in episodes)

        if 0 < total("missing_plans") >= sum(bool(episode.steps) for episode in episodes):
            problem = "Every plan was empty or cut off"
        elif total("lookups") and not total("retrieved"):
            problem = f"{total('lookups')} lookups in the state knowledge base found nothing"
        else:
            return
        raise JaxplanError(
            f"{problem}, so WKM was off and has no result. Give it the base and a trained "
            "knowledge model of this environment, in a new workdir."
        )

    async def _write(self, plain: History, knowledge: list[str]) -> str:
        asked = chats.knowledge_chat(plain, knowledge)
        reply = await self._knowledge_model.generate(asked, Sampling(max_tokens=KNOWLEDGE_TOKENS))
        return "" if reply.cut else turns.without_markers(replies.plain_answer(reply.text))


AGENTS: dict[str, MakeAgent] = {
    "wkm": WkmAgent,
    "wkm_task": functools.partial(WkmAgent, steered=False),
    "wkm_state": functools.partial(WkmAgent, reads_plan=False),
}


def _steering(setup: AgentSetup, sampling: Sampling) -> Steering:
    base, chosen = storage.load_base(knowledge_file(setup, storage.SETTINGS_FILE, "wkm").parent)
    if (gamma := setup.options_as(WkmOptions).gamma) is None and (gamma := chosen) is None:
        raise InputError("No gamma has been chosen for this knowledge. Set agent.gamma.")
    steering = Steering(setup.model, base, gamma, sampling)
    try:
        hosts.on_lead(
            lambda: wait_for(setup.model.score([Message("user", turns.READY)], [turns.READY]))
        )
    except InputError as error:
        raise InputError(f"{error} Without scores, use --method wkm_task.") from None
    return steering


def _knowledge_model(setup: AgentSetup) -> LanguageModel:
    if not (location := setup.options_as(WkmOptions).knowledge_model):
        workdir = knowledge_file(setup, storage.SETTINGS_FILE, "wkm").parent.parent
        if not (location := workdir / "checkpoints" / storage.KNOWLEDGE_MODEL).exists():
            raise InputError(
                f"There is no knowledge model at {location}. Set agent.knowledge_model."
            )
    if setup.open_model is None:
        raise InputError("WKM needs a setup with `open_model`, to open its knowledge model.")
    return setup.open_model(location)
