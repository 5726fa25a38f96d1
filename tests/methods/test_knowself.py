import asyncio
import dataclasses
import math

import pytest

from jaxplan.core.help import Help
from jaxplan.core.protocols import Completion
from jaxplan.core.records import Message, Slip, Turn
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.alfworld.expert import AlfWorldExpert
from jaxplan.methods.knowself.agent import KnowSelfAgent
from jaxplan.methods.knowself.awareness import self_assessment
from jaxplan.methods.knowself.probe import RETHINKERS, Probe, ProbedEpisode
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.training_data import Scored, collect_pairs, mark_situations, with_help
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec
from tests.helpers import Scripted, chat

SCRIPT = DemonstrationSpec("train/household-1")
WRONG = "Thought: hm\nAction: go to castle 1"


class OneRule:
    def __init__(self):
        self.labels = []

    async def select(self, history, label=None, query=""):
        self.labels.append(label)
        return Rule("When lost, look.")


@pytest.fixture(scope="module")
def expert_steps():
    return list(Demonstration(Households(), SCRIPT))


def probed(model, rethink="resample", **options):
    return asyncio.run(Probe(rethink=RETHINKERS[rethink], **options)(model, Households(), SCRIPT))


@pytest.fixture(scope="module")
def episode(expert_steps):
    """Right at once, right on second thought, wrong twice, and then always right."""
    right = [step.turn.content for step in expert_steps]
    return probed(Scripted(right[0], WRONG, right[1], WRONG, "no action", *right[3:]))


def test_steps_are_labelled_by_what_the_agent_needed(episode, expert_steps):
    assert [label.situation for label in episode.labels[:4]] == [
        "fast",
        "slow",
        "knowledgeable",
        "fast",
    ]
    assert [case.history for case in episode.cases()] == [step.history for step in expert_steps]
    assert ProbedEpisode.from_json(episode.to_json()) == episode


@pytest.mark.parametrize(("exact_match", "situation"), [(False, "fast"), (True, "knowledgeable")])
def test_an_equally_good_action_is_wrong_only_by_exact_match(expert_steps, exact_match, situation):
    step = next(step for step in expert_steps if step.advice.alternatives)
    model = Scripted(lambda *_: f"Action: {step.advice.alternatives[0]}")
    assert (
        probed(model, exact_match=exact_match).labels[expert_steps.index(step)].situation
        == situation
    )


@pytest.mark.parametrize(("cut", "situation"), [(False, "slow"), (True, "knowledgeable")])
def test_a_prompted_agent_writes_its_own_reflection(expert_steps, cut, situation):
    second = f"Reflection: No </reflection>castle.\nAction: {expert_steps[0].advice.action}"
    model = Scripted(lambda m, _: Completion(second, cut) if m[-2].content == WRONG else WRONG)
    label = probed(model, "llm").labels[0]
    assert (label.situation, label.reflection) == (situation, "" if cut else "No castle.")
    assert expert_steps[0].advice.action not in model.prompts[1][-1].content


def test_any_of_several_second_tries_makes_a_step_slow(expert_steps):
    right = [step.turn.content for step in expert_steps]
    episode = probed(Scripted(WRONG, WRONG, WRONG, *right), second_tries=3)
    assert episode.labels[0].situation == "slow"


def test_a_followed_mistake_is_played_unscored_and_the_recovery_is_labelled():
    episode = probed(Scripted(WRONG, lambda *_: "no action"), follow_rate=1.0)
    mistake, answer, recovery = episode.messages[3:6]
    assert (mistake.content, mistake.unscored) == (WRONG, ((0, len(WRONG)),))
    assert answer.content == "Observation: Nothing happens."
    assert recovery.content.startswith("Thought: That did nothing.")
    assert episode.labels[0].index == 5


@pytest.fixture
def first_slip(monkeypatch):
    def stage(slip):
        slips = iter([slip])
        monkeypatch.setattr(AlfWorldExpert, "slip", lambda *_: next(slips, None))

    return stage


