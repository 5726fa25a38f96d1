"""jaxplan's server on a real socket, with OpenAI's own client."""

import concurrent.futures
import contextlib
import copy
import http.client
import json
import os
import re
import signal
import threading
import time
import urllib.parse

import openai
import pytest

import jaxplan
from jaxplan.agents.responders import AgentResponder, ModelResponder
from jaxplan.cli.main import main
from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.inference.serving.config import ServeConfig
from jaxplan.inference.serving.server import KEY_VARIABLE, Server
from jaxplan.methods.knowself.rules import Rule
from tests.chat_formats import ScriptedEngine, published_formats
from tests.desk import RULES, TOOLS, clerk
from tests.helpers import WORDS
from tests.processes import in_process, run_commands, wait_until

HELLO, ALPHA = ([{"role": "user", "content": text}] for text in ("Hello", "It is about Alpha"))


@contextlib.contextmanager
def serving(responder, **config):
    with (
        contextlib.closing(Server("127.0.0.1", 0)) as server,
        server.ready(responder, "desk", ServeConfig(**config)) as running,
    ):
        (thread := threading.Thread(target=server.run, args=[running])).start()
        try:
            with openai.OpenAI(base_url=server.url, api_key="key", max_retries=0) as client:
                yield client
        finally:
            running.should_exit = running.force_exit = True
            thread.join()


@pytest.fixture(scope="module")
def desk():
    with serving(agent := clerk(), max_requests=3, max_bytes=50_000) as client:
        yield client, agent.engine


def ask(client, messages=HELLO, **more):
    return client.chat.completions.create(model="any", messages=messages, **more)


