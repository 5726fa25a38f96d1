import dataclasses

import pytest
from etils import epath

from jaxplan import AgentSetup, Completion, Episode, InputError
from jaxplan.core import files, turns, usage
from jaxplan.methods.expel import agent
from jaxplan.methods.knowself.prompted import prompted_agent
from jaxplan.methods.react.agent import react_agent
from jaxplan.methods.reflexion.agent import reflexion_agent
from jaxplan.rollout.episodes import play_episodes
from jaxplan.rollout.metrics import summarise
from jaxplan.rollout.pairs import trajectory_pairs
from tests.errands import Errands, episode
from tests.helpers import Scripted, chat

LESSON = "Wash it before you drop it."


def opening_of(messages):
    return max(n for n, message in enumerate(messages) if "Bring" in message.content)


def forgetful(messages, _):
    """Washes only if the lesson is somewhere in its prompt."""
    usage.add(tokens_read=10)
    if "did not finish" in messages[0].content:
        return LESSON
    if "list of insights" in messages[0].content:
        return "UPVOTE 1" if f"1. {LESSON}" in messages[0].content else f"ADD: {LESSON}"
    start = opening_of(messages)
    how, thing = messages[start].content.split()[-2:]
    washes = how == "clean" and any(LESSON in message.content for message in messages)
    verbs = ["take", *["wash"] * washes, "drop"]
    return f"Action: {verbs[(len(messages) - start) // 2]} {thing}"


def setup(reply=forgetful, **more):
    return AgentSetup(model=Scripted(reply), make_env=Errands, **more)


def play(agent, *tasks):
    return play_episodes(Errands, agent, {"unseen": tasks or ["3 clean mug"]})


@pytest.mark.parametrize("how", ["any", "clean"])
def test_react_shows_two_training_episodes_of_the_tasks_type(how):
    play(react_agent(own := setup()), f"3 {how} mug")
    openings = [m.content.split() for m in own.model.prompts[0] if "Bring" in m.content]
    assert [words[-2] for words in openings] == [how] * 3
    assert [words[1] in ("0.", "1.") for words in openings] == [True, True, False]
    assert {m.role for m in own.model.prompts[0][::2]} == {"user"}


def test_no_example_is_the_task_in_play():
    tasks = [task for task in Errands().tasks("train") if "any" in task]
    play_episodes(Errands, react_agent(own := setup()), {"train": tasks}, max_steps=1)
    assert {len({m.content for m in p if "Bring" in m.content}) for p in own.model.prompts} == {3}


def test_a_method_that_needs_its_environment_says_so():
    with pytest.raises(InputError, match="`env`"):
        react_agent(AgentSetup(model=Scripted()))


def test_a_reflection_reaches_the_next_attempt_and_every_attempt_is_counted():
    hard, easy = play(reflexion_agent(own := setup()), "3 clean mug", "3 any mug")
    assert (hard.success, hard.attempt, hard.steps[0].rule) == (True, 2, LESSON)
    assert [lost.success for lost in hard.other_attempts] == [False]
    assert Episode.from_json(hard.to_json()) == hard
    (asked,) = (p[0].content for p in own.model.prompts if len(p) == 1)
    assert str(hard.other_attempts[0]) in asked
    summary = summarise([hard, easy])
    assert (summary["success"], summary["first_attempt_success"]) == (1, 0.5)
    # Two steps, a lesson and three steps for one task, and two steps for the other.
    assert (summary["attempts"], summary["tokens"]) == (1.5, 40)


@pytest.mark.parametrize(("lesson", "attempts"), [("Hm.", 3), (Completion("Hm", cut=True), 1)])
def test_reflexion_stops_at_its_limit_or_with_no_whole_lesson(lesson, attempts):
    own = setup(teacher=Scripted(lambda *_: lesson), options={"attempts": 3})
    (lost,) = play(reflexion_agent(own))
    assert (lost.success, 1 + len(lost.other_attempts)) == (False, attempts)


def test_expel_practises_on_training_tasks_and_then_wins_at_the_first_attempt(tmp_path):
    folder = epath.Path(tmp_path)
    own = setup(knowledge=folder, options={"practice_tasks": 24, "insights": 5})
    agent.gather_experience(own, folder)
    assert files.read_json(folder / "expel.json")["insights"] == [LESSON]
    assert not any("Room 3" in m.content for prompt in own.model.prompts for m in prompt)
    (won,) = play(agent.expel_agent(own), "3 clean egg")
    assert (won.success, won.attempt, won.steps[0].situation) == (True, 1, "knowledgeable")
    shown = [turns.task_line(m.content) for m in own.model.prompts[-1] if "Bring" in m.content]
    assert shown == ["Bring clean egg"] * 3


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("I think:\n- **ADD:** c\nDOWNVOTE 1\nEDIT 2: B", {"B": 3, "c": 2}),
        ("UPVOTE 1", {"a": 2, "b": 2}),
        ('<think>\nADD: d\n</think>\n1. **Upvote 1**\n2. Add:\n"c"', {"a": 2, "b": 2, "c": 2}),
        ("ADD: b", {"a": 1, "b": 3}),
        *((bad, None) for bad in ("Fine.", "ADD: c\nUPVOTE 3", "ADD: <a new insight>", "EDIT 1")),
    ],
)
def test_insights_are_voted_on_and_a_reply_with_a_bad_edit_changes_nothing(reply, expected):
    assert agent.revise({"a": 1, "b": 2}, reply) == expected


def test_eto_pairs_whole_trajectories_where_the_agent_lost():
    lost = episode("0 any mug", "take pen", "drop mug", success=False)
    won = chat("Run the errand.", "OK", lost.steps[0].observation, "Action: a", "b", "Action: c")
    broken = dataclasses.replace(lost, ending="error")
    (pair,) = trajectory_pairs({lost.task: won}, [lost, episode(lost.task, "a"), broken])
    assert pair.prompt + pair.chosen == won
    assert turns.actions_in(pair.prompt + pair.rejected) == ["take pen", "drop mug"]


def test_prompted_knowself_is_given_a_rule_when_it_asks_and_never_writes_one(tmp_path):
    files.write_json(rules := epath.Path(tmp_path / "rules.json"), {"rules": [LESSON]})
    model = Scripted(
        "Action: drop mug\n[Reflection]<reflection>No.</reflection>\nAction: take mug",
        *("[Knowledge]<knowledge>Mine.", "Action: wash mug", "Action: drop mug"),
    )
    (won,) = play(prompted_agent(AgentSetup(model=model, knowledge=rules, make_env=Errands)))
    assert won.success
    assert [step.situation for step in won.steps] == ["slow", "knowledgeable", "fast"]
    assert LESSON in model.prompts[2][-1].content
    assert "Mine." not in str(won)
