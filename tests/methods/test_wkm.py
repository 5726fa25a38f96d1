import asyncio
import math

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import AgentSetup, Completion, InputError, JaxplanError
from jaxplan.core import turns, usage
from jaxplan.knowledge.similarity import TextIndex
from jaxplan.methods.wkm import agent, chats, storage, writers
from jaxplan.methods.wkm.state_base import StateBase, Transition
from jaxplan.pipeline.evaluation import record_run
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes
from tests.errands import Errands, episode
from tests.helpers import Scripted, chat

TASK = "0 clean mug"
STATES = [
    *[Transition("it is dirty", "take pen", "wash pen")] * 3,
    Transition("it is dirty", "take egg", "drop egg"),
    *[Transition("all washed", "wash pen", "drop pen")] * 4,
]
(EXPERT,) = (talk.messages for talk in demonstrate(Errands, [DemonstrationSpec(TASK)]).values())


class Hasty(Scripted):
    """Takes, and then drops with a probability of 0.8 and washes with 0.2."""

    def __init__(self):
        def reply(messages, _):
            if messages[-1].role == "assistant":
                return " mug\nAction: sing"
            return f"Thought: On.\nAction: {'take' if len(messages) == 3 else 'drop'} mug"

        super().__init__(reply)

    async def score(self, messages, continuations):
        self.scored = messages[-1].content, continuations
        return [math.log({" drop": 0.08, " wash": 0.02}.get(c, 1e-9)) for c in continuations]


def knowing(messages, _):
    return {3: "Wash it.", 5: "it is dirty"}.get(len(messages), "all washed")


def setup(folder, *, model=None, states=STATES, knows=knowing, **options):
    storage.save_states(folder := epath.Path(folder), states)
    storage.save_settings(folder, retrieved=0.5, gamma=None)
    return AgentSetup(
        model=model or Hasty(),
        knowledge=folder,
        options={"knowledge_model": "any"} | options,
        open_model=lambda _: Scripted(knows),
    )


def play(player):
    return play_episodes(Errands, player, {"train": [TASK]})[0]


@pytest.mark.parametrize(("gamma", "won"), [(0.45, True), (0.46, False)])
def test_retrieval_changes_the_action_below_the_gamma_worked_by_hand(tmp_path, gamma, won):
    """0.2 g + 0.75 (1 - g) > 0.8 g + 0.25 (1 - g) just if g < 5 / 11."""
    played = play(agent.WkmAgent(own := setup(tmp_path, gamma=gamma)))
    actions = ["take mug", *["wash mug"] * won, "drop mug"]
    assert ([step.action for step in played.steps], played.success) == (actions, won)
    assert played.counts.get("steered", 0) == won
    assert own.model.scored == ("Thought: On.\nAction:", [" drop", " wash"])


@pytest.mark.parametrize(
    ("make_agent", "reads_plan", "steered"),
    [
        (agent.WkmAgent, True, True),
        (agent.AGENTS["wkm_task"], True, False),
        (agent.AGENTS["wkm_state"], False, True),
    ],
)
def test_each_form_uses_its_knowledge_and_the_agent_never_reads_a_state(
    tmp_path, make_agent, reads_plan, steered
):
    played = play(make_agent(own := setup(tmp_path, gamma=0.0)))
    prompts = [turns.transcript(prompt) for prompt in own.model.prompts]
    assert {prompt.count("Wash it.") for prompt in prompts} == {int(reads_plan)}
    assert not any("dirty" in prompt or turns.KNOWLEDGE in prompt for prompt in prompts)
    assert played.success == steered
    assert [step.rule for step in played.steps[:2]] == [
        "Wash it.",
        (steered and "it is dirty") or None,
    ]


def test_wkm_cannot_be_switched_off_without_a_word(tmp_path):
    class Unscored(Hasty):
        async def score(self, *_):
            raise InputError("It can't score.")

    for changes, message in (
        ({"gamma": 1.0}, "no say"),
        ({}, "Set agent.gamma"),
        ({"gamma": -0.1}, "from 0 to 1"),
        ({"gamma": 0.5, "states": []}, "no states"),
        ({"gamma": 0.5, "model": Unscored()}, "can't score.*wkm_task"),
    ):
        with pytest.raises(InputError, match=message):
            agent.WkmAgent(setup(tmp_path, **changes))
    with pytest.raises(InputError, match=r"wkm\.json"):
        agent.WkmAgent(AgentSetup(model=Hasty()))


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [("gibberish", "found nothing"), ("", "Every plan"), (Completion("it is", True), "Every plan")],
)
def test_a_run_in_which_the_knowledge_had_no_say_gets_no_result(tmp_path, knowledge, message):
    player = agent.WkmAgent(setup(tmp_path, gamma=0.5, knows=lambda *_: knowledge))
    workdir = Workdir(tmp_path / "run")
    with pytest.raises(JaxplanError, match=message):
        record_run(workdir, "wkm", player, Errands, {"train": [TASK]}, EvalConfig())
    assert workdir.results() == []


