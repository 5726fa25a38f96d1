"""The search against a tree worked by hand, the editors, and scenarios."""

import asyncio
import itertools
import math

import pytest
from etils import epath

from jaxplan.agents.setup import AgentSetup
from jaxplan.core import files, tools, turns
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.records import Episode, Message, Step
from jaxplan.core.tools import Scenario, Tool
from jaxplan.knowledge.manual import Edit, Manual
from jaxplan.methods.knowself.agent import stored_agent as knowself_agent
from jaxplan.methods.synworld.agent import manual_agent
from jaxplan.methods.synworld.easytool import easytool_agent
from jaxplan.methods.synworld.induced_editor import InducedEditor
from jaxplan.methods.synworld.llm_editor import LlmEditor
from jaxplan.methods.synworld.scenarios import llm_writer, synthesise
from jaxplan.methods.synworld.search import Search, Tried
from jaxplan.methods.synworld.tree import Tree
from tests.helpers import Scripted

NEEDS_X = {"properties": {"x": {"type": "string"}}, "required": ["x"]}
MANUAL = Manual.of(
    [
        *(Tool(name, "Works.", NEEDS_X) for name in ("pay", "book")),
        *(Tool(name, "Utility.", {}) for name in ("login", "save", "sync")),
    ]
)
SHOWN = tools.instruction(MANUAL.tools.values())


def episode(*exchanges, reward=0.0):
    """Each exchange is "call -> reply"."""
    calls, replies = zip(*(text.split(" -> ") for text in exchanges), strict=True)
    steps = [
        Step(seen, "", call, valid=not reply.startswith("Error"))
        for seen, call, reply in zip(["Task: Go.", *replies], calls, replies, strict=False)
    ]
    ending = {"ending": "done", "last_observation": replies[-1], "instruction": SHOWN}
    return Episode("e", "s", "t", "all", reward, reward == 1, tuple(steps), **ending)


class World:
    """The editor's nth edit names itself, and scores `scores[n]`. It dies at one of its calls."""

    def __init__(self, scores, dies_at=None):
        self.scores, self.dies_at, self.calls, self.tried = scores, dies_at, 0, {}

    def _live(self):
        self.calls += 1
        if self.calls == self.dies_at:
            raise KeyboardInterrupt

    def play(self, manual, path):
        self._live()
        played = [episode("save {} -> OK", reward=self.scores[int(manual.workflow or 0)])]
        files.write_jsonl(path, [each.to_json() for each in played])
        return played

    async def edit(self, manual, episodes, tried, seed):
        self._live()
        assert episodes[0].reward == self.scores[int(manual.workflow or 0)]
        self.tried[seed] = [(t.edit.workflow, t.before, t.after, t.led_here) for t in tried]
        return Edit() if self.scores[seed] is None else Edit(workflow=str(seed))

    def search(self, folder, **how):
        search = Search(iterations=len(self.scores) - 1, **{"width": 2, "exploration": 0.5} | how)
        return search(MANUAL, self.play, self.edit, epath.Path(folder))


SCORES = [0.2, 0.5, 0.4, 0.4, 0.7, 0.6, 0.3]


