"""The endpoint against mocks of what real services do: think, call tools, refuse and truncate."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import replies
from jaxplan.core.asking import ask
from jaxplan.core.errors import (
    ContextOverflowError,
    FilteredError,
    InputError,
    NoReplyError,
)
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Message, ToolCall
from jaxplan.core.terminal import well_formed
from jaxplan.inference.remote.connection import UnavailableError
from jaxplan.inference.remote.messages import to_openai
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.writers import LlmWriter
from tests.chat_mocks import endpoint_at, fails, generated, keeping, key, says, serving, together  # noqa: F401

THOUGHT, ANSWER = "The last STOP tells me" + " more" * 400, "Action: go STOP made up"
FORMS = ("reasoning_content", "reasoning", "inline", "parts", "counted", "in_total", "error")


def thinker(form, context=10**6):
    """A word is a token. The limit and the stop strings apply to the thinking too."""

    def answer(body):
        if (limit := body.get("max_completion_tokens", context)) > context:
            return fails(400, f"This model's maximum context length is {context} tokens.")
        words = f"{THOUGHT} | {ANSWER}".split()
        text, finish = " ".join(words[:limit]), "length" if limit < len(words) else "stop"
        for stop in (stop for stop in body.get("stop", ()) if stop in text):
            text, finish = text.partition(stop)[0], "stop"
        thought, ended, said = text.partition(" | ")
        if form == "error" and finish == "length":
            return fails(400, "Could not finish: max_tokens or model output limit was reached.")
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        message = {
            "reasoning_content": {"reasoning_content": thought, "content": said or None},
            "reasoning": {"reasoning": thought, "content": said},
            "inline": {"content": f"<think>{thought}{'</think>' * bool(ended)}{said}"},
            "parts": {"content": [thinking, {"type": "text", "text": said}]},
        }.get(form, {"content": said})
        status, reply = says(message, finish, written=len(text.split()))
        if form == "counted":
            reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": len(thought.split())}
        if form == "in_total":
            total = 7 + len(text.split())
            reply["usage"] |= {"completion_tokens": len(said.split()), "total_tokens": total}
        return status, reply

    return answer


def asked(endpoint, question="a", **options):
    def parse(reply):
        return reply if reply.startswith("Action") else None

    return asyncio.run(ask(endpoint, question, parse, about="it", max_tokens=64, **options))


def test_a_request_that_breaks_a_working_server_is_one_episodes_fault():
    def answer(body):
        is_broken = is_down or body["messages"][0]["content"] == "odd"
        return fails(500, "Failed to parse input") if is_broken else says("Action: go")

    is_down = False
    with serving(answer) as server:
        endpoint = endpoint_at(server.url, retries=0)
        with pytest.raises(NoReplyError, match="Failed to parse input"):
            asked(endpoint, "odd")
        assert asked(endpoint) == "Action: go"
        is_down = True
        with pytest.raises(UnavailableError):
            asked(endpoint, "odd")


@pytest.mark.parametrize("ending", ["abort", "error", "insufficient_system_resource"])
def test_a_reply_that_the_server_broke_off_is_not_used(ending):
    with serving(lambda _: says("Action: go to sh", ending)) as server, pytest.raises(NoReplyError):
        asked(endpoint_at(server.url))


# Thinking


@pytest.mark.parametrize("form", FORMS)
def test_a_model_that_thinks_gets_room_and_no_stop_string_cuts_its_thought(form):
    with serving(thinker(form)) as server:
        endpoint = endpoint_at(server.url)
        first, learning = generated(endpoint, "a", stop=("STOP",))[0], len(server.requests)
        assert generated(endpoint, "b", stop=("STOP",))[0] == first
    shown = THOUGHT if form in FORMS[:4] else ""
    assert (replies.split_reasoning(first.text), first.cut) == ((shown, "Action: go"), False)
    assert learning <= 3
    assert len(server.requests) == learning + 1


@pytest.mark.parametrize("form", FORMS)
def test_the_preflight_finds_that_a_teacher_thinks_and_its_reader_gets_the_answer(form):
    with serving(thinker(form)) as server:
        asyncio.run((teacher := endpoint_at(server.url)).check())
        assert [asked(teacher, question) for question in "ab"] == [ANSWER] * 2
    assert [request["max_completion_tokens"] for request in server.requests] == [1, 8256, 8256]


def test_requests_that_wait_their_turn_gain_from_what_the_first_learned():
    with serving(thinker("hidden")) as server:
        together(endpoint_at(server.url, concurrency=1), "abcde")
    assert len(server.requests) == 6


@pytest.mark.parametrize("form", [*FORMS, "hidden"])
@pytest.mark.parametrize("room", [0, 100, 343])  # With the last, one word of the answer fits.
def test_too_little_room_names_the_key_and_more_goes_on(form, room, tmp_path):
    with serving(thinker(form)) as server:
        with pytest.raises(InputError, match=rf"Raise teacher\.thinking_tokens, which is {room},"):
            asked(keeping(tmp_path, server.url, section="teacher", thinking_tokens=room))
        assert len(server.requests) == 2
        assert asked(keeping(tmp_path, server.url, thinking_tokens=1000)) == ANSWER
        assert asked(keeping(tmp_path, server.url, budget=0)) == ANSWER


def test_a_long_answer_after_thinking_is_only_cut():
    long = {"reasoning": "Hm.", "content": "and on " * 300}
    with serving(says(long, "length")) as server:
        assert generated(endpoint_at(server.url))[0].cut


def test_room_that_the_context_lacks_is_no_overflow_but_a_long_prompt_is():
    with serving(thinker("reasoning", context=4096)) as server:
        assert asked(endpoint_at(server.url)) == ANSWER
    server = serving(thinker("reasoning"), fails(400, "The prompt is too long."))
    with server as running, pytest.raises(ContextOverflowError):
        generated(endpoint_at(running.url))


def test_an_empty_thinking_block_is_no_thinking():
    with serving(says("<think>\n\n</think>\n\ngo")) as server:
        together(endpoint_at(server.url, concurrency=1), "ab")
    assert server.requests[1]["max_completion_tokens"] == 256


# Teachers


def test_a_rejected_reply_is_not_the_last_word_and_an_accepted_one_is_not_paid_twice(tmp_path):
    with serving(*[says("Well...")] * 4, says("Action: 1"), says("Action: 2")) as server:
        answers = [asked(keeping(tmp_path, server.url)) for _ in range(3)]
    assert (answers, len(server.requests)) == ([None, "Action: 1", "Action: 1"], 5)


def test_a_merge_that_failed_is_asked_for_again_once_the_teacher_is_mended(tmp_path):
    def merged(url):
        writer = LlmWriter(keeping(tmp_path, url))
        return asyncio.run(writer.merge([Rule("When lost, look."), Rule("When stuck, look.")]))

    with serving(says("They are alike.")) as server:
        assert merged(server.url) == [Rule("When lost, look. When stuck, look.")]
    with serving(says("MERGE 1 2: Always look.")) as server:
        assert merged(server.url) == [Rule("Always look.")]


def test_a_teachers_outage_is_an_error_but_one_empty_greedy_reply_is_not():
    with serving(says("")) as server, pytest.raises(NoReplyError):
        asked(endpoint_at(server.url))
    with serving(lambda body: says("Action: 1" * bool(body["temperature"]))) as server:
        assert asked(endpoint_at(server.url)) == "Action: 1"


def test_a_filtered_question_ends_an_episode_and_does_not_block_a_stage(caplog):
    with serving(says("", "content_filter")) as server:
        assert asked(endpoint_at(server.url)) is None
        with pytest.raises(FilteredError):
            asked(endpoint_at(server.url), in_episode=True)
    assert (len(server.requests), "left unanswered" in caplog.text) == (2, True)


# Messages


def function(arguments, name="go"):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ({"tool_calls": [{"function": function('{"to": "é"}')}]}, [{"to": "é"}]),
        ({"tool_calls": [{"function": function(a)} for a in ({"n": 1}, "")]}, [{"n": 1}, {}]),
        ({"function_call": function('{"n": 1}')}, [{"n": 1}]),
        ({"tool_calls": [{"function": function('{"n": ')}]}, []),
    ],
)
def test_native_calls_reach_the_parser(message, arguments):
    with serving(says(message | {"content": None, "reasoning": "Hm."}, "tool_calls")) as server:
        said = replies.parse_turn(generated(endpoint_at(server.url))[0].text)
    assert (said.reasoning, said.tool_calls) == ("Hm.", tuple(ToolCall("go", a) for a in arguments))


def test_calls_and_results_are_sent_in_openais_form_and_reasoning_is_not(tmp_path):
    def history(place):
        calls = (ToolCall("go", {"to": place}, "call_1"), ToolCall("look"))
        return [
            Message("user", "Go."),
            Message("assistant", "", reasoning="Hm.", tool_calls=calls),
            Message("tool", "There.", tool_call_id="call_1"),
            Message("tool", "A desk."),
        ]

    with serving(says("x")) as server:
        for place in ("hall", "den", "hall"):
            asyncio.run(keeping(tmp_path, server.url).generate(history(place), Sampling()))
    calls = [
        {"id": "call_1", "type": "function", "function": function('{"to": "hall"}')},
        {"id": "c00001001", "type": "function", "function": function("{}", "look")},
    ]
    assert len(server.requests) == 2
    assert server.requests[0]["messages"] == [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": "There.", "tool_call_id": "call_1"},
        {"role": "tool", "content": "A desk.", "tool_call_id": "c00001001"},
    ]


TEXTS = st.text(st.sampled_from(" \na\ud83d\ude00"), max_size=3)
IDS = st.sampled_from(["", "a", "b"])
CALLS = st.lists(st.builds(ToolCall, st.just("go"), st.fixed_dictionaries({"to": TEXTS}), IDS))
MESSAGES = st.builds(Message, st.sampled_from(["user", "tool"]), TEXTS, tool_call_id=IDS) | (
    st.builds(Message, st.just("assistant"), TEXTS, tool_calls=CALLS.map(tuple))
)


@given(st.lists(MESSAGES, max_size=6))
def test_whatever_is_sent_can_be_encoded_is_not_empty_and_answers_a_call(messages):
    rows, unanswered = to_openai(messages), []
    json.dumps(rows, ensure_ascii=False).encode()
    for row, message in zip(rows, messages, strict=True):
        assert len(row.get("tool_calls", ())) == len(message.tool_calls)
        assert message.tool_calls or row["content"].strip()
        unanswered += [call["id"] for call in row.get("tool_calls", ())]
        if row["role"] == "tool":
            unanswered.remove(row["tool_call_id"])


@given(st.text())
def test_sound_text_is_sent_as_it_is(text):
    assert well_formed(text) == text


# Refusals


def test_anthropic_gets_no_temperature_and_no_empty_message(caplog):
    def anthropic(body):
        if "temperature" in body:
            return fails(400, "`temperature` is deprecated for this model.")
        if not all(message["content"].strip() for message in body["messages"]):
            return fails(400, "messages.1: all messages must have non-empty content")
        return says("go")

    with serving(anthropic) as server:
        endpoint = endpoint_at(server.url)
        assert [generated(endpoint, "a", said, "c")[0].text for said in ("", "\n")] == ["go"] * 2
    assert (len(server.requests), caplog.text.count("takes no `temperature`")) == (3, 1)


def test_vllm_with_mistral_loses_only_the_template_arguments():
    def vllm(body):
        refusal = fails(400, "chat_template is not supported for Mistral tokenizers.")
        return refusal if "chat_template_kwargs" in body else says("go")

    with serving(vllm, owner="vllm") as server:
        together(endpoint_at(server.url, concurrency=1), "ab")
    first, _, last = server.requests
    assert first.keys() - last.keys() == {"chat_template_kwargs"}


# Truncation


def truncating(context, **more):
    """Drops the oldest turns that are not system turns, then cuts the last. Words are tokens."""

    def answer(body):
        sizes = [(row["role"], len(row["content"].split()) + 2) for row in body["messages"]]
        system = sum(size for role, size in sizes if role == "system")
        others = [size for role, size in sizes if role != "system"]
        while len(others) > 1 and system + sum(others) > context:
            others.pop(0)
        status, reply = says("go", read=min(system + sum(others), context))
        return status, reply | more

    return answer


def play(url, opening, steps):
    """Each step adds 13 tokens."""

    async def episode():
        await (endpoint := endpoint_at(url)).check()
        history = list(opening)
        for _ in range(steps):
            history += [Message("assistant", (await endpoint.generate(history, Sampling())).text)]
            history += [Message("user", "You see a desk and a red mug.")]

    asyncio.run(episode())


@pytest.mark.parametrize("marks", [{}, {"system_fingerprint": "fp_ollama"}])
@pytest.mark.parametrize("system", [[], [Message("system", "")]])
def test_the_first_prompt_that_loses_a_turn_stops_the_run(marks, system):
    opening = [*system, Message("user", "word " * 48)]
    with serving(truncating(100, **marks)) as server:
        play(server.url, opening, steps=4)
        assert marks or len(server.requests) == 1 + 4  # No whole prompt was in doubt.
        with pytest.raises(InputError, match=r"drops the start.*OLLAMA_CONTEXT_LENGTH"):
            play(server.url, opening, steps=5)


@pytest.mark.parametrize(
    ("words", "marks"), [(101, {"system_fingerprint": "fp_ollama"}), (400, {})]
)
def test_one_turn_that_is_cut_stops_the_run(words, marks):
    with serving(truncating(100, **marks)) as server, pytest.raises(InputError, match="drops"):
        play(server.url, [Message("user", "word " * words)], steps=1)


@pytest.mark.parametrize("answer", [says("go"), truncating(10**6)])
def test_a_fixed_count_or_long_tokens_are_no_truncation(answer):
    with serving(answer) as server:
        play(server.url, [Message("user", "-" * 5000)], steps=3)
    assert len(server.requests) <= 1 + 3 + 1
