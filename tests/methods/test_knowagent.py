import asyncio
import dataclasses
import json

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import AgentSetup, InputError, JaxplanError, Turn
from jaxplan.core import turns
from jaxplan.core.action_knowledge import load_action_knowledge, save_action_knowledge
from jaxplan.data.readers import read_examples
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.hotpotqa.env import HotpotQa
from jaxplan.methods.knowagent import distil, prompt
from jaxplan.methods.knowagent.agent import knowagent_agent
from jaxplan.methods.knowagent.recipe import filtered, merged
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes
from jaxplan.rollout.metrics import order_rates
from tests.errands import GRAPH, Errands, episode
from tests.helpers import Scripted, chat

TASK = "0 clean mug"
GOOD = episode(TASK, "take mug", "wash mug", "drop mug")


def test_a_win_by_a_misordered_or_invalid_path_is_filtered():
    async def washes_first(history):
        return Turn(f"Action: {('wash', 'take', 'drop')[len(history) // 2 - 1]} mug")

    (misordered,) = play_episodes(Errands, washes_first, {"train": [TASK]})
    assert misordered.success
    others = [
        episode(TASK, "take mug", "sing", "drop mug"),
        episode(TASK, "take pen", "drop mug", valid=False),
        episode(TASK, "take mug", "drop mug", success=False),
        dataclasses.replace(GOOD, counts={"cut_replies": 1}),
    ]
    kept, dropped = filtered([GOOD, misordered, *others], {"all": GRAPH}, Errands())
    assert (kept, dropped) == ([GOOD], {"misordered": 1, "invalid": 2, "lost": 1, "cut off": 1})
    assert len(filtered([GOOD, misordered, *others], {}, Errands())[0]) == 4
    assert order_rates([misordered, others[0]], Errands()) == pytest.approx(
        {"unknown_action_rate": 1 / 6, "misordered_rate": 2 / 6}
    )


@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 4)), max_size=4)))
def test_after_any_rounds_each_task_has_its_shortest_path(rounds):
    pool = {}
    for found in rounds:
        pool = merged(pool, [episode(f"0 any {task}", *["go"] * n) for task, n in found])
    longest_first = sorted((pair for found in rounds for pair in found), key=lambda p: -p[1])
    assert {task[-1]: len(kept.steps) for task, kept in pool.items()} == dict(longest_first)


def test_the_prompt_has_the_graph_of_the_tasks_type_and_examples_with_paths():
    model, env = Scripted("Action: look"), Households()
    task = next(task for task in env.tasks("valid_seen") if env.task_type(task) == "heat")
    player = knowagent_agent(AgentSetup(model=model, make_env=Households))
    play_episodes(Households, player, {"valid_seen": [task]}, max_steps=1)
    instruction, _, *shown, _ = model.prompts[0]
    assert "Before you put, you must take and heat." in instruction.content
    assert "\ncool: (" not in instruction.content
    paths = [m.content.partition("\n")[0] for m in shown if m.role == "assistant"]
    assert paths.count("ActionPath: Start") == 2
    assert [*map(turns.verb, paths[-1].split("->")[2::2])] == ["take", "heat"]


def test_a_path_keeps_the_last_of_a_run_of_passing_actions():
    graph = Households().action_knowledge()["put"]
    actions = ["go to a", "go to b", "open b", "take c from b", "go to d"]
    assert (
        prompt.planning_path(graph, actions) == "ActionPath: Start->open b->take c from b->go to d"
    )


def test_the_written_knowledge_allows_all_that_the_expert_does_and_an_opening_shows_its_type():
    env = Households()
    knowledge = env.action_knowledge()
    for script, talk in demonstrate(
        Households, [*map(DemonstrationSpec, env.tasks("train")[:80])]
    ).items():
        assert (shown := env.shown_type(talk.messages[2].content)) == env.task_type(script.task)
        assert set(knowledge[shown].judge(turns.actions_in(talk.messages))) == {"allowed"}


def test_hotpotqas_graph_allows_nearly_all_of_the_authors_trajectories(real_data):
    graph = HotpotQa(str(real_data / "hotpotqa")).action_knowledge()["all"]
    path = max((real_data / "knowagent/Self-Learning").glob("*/datas/*[Hh]otpot*"))
    verdicts = [
        verdict
        for talk in read_examples(path)
        for verdict in graph.judge(turns.actions_in(talk.messages))
    ]
    assert len(verdicts) > 300
    assert verdicts.count("allowed") > 0.95 * len(verdicts)
    assert graph.judge(["Lookup[a]", "Finish[b]", "Search[c]", "Ask[d]"]) == [
        *("misordered", "allowed", "misordered", "unknown")
    ]


def test_an_llm_distils_a_graph_and_a_reply_out_of_form_is_asked_for_again():
    teacher = Scripted(
        "Sure!",
        "1. **take THING**: picks it up\n- wash THING: cleans it\n- drop THING: ends the errand",
        *("none", "Take.", "wash, sing", "wash, drop", "Not take.", "drop", "None"),
    )
    graph = asyncio.run(distil.distil(teacher, chat("i", "OK", "o", "Action: take mug")))
    assert graph.start == GRAPH.start
    assert [(a.form, a.meaning, a.next) for a in graph.actions] == [
        (a.form, a.meaning, a.next) for a in GRAPH.actions
    ]
    with pytest.raises(JaxplanError, match="stronger teacher"):
        asyncio.run(distil.distil(Scripted(lambda *_: "Sure!"), chat("i", "OK", "o")))


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), min_size=1, max_size=5))
def test_an_induced_graph_allows_the_paths_that_it_came_from(paths):
    graph = distil.induce(paths)
    assert {verdict for path in paths for verdict in graph.judge(path)} == {"allowed"}
    assert graph.judge(["e"]) == ["unknown"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"start": ["go"], "actions": [{"form": "go X", "next": ["og"]}]}, "Did you mean 'go'"),
        ({"start": ["go"], "actions": [{"form": "go", "nxt": []}]}, "action 1: Unknown key 'nxt'"),
        ({"start": ["go"], "actions": [{"form": "go"}, {"form": "Go[X]"}]}, "the same word"),
        ({"actions": [{"form": "go"}]}, '"start" must list'),
        ({"start": "go", "actions": [{"form": "go"}]}, "list of verbs"),
        ([], 'needs "start"'),
    ],
)
def test_a_file_of_action_knowledge_loads_back_and_a_mistake_in_one_is_named(
    tmp_path, graph, message
):
    save_action_knowledge(path := epath.Path(tmp_path / "mine.json"), {"all": GRAPH})
    assert load_action_knowledge(path) == {"all": GRAPH}
    path.write_text(json.dumps({"types": {"put": graph}}))
    with pytest.raises(InputError, match=rf"mine.json, type 'put'.*{message}"):
        load_action_knowledge(path)