def test_selection_and_backpropagation_match_a_tree_worked_by_hand(tmp_path):
    # UCB = mean gain + 0.5 * sqrt(ln(parent's visits) / visits). Nodes 1 and 2 fill the root.
    #   3: node 1 has  .3/1 + .524 = .824, node 2 has .2/1 + .524 = .724. Under 1: gain -.1
    #   4: node 1 has  .2/2 + .416 = .516, node 2 has .2/1 + .589 = .789. Under 2: gain  .3
    #   5: node 1 has  .2/2 + .449 = .549, node 2 has .5/2 + .449 = .699. Under 2: gain  .2
    #   6: node 1 has  .2/2 + .473 = .573, node 2 has .7/3 + .386 = .620, and is full.
    #      node 4 has  .3/1 + .524, node 5 has .2/1 + .524.               Under 4: gain -.4
    world = World(SCORES)
    tree = world.search(tmp_path)
    assert [node.parent for node in tree.nodes] == [None, 0, 0, 1, 2, 2, 4]
    assert [node.visits for node in tree.nodes] == [7, 2, 4, 1, 2, 1, 1]
    assert [n.gains for n in tree.nodes] == pytest.approx([0.5, 0.2, 0.3, -0.1, -0.1, 0.2, -0.4])
    assert tree.ucb(2, 0.5) == pytest.approx(0.3 / 4 + 0.5 * math.sqrt(math.log(7) / 4))
    assert (tree.best(), tree.best(iterations=3)) == (4, 1)
    assert world.tried[5] == [("2", 0.2, 0.4, True), ("4", 0.4, 0.7, False)]
    assert world.tried[6] == [("2", 0.2, 0.4, True), ("4", 0.4, 0.7, True)]


@pytest.mark.parametrize("dies_at", range(1, 14))
def test_a_search_that_dies_resumes_to_the_same_tree_and_repeats_nothing(tmp_path, dies_at):
    world = World(SCORES, dies_at)
    with pytest.raises(KeyboardInterrupt):
        world.search(tmp_path / "killed")
    assert world.search(tmp_path / "killed") == World(SCORES).search(tmp_path / "whole")
    assert Tree.load(epath.Path(tmp_path / "killed")) == Tree.load(epath.Path(tmp_path / "whole"))
    assert world.calls == 13 + 1


def test_self_refine_is_a_chain_with_no_memory_and_an_empty_edit_costs_no_rollout(tmp_path):
    world = World([0.2, 0.1, None, 0.3])
    tree = world.search(tmp_path, width=1, memory=False)
    figures = [(node.parent, node.score, node.rollouts) for node in tree.nodes]
    assert figures == [(None, 0.2, 1), (0, 0.1, 1), (1, 0.1, 0), (2, 0.3, 1)]
    assert not any(world.tried.values())


CURED = episode(
    'pay {"x": "5"} -> Error: Not ready.',
    "sync {} -> OK",
    'pay {"x": "5"} -> Error: Not ready.',
    "login {} -> OK",
    'pay {"x": "5"} -> Error: Bad x.',
    'pay {"x": "5.00"} -> Error: Bad x.',
    'pay {"x": "$5"} -> Paid.',
    reward=1,
)
ORDER, FORMAT = "pay needs login first.", 'pay takes x like "$5".'


@pytest.mark.parametrize(
    ("editor", "edit"),
    [
        (InducedEditor(), Edit({"pay": f"Works. {FORMAT}"}, ORDER)),
        (InducedEditor(workflow=False), Edit({"pay": f"Works. {ORDER} {FORMAT}"})),
        (InducedEditor(descriptions=False), Edit({}, f"{ORDER} {FORMAT}")),
    ],
)
def test_the_induced_editor_notes_what_cured_an_error(editor, edit):
    assert asyncio.run(editor(MANUAL, [CURED], [], 0)) == edit


@pytest.mark.parametrize(("failed", "left"), [("save", "sync"), ("sync", "save")])
def test_it_guesses_at_a_silent_failure_and_not_what_brought_no_gain(failed, left):
    silent = episode('pay {"x": "$5"} -> Paid.', 'book {"x": "a"} -> Booked.')
    tried = [Tried(Edit(workflow=f"book needs {failed} afterwards."), 0.5, 0.5, False)]
    for seed in range(4):
        edit = asyncio.run(InducedEditor()(MANUAL, [CURED, silent], tried, seed))
        assert edit.workflow == f"book needs {left} afterwards. {ORDER}"


def test_the_llm_editor_sees_errors_and_earlier_edits_and_a_long_workflow_is_refused():
    def reply(messages, _):
        return "word " * 201 if "better workflow" in messages[0].content else "Description: New."

    model, tried = Scripted(reply), [Tried(Edit({"pay": "Earlier."}), 0.25, 0.5, True)]
    assert asyncio.run(LlmEditor(model)(MANUAL, [CURED], tried, 0)) == Edit({"pay": "New."})
    (prompt,) = (p[0].content for p in model.prompts if "description of pay" in p[0].content)
    assert 'pay {"x": "5.00"} gave Error: Bad x.' in prompt
    assert "0.25 to 0.50: Earlier." in prompt


