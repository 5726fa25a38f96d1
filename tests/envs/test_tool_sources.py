"""A user's tools: where they come from, which are run, and what the agent is told."""

import json
import pathlib
import sys

import pytest

from jaxplan.core import usage
from jaxplan.core.errors import InputError, JaxplanError, NoReplyError, ServiceError
from jaxplan.core.records import Turn
from jaxplan.core.tools import Scenario
from jaxplan.envs.tools.env import Equipped
from jaxplan.envs.tools.own import OwnTools
from jaxplan.envs.tools.toolbox import Toolbox, ToolsConfig
from jaxplan.rollout.episodes import play_episodes
from tests import toolkit
from tests.helpers import Scripted, write_rows


@pytest.fixture
def functions(tmp_path):
    (path := tmp_path / "mine.py").write_text(toolkit.SOURCE)
    return str(path)


def maker(*source, model=None, gold=(), **settings):
    box = Toolbox(ToolsConfig(source=source, **settings), model and (lambda: model))
    task = Scenario(goal="Do it.", gold=gold, offered=tuple(box.own_tools))
    return Equipped(OwnTools, box, {"task": task})


def started(*source, **settings):
    env = maker(*source, **settings)()
    env.reset("task")
    return env


def said(env, action):
    outcome = env.step(action)
    assert outcome.valid != outcome.observation.startswith("Error: ")
    return outcome.observation


def test_functions_become_tools_whose_calls_are_checked_and_converted(functions):
    env = started(functions, safe=("weekday", "add"))
    assert list(env.catalogue()) == ["weekday", "add", "erase", "misbehave"]
    assert env.catalogue()["weekday"].description == "Names a day."
    assert said(env, 'weekday {"day": "2024-02-29", "short": true}') == "Thu"
    assert said(env, 'add {"a": 2, "b": 3}') == '{"sum": 5}'
    assert "'b' is a required property" in said(env, 'add {"a": 2}')
    assert "at a, '2' is not of type 'integer'" in said(env, 'add {"a": "2", "b": 3}')
    assert "Did you mean 'weekday'?" in said(env, "weekdays {}")
    assert "JSON object" in said(env, "add(2, 3)")


def test_a_module_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_tools.py").write_text("KEY = 'a-secret'")
    (tmp_path / "odd.py").write_text(toolkit.ODD_SOURCE)
    env = started(str(tmp_path / "odd.py"), safe=("square", "count"))
    assert list(env.catalogue()) == ["square", "count"]
    assert "a-secret" not in env.instruction()
    assert (said(env, 'square {"n": 3}'), said(env, 'count {"n": 2}')) == ("9", "[0, 1]")


def test_a_tool_that_is_not_marked_safe_is_replayed_or_simulated_and_never_run(functions, tmp_path):
    row = {"tool": "erase", "arguments": {"path": "a"}, "result": {"gone": 1}}
    replay, model = str(write_rows(tmp_path / "calls.jsonl", [row])), Scripted("made up")
    env = started(functions, replay=replay, model=model)
    with usage.counting() as counts:
        assert said(env, 'erase {"path": "a"}') == '{"gone": 1}'
        assert said(env, 'erase {"path": "b"}') == "made up"
        env.toolbox.config = env.toolbox.config.changed({"simulate": False})
        assert "is not run here" in said(env, 'erase {"path": "c"}')
    assert counts == {"replayed_calls": 1, "simulated_calls": 1, "unanswered_calls": 1}
    assert 'erase {"path": "a"} gave {"gone": 1}' in model.prompts[0][0].content
    assert sys.modules["jaxplan_tools_mine"].calls == []
    said(started(functions, safe=("erase",)), 'erase {"path": "d"}')
    assert sys.modules["jaxplan_tools_mine"].calls == ["d"]


@pytest.mark.parametrize(
    ("how", "start", "end"),
    [
        ("hang", "Error: misbehave gave no result in 0.3 seconds.", "seconds."),
        ("exit", "Error: RuntimeError: SystemExit(3)", ")"),
        ("raise", "Error: ValueError: bad bad", "[cut: 100 of 4,000,019 characters]"),
        ("flood", "xxx", "[cut: 100 of 10,000,000 characters]"),
    ],
)
def test_a_tool_that_misbehaves_gives_a_bounded_reply(functions, how, start, end):
    timeout = 0.3 if how == "hang" else 30
    env = started(functions, safe=("misbehave",), timeout=timeout, max_characters=100)
    reply = said(env, f'misbehave {{"how": "{how}"}}')
    assert (reply.startswith(start), reply.endswith(end), len(reply) < 140) == (True,) * 3