def connected(client, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(urllib.parse.urlparse(str(client.base_url)).netloc)
    connection.request(method, path, body, headers)
    return connection


def raw(client, *request, **headers):
    with contextlib.closing(connected(client, *request, **headers)) as connection:
        return (reply := connection.getresponse()).status, json.load(reply)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_lookup_stays_inside_its_request_and_is_named_beside_the_reply(desk):
    reply = ask(desk[0], ALPHA, tools=TOOLS)
    (choice,) = reply.choices
    (call,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "route",
        {"queue": "north"},
    )
    entry = {"text": RULES[0].text, "title": "", "source": "desk.md, line 1"}
    assert reply.knowledge == [{"query": "Alpha"} | entry]
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens > 0
    assert ask(desk[0]).knowledge == []
    assert ask(desk[0], ALPHA, stop="ph").knowledge == reply.knowledge
    assert ask(desk[0], [{"role": "user", "content": "about Zeta"}]).knowledge[0]["text"] is None
    assert [model.id for model in desk[0].models.list()] == [desk[0].models.retrieve("desk").id]


@pytest.mark.parametrize("messages", [HELLO, ALPHA])
def test_a_stream_adds_up_to_the_whole_reply(desk, messages):
    whole, options = (
        ask(desk[0], messages, tools=TOOLS),
        {"stream_options": {"include_usage": True}},
    )
    with desk[0].chat.completions.stream(
        model="m", messages=messages, tools=TOOLS, **options
    ) as own:
        pieces = [event.delta for event in own if event.type == "content.delta"]
        streamed = own.get_final_completion()
    ours, theirs = (each.choices[0].message for each in (streamed, whole))
    assert "".join(pieces) == (theirs.content or "")
    assert len(pieces) > 5 or theirs.tool_calls
    assert [c.function.arguments for c in ours.tool_calls or ()] == [
        c.function.arguments for c in theirs.tool_calls or ()
    ]
    assert streamed.usage == whole.usage


def test_tool_choice_forces_a_call_or_forbids_it(desk):
    def calls(messages, choice):
        found = (
            ask(desk[0], messages, tools=TOOLS, tool_choice=choice).choices[0].message.tool_calls
        )
        return [call.function.arguments for call in found or ()]

    assert calls(HELLO, "required") == ['{"queue": "forced"}']
    assert calls(ALPHA, "none") == []
    assert desk[1].prompts[-1][1] == ()


HARMONY = (
    "<|channel|>analysis<|message|>It is north.<|end|><|start|>assistant<|channel|>commentary"
    "<|message|>One moment.<|end|><|start|>assistant<|channel|>commentary to=functions.route "
    '<|constrain|>json<|message|>{"queue":"7"}<|call|>'
)
GEMMA = (
    "<|channel>thought\nIt is north.\n<channel|>One moment."
    '<|tool_call>call:route{queue:<|"|>7<|"|>}<tool_call|><|tool_response>'
)
QWEN = (
    "It is north.\n</think>\n\nOne moment.\n\n<tool_call>\n<function=route>\n"
    "<parameter=queue>\n7\n</parameter>\n</function>\n</tool_call><|im_end|>"
)
OLMO = 'It is north.\n</think>\n\nOne moment.<function_calls>route(queue="7")</function_calls></s>'


@pytest.mark.parametrize(
    ("name", "script", "shown"),
    [
        ("gptoss", HARMONY, "Reasoning: high"),
        ("gemma4_v10", GEMMA, "<|think|>"),
        ("qwen3_5_nothink", QWEN, "assistant\n<think>\n"),
        ("olmo3_think", OLMO, '<functions>[{"type"'),
    ],
    ids=lambda value: value[:10],
)
def test_each_dialect_is_served_whole_and_streamed_and_its_turn_can_be_sent_back(
    needed, name, script, shown
):
    engine = ScriptedEngine(published_formats(needed)(name), script)
    asked = {"tools": TOOLS, "reasoning_effort": "high"}
    with serving(ModelResponder(engine)) as client:
        (choice,) = ask(client, **asked).choices
        assert shown in engine.prompt
        deltas = [chunk.choices[0].delta for chunk in ask(client, stream=True, **asked)]
        (call,) = choice.message.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": "It went there."}
        engine.script = script.removeprefix("<|channel>thought\n")
        ask(client, [*HELLO, choice.message.model_dump(exclude_none=True), result], **asked)
    said = (choice.message.reasoning_content, choice.message.content, choice.finish_reason)
    assert said == ("It is north.", "One moment.", "tool_calls")
    assert (call.function.name, call.function.arguments) == ("route", '{"queue": "7"}')
    for field, whole in zip(("reasoning_content", "content"), said, strict=False):
        pieces = [piece for delta in deltas if (piece := getattr(delta, field, None))]
        assert "".join(pieces) == whole
        assert len(pieces) > 5
    streamed = [each.function.arguments for delta in deltas for each in delta.tool_calls or ()]
    assert streamed == [call.function.arguments]
    assert all(part in engine.prompt for part in [*said[:2], result["content"]])


def test_reasoning_effort_is_refused_by_a_model_that_can_t_think(needed):
    engine = ScriptedEngine(published_formats(needed)("phi3"), "Yes.<|end|>")
    with (
        serving(ModelResponder(engine)) as client,
        pytest.raises(openai.BadRequestError, match="Drop reasoning_effort"),
    ):
        ask(client, reasoning_effort="low")


def test_an_agent_framework_runs_its_tools_through_the_server(desk):
    import smolagents

    @smolagents.tool
    def route(queue: str) -> str:
        """Routes a ticket.

        Args:
            queue: Its queue.
        """
        return f"sent to {queue}"

    def reply(last, begun, bias, usual=desk[1].reply):
        if sent := re.search(r"sent to \w+", last.content):
            call = json.dumps({"name": "final_answer", "arguments": {"answer": sent[0]}})
            return f"<tool_call>\n{call}\n</tool_call>".removeprefix(begun)
        start, opening = begun.partition(turns.KNOWLEDGE_CLOSE)[::-2]
        return usual(last, opening + turns.KNOWLEDGE_CLOSE if start else "", bias).removeprefix(
            start
        )

    model = smolagents.OpenAIModel("desk", api_base=str(desk[0].base_url), api_key="key")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(desk[1], "reply", reply)
        agent = smolagents.ToolCallingAgent([route], model, max_steps=3, verbosity_level=-1)
        assert agent.run("A ticket about Beta") == "sent to south"


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, "invalid_json"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "invalid_json"),
        ({"messages": []}, 400, "invalid_value"),
        ({"messages": [{"role": "wizard", "content": "x"}]}, 400, "invalid_value"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "invalid_value",
        ),
        ({"tools": [{"type": "function"}]}, 400, "invalid_value"),
        ({"tool_choice": "required"}, 400, "invalid_value"),
        ({"max_tokens": 0}, 400, "invalid_value"),
        ({"n": 2}, 400, "unsupported_parameter"),
        ({"temprature": 1}, 400, "unknown_parameter"),
        ({"user": "x" * 60_000}, 413, "request_too_large"),
        (
            {"messages": [{"role": "user", "content": "endless"}], "stream": True},
            400,
            "context_length_exceeded",
        ),
        ({"messages": [{"role": "user", "content": "crash"}]}, 500, "internal_error"),
    ],
)
def test_a_bad_request_gets_openai_s_error_and_the_server_goes_on(desk, body, status, code):
    body = body if isinstance(body, bytes) else json.dumps({"messages": HELLO} | body)
    found, answer = raw(desk[0], "POST", "/v1/chat/completions", body)
    assert (found, answer["error"]["code"]) == (status, code)
    assert answer["error"].keys() == {"message", "type", "param", "code"}
    assert "secret" not in answer["error"]["message"]
    assert ask(desk[0]).choices[0].finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_place(desk, stream):
    (client, engine), body = desk, json.dumps({"messages": HELLO, "stream": stream})
    engine.is_held = True
    try:
        waiting = [connected(client, "POST", "/v1/chat/completions", body) for _ in range(3)]
        until(lambda: engine.running == 3)
        with pytest.raises(openai.RateLimitError):
            ask(client)
        assert raw(client, "GET", "/health") == (200, {"status": "ok", "requests": 3})
        for connection in waiting:
            connection.close()
        until(lambda: engine.running == 0 == raw(client, "GET", "/health")[1]["requests"])
    finally:
        engine.is_held = False


