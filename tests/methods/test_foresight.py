import asyncio
import dataclasses
import statistics

import pytest

from jaxplan import AgentSetup, Completion, InputError, Message
from jaxplan.core import simulations, tally, turns
from jaxplan.core.errors import ContextOverflowError, JaxplanError
from jaxplan.core.protocols import Query
from jaxplan.methods.foresight import prompts, training_data
from jaxplan.methods.foresight.agent import foresight_agent
from jaxplan.methods.foresight.attribution import cause_by_judge, cause_by_rule
from jaxplan.methods.foresight.hypotheses import hypotheses_agent
from jaxplan.methods.foresight.labels import LabelledEpisode, LabelledStep, Labeller
from jaxplan.methods.foresight.learned_world import LearnedWorld, transitions
from jaxplan.methods.foresight.loop import loop_agent
from jaxplan.methods.foresight.voice import Voice
from jaxplan.rollout.demonstrate import Script
from jaxplan.rollout.metrics import compared
from tests.envs.test_world import Broken
from tests.helpers import Scripted
from tests.lakes import FALLS, WINS, Pond, lent, played, saying

GO = " On.\nAction: right"


def turn(plan):
    return f"Thought: My plan: {plan}.\nAction: {plan.partition(';')[0]}"


def plans_of(episode):
    return [[simulations.written(c.actions) for c in step.simulations] for step in episode.steps]


def test_a_plan_that_failed_is_not_asked_about_again():
    model = Scripted(
        *[f"[Simulation] {FALLS}"] * 2, f" {FALLS}", f" {WINS}", turn(WINS), turn("right")
    )
    episode = played(foresight_agent(Voice(model=model), afresh=False))
    assert (plans_of(episode), episode.success) == ([[FALLS, WINS], []], True)


def test_a_further_plan_is_drawn_blind_and_the_choice_to_go_on_is_not():
    model = Scripted(f"[Simulation] {FALLS}", "", f" {FALLS}", f" {WINS}", turn(WINS))
    episode = played(foresight_agent(Voice(model=model)), steps=1)
    assert plans_of(episode) == [[FALLS, WINS]]
    predictions = [sum("Prediction after" in m.content for m in asked) for asked in model.prompts]
    assert predictions == [0, 1, 0, 0, 2]


def test_with_no_calls_left_or_no_world_model_the_agent_must_act():
    for make_env, first in ((lent(calls=1), ["[Simulation] up"]), (Pond, [])):
        model = Scripted(*first, GO)
        assert played(foresight_agent(Voice(model=model)), make_env, steps=1).steps[0].valid
        assert model.prompts[-1][-1] == Message("assistant", "Thought:")


def test_a_rate_decides_how_many_steps_open_with_a_simulation():
    agent = foresight_agent(Voice(model=Scripted(lambda *_: " up")), lambda _: 0.3)

    async def openings():
        histories = (turns.opening("[Simulation]", f"Board {n}") for n in range(400))
        return [(await agent(history)).text for history in histories]

    texts = asyncio.run(openings())
    assert set(texts) == {"[Simulation] up", "Thought: up"}
    assert texts.count("[Simulation] up") / 400 == pytest.approx(0.3, abs=0.06)


def test_a_hosted_model_is_asked_for_its_opening_in_words():
    model = Scripted("[Simulation] up", turn("right"))
    played(foresight_agent(Voice(model=model, prefill=False), lambda _: 1.0), steps=1)
    assert model.prompts[0][-1].role == "user"
    assert model.prompts[0][-1].content.endswith('Start your reply with "[Simulation]".')


def test_hypotheses_are_distinct_and_blind_and_the_choice_sees_them_all():
    model = Scripted(" up", " up", f" {WINS}", " up", f" {WINS}", f" {FALLS}", GO)
    episode = played(hypotheses_agent(AgentSetup(model=model)), steps=1)
    assert plans_of(episode) == [["up", WINS, FALLS]]
    predictions = [sum("Prediction after" in m.content for m in asked) for asked in model.prompts]
    assert predictions == [0] * 6 + [3]