def test_a_slip_that_cannot_be_corrected_is_always_played(first_slip):
    first_slip(Slip(WRONG, correctable=False))
    episode = probed(Scripted(lambda *_: "no action"), follow_rate=0.0)
    assert (episode.messages[3].content, episode.labels[0].index) == (WRONG, 5)


def test_a_slip_that_the_agent_corrects_is_a_slow_step_and_never_learned(first_slip, expert_steps):
    first_slip(Slip(WRONG))
    episode = probed(Scripted(*(step.turn.content for step in expert_steps)))
    marked = asyncio.run(mark_situations(episode, OneRule(), Scored(attempt=True)))

    async def agent(history):
        return Turn("Action: dance")

    pair = asyncio.run(collect_pairs(marked, agent, Households().parse_action, Scored()))[0]
    for turn in (marked.messages[3], pair.chosen[0]):
        assert turn.content.startswith(f"{WRONG}\n[Reflection]")
        assert turn.unscored == ((0, len(WRONG)),)


def test_with_no_second_try_a_slip_leaves_the_label_to_the_agent(first_slip, expert_steps):
    first_slip(Slip(WRONG))
    episode = probed(Scripted(*(step.turn.content for step in expert_steps)), second_tries=0)
    assert [label.situation for label in episode.labels] == ["fast"] * len(expert_steps)


def test_training_turns_have_the_papers_form(episode, expert_steps):
    selector = OneRule()
    marked = asyncio.run(mark_situations(episode, selector, Scored()))
    fast, slow, knowledgeable = marked.messages[3:8:2]
    advice = expert_steps[1].advice
    assert fast == expert_steps[0].turn
    assert slow.content == (
        f"{WRONG}\n[Reflection]<reflection>This room has no castle 1. {advice.thought}</reflection>"
        f"\nAction: {advice.action}"
    )
    assert knowledgeable.content == (
        f"[Knowledge]<knowledge>When lost, look.</knowledge>\n{expert_steps[2].turn.content}"
    )
    assert slow.unscored == knowledgeable.unscored == ()
    assert selector.labels == [episode.labels[2]]


@pytest.mark.parametrize(
    ("kind", "taught"),
    [
        ("both", "fsk"),
        ("knowledge", "fkk"),
        ("reflection", "fsf"),
        ("none", "fff"),
        ("always", "kkk"),
    ],
)
def test_an_ablation_teaches_only_the_help_that_it_keeps(episode, kind, taught):
    marked = asyncio.run(mark_situations(with_help(episode, kind), OneRule(), Scored()))
    texts = [message.content for message in marked.messages[3:8:2]]
    kinds = ["k" if "[Knowledge]" in t else "s" if "[Reflection]" in t else "f" for t in texts]
    assert "".join(kinds) == taught


@pytest.mark.parametrize("is_wrong", [False, True])
def test_awareness_judges_the_action_that_comes_with_no_help(episode, expert_steps, is_wrong):
    class Unsure(Scripted):
        async def score(self, messages, continuations):
            return [math.log(0.2 if continuations == ["[Knowledge]"] else 0.5)]

    def quick(messages, sampling):
        assert sampling.opening_bias[1] < -1000
        first = WRONG if is_wrong else expert_steps[0].turn.content
        return f"{first}\n[Reflection]r\nAction: {expert_steps[0].advice.action}"

    case = next(iter(episode.cases()))
    step = asyncio.run(self_assessment(Unsure(quick), case, Households().parse_action, 99))
    assert step.pop("wrong") is is_wrong
    assert step == pytest.approx({"knowledge": 0.2, "reflection": 0.5, "either": 0.6})


def test_the_attempt_and_the_rule_can_be_left_out_of_the_loss(episode):
    marked = asyncio.run(mark_situations(episode, OneRule(), Scored(attempt=False, rule=False)))
    hidden = [m.content[start:end] for m in marked.messages for start, end in m.unscored]
    assert hidden == [WRONG, "When lost, look.</knowledge>"]