def test_without_a_key_only_loopback_is_served(desk, monkeypatch, capsys):
    assert raw(desk[0], "GET", "/v1/models", Host="pages.example")[0] == 403
    assert raw(desk[0], "GET", "/v1/other")[1]["error"]["code"] == "unknown_url"
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    assert main(["serve", "model", "--host", "0.0.0.0"]) == 2
    assert KEY_VARIABLE in capsys.readouterr().err
    monkeypatch.setenv(KEY_VARIABLE, "right")
    with serving(clerk()) as client:
        with pytest.raises(openai.AuthenticationError):
            ask(client)
        assert ask(client.with_options(api_key="right")).choices
        assert raw(client, "GET", "/health")[0] == 200


def test_markers_and_control_tokens_in_a_request_or_an_entry_stay_text(model):
    (tokenizer := copy.deepcopy(model.chat.tokenizer)).add_tokens(["<tool_call>"])
    chat = ChatFormat(tokenizer)
    live = {*turns.SITUATION_TOKENS, "<tool_call>", chat.decode([chat.end_of_turn])}

    def counts(text):
        earlier = [{"role": role, "content": text} for role in ("system", "user", "assistant")]
        with serving(agent := clerk([Rule(f"Alpha {text}")])) as client:
            assert ask(client, [*earlier, *ALPHA]).knowledge[0]["text"] == f"Alpha {text}"
        ids = chat.prompt(agent.engine.prompts[-1][0])
        assert chat.decode(ids).count(text) == 4
        return {token: ids.count(chat.tokenizer.convert_tokens_to_ids(token)) for token in live}

    assert counts(" ".join(sorted(live))) == counts("harmless")


def test_another_method_s_agent_gives_its_last_try_and_names_its_rule():
    async def agent(history):
        tries = f"Action: a\n{turns.reflection('No.')}\nAction: b"
        return jaxplan.Turn(tries, [jaxplan.Help("knowledge", "", "A rule.")])

    with serving(AgentResponder(None, lambda model: agent)) as client:
        reply = ask(client)
    assert (reply.choices[0].message.content, reply.knowledge[0]["text"]) == (
        "Action: b",
        "A rule.",
    )


def test_64_clients_at_once_get_what_the_model_writes_for_each_alone(model):
    chats = [
        [{"role": "user", "content": " ".join(WORDS[n % 11 :] * (1 + n // 11))}] for n in range(64)
    ]
    engine = jaxplan.Engine(model)

    def reply(n):
        if n % 2:
            return ask(client, chats[n], max_tokens=12).choices[0].message.content
        chunks = ask(client, chats[n], max_tokens=12, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with (
        serving(ModelResponder(engine)) as client,
        concurrent.futures.ThreadPoolExecutor(64) as pool,
    ):
        together, alone = list(pool.map(reply, range(64))), list(map(reply, range(64)))
    assert (
        together
        == alone
        == [text.strip() for text in jaxplan.generate(model, chats, max_tokens=12)]
    )
    assert len(set(alone)) > 5


def test_sigterm_lets_the_running_request_finish(model, tmp_path):
    folder, log = jaxplan.save_model(model, tmp_path / "model"), tmp_path / "log"
    process = in_process(run_commands, [["serve", folder, "--port", "0"]], {}, log)
    wait_until(lambda: log.exists() and "/v1" in log.read_text(), process)
    client = openai.OpenAI(base_url=re.findall(r"http\S+", log.read_text())[0], api_key="none")
    expected = ask(client, max_tokens=400).choices[0].message.content
    chunks = ask(client, max_tokens=400, stream=True)
    os.kill(process.pid, signal.SIGTERM)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    process.join(30)
    assert process.exitcode == 0


def test_knowledge_is_refused_for_a_model_that_can_t_ask(tmp_path, capsys):
    from tests.families import write_family

    (handbook := tmp_path / "handbook.md").write_text("A rule.")
    write_family("llama3", folder := tmp_path / "model")
    assert (
        main(["serve", str(folder), "--port=0", f"--knowledge={handbook}", "--config.mesh.fsdp=1"])
        == 2
    )
    assert "has not learned to ask" in capsys.readouterr().err