@pytest.mark.parametrize("similarity", ["rouge", "tfidf"])
@pytest.mark.parametrize(("threshold", "kept"), [(0.6, [0, 2]), (0.99, [0, 1, 2])])
def test_near_duplicates_are_dropped_by_the_threshold(similarity, threshold, kept, caplog):
    start = "Book the big blue room on the top floor for"
    goals = [f"{start} Monday", f"{start} Friday", "Pay Ada what she is owed"]
    upcoming = itertools.cycle(goals)

    async def write(gold, offered, _):
        return [Scenario(goal=next(upcoming), gold=gold, offered=offered)]

    how = {"count": 4, "similarity": similarity, "threshold": threshold}
    made = asyncio.run(synthesise([tuple("abcd")], write, **how))
    assert [scenario.goal for scenario in made] == [goals[n] for n in kept]
    assert all(len(set(scenario.gold)) in (2, 3) for scenario in made)
    assert f"Only {len(kept)} of 4" in caplog.text


def test_an_llms_scenarios_are_parsed_and_an_echo_of_the_form_is_none():
    def made(reply):
        write = llm_writer(Scripted(lambda *_: reply), MANUAL.tools, lambda _: "")
        return asyncio.run(synthesise([("pay", "book")], write, count=2))

    two = made("1. **Background:** A trip.\n**Goal:** Book it.\n\nBackground: Debts\nGoal: Pay Al")
    assert list(map(str, two)) == ["A trip.\nTask: Book it.", "Debts\nTask: Pay Al"]
    with pytest.raises(JaxplanError, match="no usable scenario"):
        made("Background: <who is asking, and why>\nGoal: <what they ask for>")


REFINED = MANUAL.edited(Edit({"pay": "Takes dollars."}, "Call login before pay. Call sync last."))


def test_the_agent_reads_the_manual_and_refuses_one_for_other_tools():
    model = Scripted("Action: login")
    agent = manual_agent(AgentSetup(model=model), REFINED)
    asyncio.run(agent(turns.opening(SHOWN, "Task: Go.")))
    read = model.prompts[0][0].content
    assert "- pay(x: string)\n  Takes dollars.\n- book(x: string)\n  Works." in read
    assert read.endswith(REFINED.workflow)
    with pytest.raises(InputError, match="none of this task's tools"):
        asyncio.run(agent(turns.opening("Tidy the house.", "Task: Go.")))


def test_easytool_splits_a_task_once():
    model = Scripted("1. Log in.", "Action: login", "Action: save")
    agent, opening = easytool_agent(AgentSetup(model=model), MANUAL), turns.opening(SHOWN, "Go.")
    asyncio.run(agent(opening))
    asyncio.run(agent([*opening, Message("assistant", "Action: login"), turns.observed("OK")]))
    assert [prompt[2].content for prompt in model.prompts[1:]] == ["Go.\nSteps: 1. Log in."] * 2


def test_knowself_is_given_the_notes_on_the_tool_that_failed_and_only_when_it_asks(tmp_path):
    REFINED.save(path := epath.Path(tmp_path / "manual.json"))
    model = Scripted('Action: pay {"x": "5"}', turns.KNOWLEDGE, "Action: login")
    agent, opening = (
        knowself_agent(AgentSetup(model=model, knowledge=path)),
        turns.opening(SHOWN, ""),
    )
    first = asyncio.run(agent(opening))
    stuck = [*opening, Message("assistant", first.text), turns.observed("Error: Not ready.")]
    assert first.help == ()
    (rule,) = asyncio.run(agent(stuck)).help
    assert rule.answer == "pay: Takes dollars. Call login before pay."
