import asyncio
import json

import pytest
from etils import epath

import jaxplan
from jaxplan import InputError, Message
from jaxplan.core import files, markup, replies, tools, turns
from jaxplan.core.protocols import Retrying
from jaxplan.core.records import Advice, ToolCall
from jaxplan.knowledge.manual import Manual
from jaxplan.methods import REGISTRY
from jaxplan.methods.knowself.probe import Case, Label
from jaxplan.methods.knowself.rules import Rule, save_rules
from jaxplan.methods.knowself.selectors import SearchSelector
from jaxplan.methods.knowself.trained_selector import TrainedSelector
from jaxplan.methods.wkm import storage
from jaxplan.methods.wkm.state_base import Transition
from jaxplan.pipeline import models
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.workdir import Workdir
from tests.errands import episode
from tests.helpers import Scripted, chat

TOOL = tools.Tool("take", "Takes a thing.", {})
INSTRUCTION = f"You may write {turns.SIMULATION}.\n{tools.instruction([TOOL])}"
TASK, CALL = "Room 3.\nBring clean mug", ToolCall("take", {"thing": "mug"}, "1")
OWN = chat(INSTRUCTION, "OK", TASK, markup.with_calls("", [CALL]), "Observation: It is dirty.")
RULES = [
    Rule("When you may write, do.", cues=("other",)),
    Rule("When you bring a clean thing, hurry.", cues=("start",)),
    Rule("When it is dirty, wash it.", cues=("dirty",)),
]


def layouts(length):
    """The first messages of `OWN`, as other people write them."""
    steps = [Message("assistant", "", tool_calls=(CALL,)), Message("tool", "It is dirty.")]
    bare = [Message("user", TASK), *steps[: length - 3]]
    rows = [message.to_json() for message in [Message("system", INSTRUCTION), *bare]]
    for call in (call for row in rows for call in row.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(CALL.arguments)
    return [
        [Message("system", INSTRUCTION), *bare],
        [Message("system", INSTRUCTION), Message("assistant", "Hello!"), *bare],
        bare,
        [Message("user", f"{INSTRUCTION}\n\n{TASK}"), *bare[1:]],
        rows,
        [message.to_json() for message in OWN[:length]],
    ]


class Thinker(Scripted):
    """Thinks first, asks for a rule whenever it may, and runs on after its action."""

    def __init__(self):
        def reply(messages, sampling):
            last = messages[-1]
            if last.content.endswith("Action: wash"):
                return " mug\nHuman: a zebra"
            asks = turns.KNOWLEDGE_OPEN in sampling.stop and "When" not in last.content
            answer = "[Knowledge]<knowledge>" if asks else "**Action:** `drop mug`\nUser: a zebra"
            return f"<think>\nObservation: hm\nAction: ponder\n</think>\n{answer}"

        super().__init__(reply)

    async def score(self, messages, continuations):
        return [0.0] * len(continuations)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a method from a workdir that has every kind of knowledge."""
    with (workdir := Workdir(tmp_path)).opened(Config(), command={}, data={}, model="last"):
        played = episode("3 any mug", "look").to_json() | {"instruction": INSTRUCTION}
        files.write_jsonl(workdir.episodes("last"), [played])
    folder = epath.Path(workdir.knowledge)
    save_rules(folder / "rules.json", RULES)
    files.write_json(folder / "selector.json", {"selector": "bm25"})
    solved = [m.to_json() for m in chat("Go.", "OK", "Bring any pen", "Action: take pen")]
    files.write_json(folder / "expel.json", {"insights": ["Wash."], "successes": [solved]})
    storage.save_states(folder, [Transition("Action: drop mug", "drop mug", "wash mug")])
    storage.save_settings(folder, retrieved=0.5, gamma=0.1)
    model = Thinker()
    monkeypatch.setattr(models.Loader, "open_engine", lambda *_: model)

    def loaded(method):
        if method == "synworld":
            Manual.of([TOOL]).save(folder / "manual.json")
        config = {"agent.knowledge_model": "any"} if method.startswith("wkm") else {}
        agent = jaxplan.load_agent(
            tmp_path, method=method, env="tests.errands:Errands", config=config
        )
        return agent, model

    return loaded


def test_a_plain_agent_shows_its_model_a_chat_as_it_is(load):
    agent, model = load("plain")
    messages, *_, rows, _ = layouts(5)
    for history in (messages, rows):
        asyncio.run(agent(history))
        assert list(model.prompts[-1]) == messages


@pytest.mark.parametrize("method", [name for name in REGISTRY.agents if name != "plain"])
@pytest.mark.parametrize("length", [3, 5])
def test_a_loaded_agent_acts_alike_on_any_layout(load, method, length):
    agent, model = load(method)

    def acted(history):
        model.prompts.clear()
        return asyncio.run(agent(history)), list(model.prompts)

    own = acted(OWN[:length])
    assert any(TASK in message.content for message in own[1][-1])
    for layout in layouts(length):
        assert acted(layout) == own


@pytest.mark.parametrize("method", REGISTRY.agents)
def test_every_method_plays_with_a_model_that_thinks_and_runs_on(load, method):
    agent, model = load(method)
    history = list(OWN[:3])
    for _ in range(2):
        said = replies.parse_turn(asyncio.run(agent(history)).text)
        history += [said.message(), turns.observed("It is dirty.")]
        assert "ponder" in said.reasoning
    steered = method in ("wkm", "wkm_state")
    assert turns.actions_in(history) == ["drop mug", "wash mug" if steered else "drop mug"]
    shown = " ".join(m.content for prompt in [history, *model.prompts] for m in prompt)
    assert "zebra" not in shown
    assert "ponder" not in shown


def test_a_selector_finds_the_task_and_the_observation_wherever_they_are():
    histories = {"start": OWN[:3], "dirty": OWN}
    cases = [
        Case(history, Label(0, "fast", Advice("", "", cue, ""), "", None))
        for cue, history in histories.items()
    ]
    for selector in (SearchSelector(RULES), TrainedSelector.fit(RULES, cases, 0)):
        for cue, history in histories.items():
            bare = [*history[2:4], *(Message("tool", seen.content) for seen in history[4:])]
            for layout in (history, bare, [Message("system", INSTRUCTION), *bare]):
                assert asyncio.run(selector.select(layout)).cues == (cue,)


def test_a_loaded_agent_still_retries(load):
    assert isinstance(load("reflexion")[0], Retrying)
    assert not isinstance(load("plain")[0], Retrying)


@pytest.mark.parametrize(
    ("history", "problem"),
    [
        ("Bring a mug", "a list of messages"),
        ([], "history"),
        ([Message("system", "Go.")], "no task"),
        ([{"role": "narrator", "content": "x"}], "narrator"),
    ],
)
def test_a_history_that_is_no_chat_is_refused(load, history, problem):
    with pytest.raises(InputError, match=problem):
        asyncio.run(load("plain")[0](history))
