"""KnowSelf's training data: situation-marked turns for stage 1, and pairs for stage 2."""

import dataclasses
from collections.abc import Callable, Iterator

from jaxplan import Agent, Environment, Episode, Message, Turn
from jaxplan.core import replies, turns
from jaxplan.core.help import rule_in
from jaxplan.core.records import Pair, Situation
from jaxplan.methods.knowself.agent import KnowSelfAgent
from jaxplan.methods.knowself.probe import Label, Match, ProbedEpisode, exactly, is_right
from jaxplan.methods.knowself.selectors import Selector
from jaxplan.methods.knowself.writers import induced_rule
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec
from jaxplan.rollout.pairs import trajectory_pairs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scored:
    """Whether the loss covers a slow turn's wrong attempt, and the text of a rule."""

    attempt: bool = True
    rule: bool = True


# For each `knowself.help`, the situations that are taught as another.
HELP: dict[str, dict[Situation, Situation]] = {
    "both": {},
    "knowledge": {"slow": "knowledgeable"},
    "reflection": {"knowledgeable": "fast"},
    "none": {"slow": "fast", "knowledgeable": "fast"},
    "always": {"fast": "knowledgeable", "slow": "knowledgeable"},
}


def with_help(episode: ProbedEpisode, kind: str) -> ProbedEpisode:
    """Relabels an episode for an ablation. Without reflection, a staged mistake is fast."""

    def taught(label: Label) -> Label:
        own = "fast" if label.staged and "slow" in HELP[kind] else label.situation
        return dataclasses.replace(label, situation=HELP[kind].get(own, own))

    return dataclasses.replace(episode, labels=tuple(map(taught, episode.labels)))


def slow_turn(label: Label, scored: Scored) -> Message:
    text = f"{label.attempt}\n{turns.reflection(label.reflection)}\nAction: {label.advice.action}"
    learned = scored.attempt and not label.staged
    return Message("assistant", text, () if learned else ((0, len(label.attempt)),))


def knowledgeable_turn(turn: str, rule: str, query: str, scored: Scored) -> Message:
    """A plain turn, after a lookup."""
    return with_unscored_rule(f"{turns.knowledge_opening(rule, query)}\n{turn}", scored)


def with_unscored_rule(text: str, scored: Scored) -> Message:
    ends = (text.index(mark) + len(mark) for mark in (turns.KNOWLEDGE_OPEN, turns.KNOWLEDGE_CLOSE))
    return Message("assistant", text, () if scored.rule else ((next(ends), next(ends)),))


async def mark_situations(
    episode: ProbedEpisode, selector: Selector, scored: Scored
) -> ProbedEpisode:
    """The episode with each expert turn rewritten for its situation."""
    messages = list(episode.messages)
    for history, label in episode.cases():
        if label.situation == "slow":
            messages[label.index] = slow_turn(label, scored)
        elif label.situation == "knowledgeable":
            query, turn = label.advice.query or "", messages[label.index].content
            rule = (await selector.select(history, label, query)).text
            messages[label.index] = knowledgeable_turn(turn, rule, query, scored)
    return dataclasses.replace(episode, messages=tuple(messages))


async def collect_pairs(
    episode: ProbedEpisode,
    agent: Agent,
    parse_action: Callable[[str], str | None],
    scored: Scored,
    match: Match = exactly,
) -> list[Pair]:
    """Pairs each turn that the stage-1 agent gets wrong with the marked turn it should give."""
    pairs = []
    for history, label in episode.cases():
        turn = await agent(history)
        if not is_right(match, history, label.advice, parse_action(_said(turn))):
            rejected = _rejected(turn, scored)
            chosen = episode.messages[label.index]
            if label.situation == "slow" and rejected.content.startswith(label.attempt):
                # The same attempt is scored in the rejected turn. Scored here too, it cancels.
                chosen = dataclasses.replace(chosen, unscored=())
            pairs.append(Pair(tuple(history), (chosen,), (rejected,)))
    return pairs


async def collect_asking_pairs(
    episode: ProbedEpisode,
    agent: KnowSelfAgent,
    parse_action: Callable[[str], str | None],
    scored: Scored,
) -> list[Pair]:
    """Pairs that say "you should have asked", "you didn't need to" or "that action is wrong".

    A missed fact costs far more than a lookup, so every step that needs help makes a pair, and any
    other only if the agent errs there. The whole marked episode is the chosen side, which keeps the
    model from drifting on the steps that it gets right.
    """
    pairs, start = [], min((label.index for label in episode.labels), default=0)
    for history, label in episode.cases():
        is_needed = label.situation == "knowledgeable"
        turn = await (agent.alone(history) if is_needed else agent(history))
        if is_needed or rule_in(turn.help) is not None:
            rejected = only_its_opening(_said(turn))
        elif label.advice.accepts(parse_action(_said(turn))):
            continue
        else:
            rejected = _rejected(turn, scored)
        whole = episode.messages
        pairs.append(Pair(whole[:start], whole[start:], (*history[start:], rejected)))
    return pairs


def episode_pairs(marked: ProbedEpisode, own: Episode, scored: Scored) -> list[Pair]:
    """Pairs an episode that the agent lost with the marked one, as the released code does."""
    if own.ending == "context_limit":  # Its last turn may have left no room for the end of a turn.
        own = dataclasses.replace(own, steps=own.steps[:-1])
    pairs = trajectory_pairs({own.task: marked.messages}, [own])
    said = (_rejected(Turn(step.text, step.help), scored) for step in own.steps)
    return [
        dataclasses.replace(
            pair, rejected=tuple(next(said) if m.role == "assistant" else m for m in pair.rejected)
        )
        for pair in pairs
    ]


def _said(turn: Turn) -> str:
    return replies.parse_turn(turn.text).text  # The chosen turn has no thinking either.


def _rejected(turn: Turn, scored: Scored) -> Message:
    asked = rule_in(turn.help) is not None
    return with_unscored_rule(_said(turn), scored) if asked else Message("assistant", _said(turn))


def only_its_opening(text: str) -> Message:
    """Its choice is what is wrong. To push the rest down too would unlearn how to read and act."""
    opening = turns.KNOWLEDGE if text.startswith(turns.KNOWLEDGE) else text.partition(" ")[0]
    return Message("assistant", text, ((len(opening), len(text)),) if opening != text else ())


def likely_texts(env: Environment, script: DemonstrationSpec) -> Iterator[str]:
    """Recoveries, rules and reflections like those to come, for a tokenizer made before them."""
    for step in Demonstration(env, script):
        wrong = env.parse_action(step.slip.turn if step.slip else step.history[-2].content)
        yield from (step.history[-1].content, step.turn.content)
        yield induced_rule(step.advice, wrong).text
        yield f"{step.expert.critique(wrong)} {step.advice.thought}"