def function(name="f", **parameters):
    schema = {"type": "object"} | parameters
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([function("g"), function("g")], r"Two tools are named g: .*tool 1 and .*tool 2"),
        ([function(properties={"a": {"type": "text"}})], "schema of f is malformed: at prop"),
        ([function(required="a")], "schema of f is malformed: at required"),
        ([function(type="array")], "schema of f is malformed"),
        ([function(properties={"a": {"$ref": "other.json"}})], "'other.json' is not in the"),
        ([function(properties={"a": {"$ref": "#/$defs/a"}})], "schema of f is malformed"),
        ([function("two words")], "'two words' can't be a tool's name"),
        ([function("finish")], "Rename that tool"),
        ([{"description": "x"}], 'tool 1: a tool needs a "name"'),
        ({"api_list": [{}], "tool_name": "t"}, "API 1"),
        ([{"name": "a", "paramters": {}}], 'a has "paramters"'),
        ([{"name": "a", "parameters": {"city": {"type": "string"}}}], "schema of a is malformed"),
        ([], "has no tools"),
    ],
)
def test_a_bad_file_of_tools_is_refused_by_name(tmp_path, content, message):
    (path := tmp_path / "tools.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        started(str(path))


def test_only_a_known_tool_that_can_run_may_be_marked_safe(tmp_path, functions):
    (path := tmp_path / "tools.json").write_text(json.dumps([function()]))
    with pytest.raises(InputError, match="f is only a schema"):
        started(str(path), safe=("f",))
    with pytest.raises(InputError, match="Did you mean 'add'"):
        started(functions, safe=("ad",))


def test_a_folder_of_toolbench_files(tmp_path):
    parameter = {"name": "From", "type": "NUMBER", "description": "A year", "default": "1990"}
    api = {"name": "7 Day Chart", "description": "Hits.", "required_parameters": [parameter]}
    (tmp_path / "Music").mkdir()
    (tmp_path / "Music/top.json").write_text(json.dumps({"tool_name": "Top-40", "api_list": [api]}))
    (tool,) = started(str(tmp_path)).catalogue().values()
    assert str(tool) == (
        '- get_7_day_chart_for_top_40(is_from: {"type": "number", "description": "A year", '
        '"examples": ["1990"]})\n  Hits.'
    )


def test_an_mcp_server(tmp_path):
    source = f"mcp:{sys.executable} {pathlib.Path(toolkit.__file__)} {tmp_path / 'touched'}"
    env = started(source, safe=("divide", "crash"), simulate=False)
    with env.toolbox.stack:
        assert "- divide(a: integer, b: integer)\n  Divides." in env.instruction()
        assert said(env, 'divide {"a": 1, "b": 4}') == "0.25"
        assert said(env, 'divide {"a": 1, "b": 0}').startswith("Error: ")
        assert "is not run here" in said(env, "touch {}")
        assert not (tmp_path / "touched").exists()
        with pytest.raises(ServiceError, match="went away"):
            env.step("crash {}")


def test_an_mcp_server_that_does_not_start(tmp_path):
    box = Toolbox(ToolsConfig(source=(f"mcp:{tmp_path / 'absent'}",)))
    with box.stack, pytest.raises(InputError, match="Can't list the tools"):
        _ = box.own_tools


@pytest.mark.parametrize(
    ("verdicts", "reward"),
    [
        (["**Solved**."], 0.75),
        (["Partially solved", "It isn't solved.", "Verdict: Unsolved, alas"], 0.25),
        (["**Not** solved", "Solved only in part", "Solved. No, unsolved."], None),
        (["Solved or unsolved?", "Unsure"], 0.5),
        (["Well.", "Hm.", ""], None),
    ],
)
def test_a_scenario_scores_the_verdict_and_its_gold_tools(functions, verdicts, reward):
    env = started(functions, safe=("add",), gold=("add", "weekday"), model=Scripted(*verdicts))
    env.step('add {"a": 1, "b": 1}')
    env.step("weekday {}")
    if reward is None:
        with pytest.raises(NoReplyError, match="no verdict"):
            env.step('finish {"answer": 2}')
    else:
        outcome = env.step('finish {"answer": 2}')
        assert (outcome.done, outcome.reward) == (True, reward)


def test_a_judge_that_fails_stops_the_run_and_loses_no_episode(functions):
    def broke(*_):
        raise JaxplanError("The budget is used up.")

    async def finish(_):
        return Turn('Action: finish {"answer": "x"}')

    with pytest.raises(JaxplanError, match="budget"):
        play_episodes(maker(functions, model=Scripted(broke)), finish, {"test": ["task"]})
