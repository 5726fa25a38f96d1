"""Labelled episodes as chats, with simulations where they are needed, at random, or nowhere."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import AsyncIterator, Callable, Sequence

from jaxplan import Agent, Environment, History, Message
from jaxplan.core import replies, simulations, turns
from jaxplan.core.help import WorldModelTurn
from jaxplan.core.protocols import Simulating
from jaxplan.core.records import Conversation, Pair
from jaxplan.methods.foresight.labels import LabelledEpisode, LabelledStep, wins
from jaxplan.methods.foresight.voice import Plan

# The plans to simulate at a step, in order, given the right one.
Placement = Callable[[LabelledStep, Plan, random.Random], Sequence[Plan]]

# An agent gives up after the most failures that it was taught with, so they repeat up to this.
CALLS = 8
_FAILING_RATE, _COMPARING_RATE = 0.4, 0.3


def nowhere(step: LabelledStep, right: Plan, rng: random.Random) -> Sequence[Plan]:
    return ()


def where_needed(step: LabelledStep, right: Plan, rng: random.Random) -> Sequence[Plan]:
    """Simulates at steps that the agent failed. Some failures come first, to teach going on."""
    if not step.failures:
        return ()
    shown = rng.randint(1, CALLS - 1) if rng.random() < _FAILING_RATE else 0
    return [*itertools.islice(itertools.cycle(step.failures), shown), right]


def at_random(rate: float) -> Placement:
    """Simulates at random steps, which teaches how to simulate and not when."""

    def place(step: LabelledStep, right: Plan, rng: random.Random) -> Sequence[Plan]:
        if rng.random() >= rate:
            return ()
        plans = list(where_needed(step, right, rng)) or [right]
        return rng.sample(plans, len(plans)) if rng.random() < _COMPARING_RATE else plans

    return place


async def chat_for(
    env: Environment, episode: LabelledEpisode, placement: Placement, seed: int
) -> Conversation:
    rng, messages = random.Random(f"chat {episode.task} {seed}"), []
    async for history, _, asked in _replayed(env, episode, placement, rng):
        messages = [*history, *asked]
    return Conversation((*messages, episode.steps[-1].turn))


async def collect_pairs(env: Environment, episode: LabelledEpisode, agent: Agent) -> list[Pair]:
    """Each labelled step that the agent opens with a failing plan, against its right opening."""
    pairs, rng = [], random.Random(f"pairs {episode.task}")
    async for history, step, _ in _replayed(env, episode, where_needed, rng):
        if step.probed and not step.turn.unscored:
            text = replies.parse_turn((await agent(history)).text).text
            if not wins(env, next(iter(simulations.queries(text)), simulations.plan_in(text))):
                query = simulations.query(simulations.plan_in(step.turn.content))
                chosen = Message("assistant", query) if step.failures else step.turn
                pairs.append(Pair(tuple(history), (chosen,), (Message("assistant", text),)))
    return pairs


async def _replayed(
    env: Environment, episode: LabelledEpisode, placement: Placement, rng: random.Random
) -> AsyncIterator[tuple[History, LabelledStep, list[Message]]]:
    """Each step with its history and its simulations, while `env` stands before it."""
    with contextlib.closing(env):
        seen = env.agent_view(env.reset(episode.task))
        history = turns.opening(env.instruction(), seen)
        for step in episode.steps:
            right = simulations.plan_in(step.turn.content)
            # A mistake that is played is one that was not simulated.
            plans = () if step.turn.unscored else placement(step, right, rng)
            asked = await _simulated(env, plans, right)
            yield history, step, asked
            outcome = env.step(env.parse_action(step.turn.content) or "")
            seen = env.agent_view(outcome.observation)
            history = [*history, *asked, step.turn, turns.observed(seen)]


async def _simulated(env: Environment, plans: Sequence[Plan], right: Plan) -> list[Message]:
    """The choice to simulate is learned until a plan has won, and a plan if it is right and first.

    The agent draws its later plans from the step's start too.
    """
    asked: list[WorldModelTurn] = []
    messages = []
    for number, plan in enumerate(plans):
        text = simulations.query(plan)
        if not (isinstance(env, Simulating) and (answer := await env.simulate(text, asked))):
            break
        asked.append(answer)
        start = 0 if right in plans[:number] else len(turns.SIMULATION)
        query, reply = simulations.exchanged([answer])
        unscored = () if plan == right and not number else ((start, len(text)),)
        messages += [dataclasses.replace(query, unscored=unscored), reply]
    return messages