def test_only_turns_that_end_in_a_wrong_action_become_negatives(episode):
    marked = asyncio.run(mark_situations(episode, OneRule(), Scored()))

    async def agent(history):
        right = marked.messages[len(history)].content
        return Turn(WRONG if len(history) == 7 else f"{WRONG}\n{right}")

    (pair,) = asyncio.run(collect_pairs(marked, agent, Households().parse_action, Scored()))
    assert pair.prompt + pair.chosen == marked.messages[:8]
    assert pair.rejected == (dataclasses.replace(pair.chosen[0], content=WRONG),)


def test_a_slow_pair_scores_the_first_attempt_on_both_sides_so_that_it_cancels(episode):
    scored = Scored(attempt=False, rule=False)
    marked = asyncio.run(mark_situations(episode, OneRule(), scored))

    async def agent(history):
        return Turn(WRONG)

    slow = asyncio.run(collect_pairs(marked, agent, Households().parse_action, scored))[1]
    assert slow.chosen[0].content.startswith(f"{WRONG}\n[Reflection]")
    assert slow.chosen[0].unscored == slow.rejected[0].unscored == ()


@pytest.mark.parametrize(
    ("replies", "turn"),
    [
        (["Action: a\nObservation: x"], Turn("Action: a")),
        (
            ["Action: a\n[Reflection]r\nAction: b"],
            Turn(
                "Action: a\n[Reflection]r\nAction: b",
                [Help("reflection", "Action: a\n[Reflection]", "r\nAction: b")],
            ),
        ),
        (["Thought: [Knowledge]<knowledge>my own rule"], Turn("Thought: [Knowledge]")),
    ],
)
def test_the_agent_acts_or_reflects_with_no_rule(replies, turn):
    selector = OneRule()
    agent = KnowSelfAgent(Scripted(*replies), selector, max_tokens=9)
    assert asyncio.run(agent(chat("task"))) == turn
    assert selector.labels == []


def test_the_agent_is_given_a_rule_that_it_did_not_write_by_a_selector_that_sees_no_answer():
    model, selector = Scripted("[Knowledge]<knowledge>my own rule", "\nAction: look"), OneRule()
    turn = asyncio.run(KnowSelfAgent(model, selector, max_tokens=9)(chat("task")))
    opening = "[Knowledge]<knowledge>When lost, look.</knowledge>"
    assert turn == Turn(f"{opening}\nAction: look", [Help("knowledge", answer="When lost, look.")])
    assert model.prompts[1] == list(chat("task", opening))
    assert selector.labels == [None]


def test_a_thinking_agent_asks_for_a_rule_only_in_its_answer():
    model = Scripted(
        "<think>Is [Knowledge]<knowledge> or [Reflection] needed?</think>Action: look",
        "<think>I am lost.</think>\n[Knowledge]<knowledge>my own rule",
        "\nAction: look\nHuman: Well done.",
    )
    agent = KnowSelfAgent(model, OneRule(), max_tokens=9)
    fast, helped = (asyncio.run(agent(chat("task"))) for _ in range(2))
    opening = "[Knowledge]<knowledge>When lost, look.</knowledge>"
    assert (fast.help, helped.help) == ((), (Help("knowledge", answer="When lost, look."),))
    assert helped.text == f"<think>\nI am lost.\n</think>\n\n{opening}\nAction: look"
    assert model.prompts[-1][-1] == Message("assistant", opening, reasoning="I am lost.")


def test_an_attempt_and_a_reflection_lose_their_thinking_and_decoration(expert_steps):
    right = {len(step.history): step.advice.action for step in expert_steps}

    def reply(messages, _):
        if action := right.get(len(messages) - 2) if "mistake" in messages[-1].content else None:
            return f"<think>Hm.</think>**Reflection:** It is **not** here.\n**Action:** `{action}`"
        return f"<think>Action: look</think>\n{WRONG}\n**Observation:** A castle."

    labels = probed(Scripted(reply), "llm").labels
    assert {(label.situation, label.attempt, label.reflection) for label in labels} == {
        ("slow", WRONG, "It is not here.")
    }
