"""StableToolBench's queries, its server's protocol, and the judge of pairs."""

import asyncio
import collections
import json
import re

import jsonschema
import pytest

from jaxplan.core.errors import InputError, ServiceError
from jaxplan.core.records import Episode, Step
from jaxplan.envs.toolbench import server
from jaxplan.envs.toolbench.env import FILES, ToolBench
from jaxplan.envs.tools.judge import preference
from jaxplan.envs.tools.toolbox import Toolbox, ToolsConfig
from tests.helpers import Scripted, local_server

API = {
    "category_name": "Health and Fitness",
    "tool_name": "BMI Calc",
    "api_name": "/v1/Index",
    "api_description": " ",
    "required_parameters": [{"name": "ID", "type": "NUMBER", "description": "", "default": ""}],
    "optional_parameters": [],
}
QUERY = {"api_list": [API], "query": "Q", "relevant APIs": [["BMI Calc", "/v1/Index"]]}
CALL, KEY = 'v1_index_for_bmi_calc {"is_id": 7}', "a-secret-key"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLBENCH_KEY", KEY)
    monkeypatch.setattr(server, "_PAUSES", (0, 0))
    (path := tmp_path / FILES["G1_tool"]).parent.mkdir(parents=True)
    path.write_text(json.dumps([QUERY | {"query_id": 5}]))

    def served_at(url):
        env = ToolBench(tmp_path)
        config = ToolsConfig(server=f"{url}/virtual", safe=("all",))
        env.toolbox = Toolbox(config, lambda: Scripted("Unsure"))
        env.reset("G1_tool/5")
        return env

    return served_at


def test_a_call_reaches_the_server_in_its_protocol_after_a_retry(bench):
    heard, answers = [], [(429, {}), (200, {"error": "", "response": {"bmi": 21, "key": KEY}})]
    with local_server(lambda *request: heard.append(request) or answers.pop(0)) as url:
        env = bench(url)
        assert env.step(CALL).observation == '{"bmi": 21, "key": "[key]"}'
    names = {"category": "Health and Fitness", "tool_name": "bmi_calc", "api_name": "v1_index"}
    rest = {"tool_input": '{"is_id": 7}', "strip": "", "toolbench_key": KEY}
    assert heard == [("/virtual", names | rest)] * 2
    outcome = env.step('finish {"answer": "21"}')
    assert (outcome.reward, outcome.success, outcome.metrics["gold_tools"]) == (0.5, False, 1)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ((200, {"error": "No such id", "response": ""}), "Error: No such id"),
        ((200, b"<html>"), "Error: The API's reply is not JSON"),
        ((500, b""), "Error: The API failed."),
    ],
)
def test_an_apis_failure_goes_to_the_agent(bench, answer, told):
    with local_server(lambda *_: answer) as url:
        assert bench(url).step(CALL).observation.startswith(told)


@pytest.mark.parametrize("status", [404, 503])
def test_the_servers_failure_stops_the_run(bench, status):
    with local_server(lambda *_: (status, {})) as url:
        for use in (bench(url).check_toolbox, lambda: bench(url).step(CALL)):
            with pytest.raises(ServiceError, match=f"{status}.*tools.server"):
                use()


def test_the_check_calls_nothing_and_passes_on_the_main_server(bench):
    called = []

    def main_server(_, body):
        if body["api_name"] == "chat_with_user":
            return 500, b"Internal Server Error"
        try:
            called.append(json.loads(body["tool_input"] or "{}"))
        except ValueError:
            return 200, {"error": "Tool input parse error...\n", "response": ""}
        return 200, {"error": "", "response": "Made up by an LLM."}

    with local_server(main_server) as url:
        bench(url).check_toolbox()
    assert not called
    error = pytest.raises(ServiceError, match="not JSON")
    with local_server(lambda *_: (200, b"<html>")) as url, error:
        bench(url).check_toolbox()


def test_the_server_gets_only_calls_that_are_marked_safe(bench):
    heard = []
    with local_server(lambda *request: heard.append(request)) as url:
        env = bench(url)
        env.toolbox.config = env.toolbox.config.changed({"safe": ()})
        assert (env.step(CALL).observation, heard) == ("Unsure", [])
        with pytest.raises(InputError, match=r"tools\.safe=all"):
            env.check_toolbox()


def test_a_row_that_is_no_query_is_named(tmp_path):
    (path := tmp_path / FILES["G1_tool"]).parent.mkdir(parents=True)
    path.write_text(json.dumps([QUERY]))
    with pytest.raises(InputError, match=r"G1_tool.json.*query_id"):
        ToolBench(tmp_path)


def test_pairs_are_judged_in_both_orders():
    def episode(answer):
        step = Step("Task: Q", "", f'finish {{"answer": "{answer}"}}')
        return Episode("toolbench", "test", "t", "all", 0, False, (step,), "done")

    def fair(messages, _):
        return "1" if messages[0].content.index("GOOD") < messages[0].content.index("BAD") else "2"

    def won(judge, *answers):
        return asyncio.run(preference(Scripted(judge), *map(episode, answers)))

    assert (won(fair, "GOOD", "BAD"), won(fair, "BAD", "GOOD")) == (1, 0)
    assert won(lambda *_: "Assistant 1", "GOOD", "BAD") == 0.5
    assert won(lambda *_: "1 or 2", "GOOD", "BAD") is None


def test_the_real_queries(real_data):
    env = ToolBench(real_data / "toolbench")
    sizes = collections.Counter(map(env.task_type, env.tasks("test")))
    assert list(sizes.values()) == [163, 153, 158, 106, 124, 61]
    assert len(env.catalogue()) == 2490
    assert all(re.fullmatch(r"\w{1,64}", name, re.ASCII) for name in env.catalogue())
    for task in map(env.own_task, env.tasks("test")):
        assert set() < set(task.gold) <= set(task.offered)
    for tool in list(env.catalogue().values())[::25]:
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
