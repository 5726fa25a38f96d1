"""KnowSelf's training data: situation-marked turns for stage 1, and pairs for stage 2."""

import dataclasses
from collections.abc import Callable, Iterator

from jaxplan import Agent, Environment, Message
from jaxplan.core import replies, turns
from jaxplan.core.help import rule_in
from jaxplan.core.records import Pair, Situation
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from jaxplan.methods.knowself.selectors import Selector
from jaxplan.methods.knowself.writers import induced_rule
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec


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


def knowledgeable_turn(text: str, rule: str, scored: Scored) -> Message:
    start = len(turns.KNOWLEDGE + turns.KNOWLEDGE_OPEN)
    return Message(
        "assistant", text, () if scored.rule else ((start, len(turns.knowledge_opening(rule))),)
    )


async def mark_situations(
    episode: ProbedEpisode, selector: Selector, scored: Scored
) -> ProbedEpisode:
    """The episode with each expert turn rewritten for its situation."""
    messages = list(episode.messages)
    for history, label in episode.cases():
        if label.situation == "slow":
            messages[label.index] = slow_turn(label, scored)
        elif label.situation == "knowledgeable":
            rule = (await selector.select(history, label)).text
            text = f"{turns.knowledge_opening(rule)}\n{messages[label.index].content}"
            messages[label.index] = knowledgeable_turn(text, rule, scored)
    return dataclasses.replace(episode, messages=tuple(messages))


async def collect_pairs(
    episode: ProbedEpisode, agent: Agent, parse_action: Callable[[str], str | None], scored: Scored
) -> list[Pair]:
    """Each turn that the stage-1 agent gets wrong, against the marked turn that it should give."""
    pairs = []
    for history, label in episode.cases():
        turn = await agent(history)
        text = replies.parse_turn(turn.text).text  # The chosen turn has no thinking either.
        if not label.advice.accepts(parse_action(text)):
            rejected = Message("assistant", text)
            if (rule := rule_in(turn.help)) is not None:
                rejected = knowledgeable_turn(text, rule, scored)
            chosen = episode.messages[label.index]
            if label.situation == "slow" and text.startswith(label.attempt):
                # The same attempt is scored in the rejected turn. Scored here too, it cancels.
                chosen = dataclasses.replace(chosen, unscored=())
            pairs.append(Pair(tuple(history), (chosen,), (rejected,)))
    return pairs


def likely_texts(env: Environment, script: DemonstrationSpec) -> Iterator[str]:
    """Recoveries, rules and reflections like those to come, for a tokenizer made before them."""
    for step in Demonstration(env, script):
        wrong = env.parse_action(step.slip.turn if step.slip else step.history[-2].content)
        yield from (step.history[-1].content, step.turn.content)
        yield induced_rule(step.advice, wrong).text
        yield f"{step.expert.critique(wrong)} {step.advice.thought}"