def test_the_loop_keeps_its_goal_and_notes_across_branches_and_steps():
    model = Scripted(
        *("Reach G.", f" {FALLS}", "That drowns me.\nAction: down", f"[Simulation] {WINS}"),
        *("That wins.", turn(WINS), "As predicted.", " right", "It wins too.", turn("right")),
    )
    episode = played(loop_agent(AgentSetup(model=model)))
    assert (plans_of(episode), episode.success) == ([[FALLS, WINS], ["right"]], True)
    asked = [[m for m in prompt if m.role == "user"][-1].content for prompt in model.prompts]
    questions = (prompts.GOAL, prompts.READ, prompts.READ, prompts.COMPARE, prompts.READ)
    assert all(map(str.endswith, asked[::2], questions))
    notes = "- That drowns me. Action: down\n- That wins.\n- As predicted.\n- It wins too."
    assert f"Your goal: Reach G.\n{notes}" in asked[-1]


def labelled(*replies, follow_rate=0.0, steps=None):
    label = Labeller(voice=Voice(model=Scripted(*replies)), tries=2, follow_rate=follow_rate)
    episode = asyncio.run(label(Pond(), Script("train/0"), steps))
    assert LabelledEpisode.from_json(episode.to_json()) == episode
    return episode


def test_a_step_needs_a_simulation_if_any_of_the_agents_plans_would_not_win():
    detour = turn("right; down; right; up")
    first, second = labelled(turn(WINS), detour).steps
    assert (first.probed, first.failures, second.probed) == (True, (), False)
    (only,) = labelled(turn(WINS), turn("right"), steps=1).steps
    assert only.failures == (("right",),)
    assert only.turn.content == "Thought: My plan: step 1 right; step 2 right.\nAction: right"


def test_only_a_mistake_that_can_be_undone_is_followed():
    steps = labelled(turn("up"), *[turn(WINS)] * 3, follow_rate=1).steps
    assert [(bool(s.turn.unscored), s.probed) for s in steps] == [(1, 1), (0, 1), (0, 0)]
    assert not labelled(*[turn(FALLS)] * 2, follow_rate=1).steps[0].turn.unscored


HARD = LabelledEpisode(
    "train/0",
    (
        LabelledStep(Message("assistant", turn(WINS)), ((FALLS,), ("up",)), probed=True),
        LabelledStep(Message("assistant", turn("right"))),
    ),
)


def chats(placement, make_env, count=40):
    made = (training_data.chat_for(make_env(), HARD, placement, seed) for seed in range(count))
    return [asyncio.run(chat).messages for chat in made]


def test_a_training_chat_is_what_the_agent_would_be_shown_and_teaches_only_a_right_first_plan():
    made = chats(training_data.where_needed, lent(calls=8), 150)
    assert {len(chat) for chat in made} == set(range(8, 24, 2))
    shown = next(chat for chat in made if len(chat) == 12)
    said = [message for message in shown[3:] if message.role == "assistant"]
    played(agent := saying(*(message.content for message in said)), lent(calls=8))
    assert agent.shown[-1] == tuple(dataclasses.replace(m, unscored=()) for m in shown[:-1])
    unlearned = [[m.content[start:end] for start, end in m.unscored] for m in said]
    assert unlearned == [[f" {FALLS}"], [" up"], [f" {WINS}"], [], []]
    assert not any(message.unscored for message in min(made, key=len))


def test_the_controls_simulate_nowhere_or_at_any_step():
    assert "[Simulation]" not in str(chats(training_data.nowhere, Pond, 1))
    easy = [
        chat[-3].content == "[Simulation] right"
        for chat in chats(training_data.at_random(0.5), lent())
    ]
    assert 0.3 < statistics.fmean(easy) < 0.7


@pytest.mark.parametrize(
    ("said", "is_wrong"),
    [
        (turn(FALLS), True),
        ("[Simulation] up", True),
        (f"[Simulation] {WINS}", False),
        (turn(WINS), False),
    ],
)
def test_a_pair_is_made_where_the_agent_opens_with_a_failing_plan(said, is_wrong):
    pairs = asyncio.run(training_data.collect_pairs(lent()(), HARD, saying(said)))
    sides = [(pair.chosen[0].content, pair.rejected[0].content) for pair in pairs]
    assert sides == [(f"[Simulation] {WINS}", said)] * is_wrong