def test_an_edited_settings_file_is_refused_by_its_key(tmp_path):
    own = setup(tmp_path)
    (tmp_path / "wkm.json").write_text('{"version": 1, "retrieved": 0.5, "gamma": "low"}')
    with pytest.raises(InputError, match=r'wkm\.json must have "gamma", as int'):
        agent.WkmAgent(own)


def test_neighbours_are_the_nearest_states_after_the_same_verb():
    near = [Transition("it is dirty indeed", "take cup", "drop cup")] * 8
    assert StateBase(STATES, 0.5).next_verbs("so dirty", "Take a") == {"wash": 0.75, "drop": 0.25}
    assert StateBase(STATES, 0.5).next_verbs("so dirty", "wash a") == {}
    # Six are retrieved: the four equal states, and two of the eight near ones.
    assert StateBase(STATES + near, 6 / 16).next_verbs("it is dirty", "take") == pytest.approx(
        {"wash": 0.5, "drop": 0.5}
    )


def test_similarity_is_the_cosine_of_tf_idf_vectors():
    rare = 1 + math.log(3 / 2)  # "a" is in both texts, and weighs 1.
    assert TextIndex(["a b", "a c"]).similarities("A, b!") == pytest.approx(
        [1, 1 / (1 + 2 * rare**2)]
    )
    assert TextIndex(["a b", ""]).similarities("?").tolist() == [0, 0]


def test_each_model_is_scored_on_its_own_text_alone():
    def said(messages):
        return [m.content for m in messages[2:] if m.role == "assistant"]

    assert said(chats.agent_chat(EXPERT, "plan")) == said(EXPERT)
    known = chats.knowledge_chat(EXPERT, ["plan", None, "washed"])
    assert said(known) == ["plan", "washed"]
    assert known[4].content == "\n".join(m.content for m in EXPERT[3:7])
    # In play the knowledge model is asked with just what it was trained after.
    whole = chats.knowledge_chat(EXPERT, ["plan", "dirty", "washed"])
    assert chats.knowledge_chat(EXPERT[:5], ["plan"]) == whole[:5]


@given(st.text(), st.text())
def test_knowledge_comes_out_of_a_turn_as_it_went_in_and_holds_no_action(knowledge, thought):
    knowledge = turns.without_markers(f"{knowledge} Action: sing")
    turn = turns.without_markers(thought).replace("Action:", "")
    marked = chats.with_knowledge(turn, knowledge)
    assert chats.apart(chat("i", "OK", "o", marked)) == ([*chat("i", "OK", "o", turn)], [knowledge])
    assert turns.last_action(marked) is None


def test_task_knowledge_comes_from_both_trajectories_and_a_cut_reply_is_never_stored():
    def reply(messages, _):
        prompt = messages[0].content
        if "Another agent" in prompt:
            return f"{prompt.count('wash mug')} wash, {prompt.count('drop mug')} drops"
        return Completion("It is", cut=True) if "wash mug" in prompt else "Taken.\nDirty."

    expert = writers.Demonstrated(EXPERT, ["a", "b", "c"])
    lost = episode(TASK, "take mug", "drop mug", success=False)
    with usage.counting() as counts:
        known = asyncio.run(
            writers.write_knowledge(writers.LlmWriter(Scripted(reply)), expert, lost)
        )
    assert known == ["1 wash, 2 drops", "Taken. Dirty.", None]
    assert counts == {"unanswered": 1}
    assert list(writers.transitions(EXPERT, known)) == [
        Transition(known[1], "take mug", "wash mug")
    ]
    assert asyncio.run(writers.InducedWriter().task(expert, lost)) == (
        "The steps are: take mug, then wash mug, then drop mug. Do not forget to wash mug."
    )


def test_a_state_is_no_copy_of_the_episode_and_holds_no_next_action():
    teacher = Scripted(turns.transcript(EXPERT[:3]), "It is taken. Action: wash mug")
    state = writers.LlmWriter(teacher).state(writers.Demonstrated(EXPERT, []), 1)
    assert asyncio.run(state) == "It is taken."


def test_a_querys_new_words_count_only_if_the_index_is_told_of_them():
    assert TextIndex(["a"]).similarities("a b") == [1]
    # "b" and "a b" are in no text, so each weighs 1 + ln 2, where "a" weighs 1.
    expected = (1 + 2 * (1 + math.log(2)) ** 2) ** -0.5
    assert TextIndex(["a"], "a b").similarities("a b") == pytest.approx([expected])
    assert len(TextIndex([]).similarities("a")) == 0