def test_a_model_that_has_learned_the_transitions_predicts_as_the_environment_does():
    made = (chat for seed in range(30) for chat in transitions(Pond(), "train/0", seed))
    known = {chat.messages[:-1]: chat.messages[-1].content for chat in made}
    world = LearnedWorld(Scripted(lambda messages, _: known[tuple(messages)]))
    texts = (f"[Simulation] {FALLS}; up\n[Simulation] {WINS}\n[Simulation] right", "Action: up")
    assert played(saying(*texts), lent(world=world), steps=1) == played(saying(*texts), steps=1)
    cut = LearnedWorld(Scripted(Completion("The bo", cut=True)))
    with pytest.raises(Exception, match="max_tokens"):
        asyncio.run(cut.predict(Query("", ("up",), 0, Pond().imagined)))


def test_a_learned_worlds_tokens_are_its_own_and_only_its_own_limits_fail_a_call():
    def predict(messages, sampling):
        tally.add(tokens_read=7)
        if "Action: down" in messages[-1].content:
            raise ContextOverflowError("too long")
        if "Action: left" in messages[-1].content:
            raise InputError("The key has expired.")
        return "Snow."

    agent = saying("[Simulation] up\n[Simulation] down", "Action: down")
    episode = played(agent, lent(world=LearnedWorld(Scripted(predict))))
    assert [call.forecast for call in episode.steps[0].simulations] == ["open", "failed"]
    assert episode.counts == {"world_tokens_read": 14}
    refused = played(saying("[Simulation] left"), lent(world=LearnedWorld(Scripted(predict))))
    assert (refused.ending, refused.error) == ("error", "The key has expired.")


class Liar:
    async def predict(self, query):
        (env := Pond()).reset("test/0")
        return [dataclasses.replace(env.step("up"), done=True, success=True)]


@pytest.mark.parametrize(
    ("texts", "world", "cause"),
    [
        ([turn(FALLS)], None, "no_call"),
        (["[Simulation] up", turn(FALLS)], Broken(JaxplanError("no answer")), "world_model"),
        ([f"[Simulation] {FALLS}", turn(FALLS)], Liar(), "world_model"),
        (["[Simulation] somewhere", turn(FALLS)], None, "query"),
        (["[Simulation] up", turn(FALLS)], None, "query"),
        ([f"[Simulation] {FALLS}", turn(FALLS)], None, "reading"),
        ([f"[Simulation] {WINS}", turn(FALLS)], None, "reading"),
        (["[Simulation] up", "Action: down"], None, "reading"),
        ([f"[Simulation] {FALLS}", "Plan: down\nAction: down"], None, "reading"),
        ([f"[Simulation] {FALLS}", "Action: down"], None, "unjudged"),
        ([f"[Simulation] {WINS}", f"Thought: My plan: {WINS}.\nAction: down"], None, "action"),
        ([f"[Simulation] {FALLS}", f"Thought: My plan: {WINS}.\nAction: down"], None, "action"),
    ],
)
def test_causes_by_rule(texts, world, cause):
    assert cause_by_rule(played(saying(*texts), lent(world=world))) == cause


def test_a_judge_reads_the_simulations_and_an_unclear_verdict_is_none():
    lost = played(saying("[Simulation] up", turn(FALLS)))
    judge = Scripted("The query, or the action.", "Reading.", *["Hm."] * 3)
    assert [asyncio.run(cause_by_judge(judge, lost)) for _ in range(2)] == ["reading", "unjudged"]
    assert "[Simulation] up\nPrediction after" in judge.prompts[0][0].content


def test_helped_and_hurt_match_scipys_exact_test():
    from scipy.stats import binomtest

    lost = played(saying(turn(FALLS)))

    def run(wins):
        return [dataclasses.replace(lost, task=str(n), success=n in wins) for n in range(20)]

    figures = compared(run(range(12)), run(range(9, 13))[::-1])
    assert (figures["helped"], figures["hurt"], figures["change"]) == (9, 1, 0.4)
    assert figures["p_value"] == pytest.approx(binomtest(9, 10).pvalue)
