"""The endpoint against local mocks, each with one fault."""

import asyncio
import contextlib
import json
import logging
import socket
import threading
import time
import types

import pytest

from jaxplan.core import hosts, turns, usage
from jaxplan.core.errors import (
    ContextOverflowError,
    FilteredError,
    InputError,
    JaxplanError,
    NoReplyError,
)
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.inference.endpoint import Endpoint
from jaxplan.inference.remote import replies
from jaxplan.pipeline.config import Config
from tests.chat_mocks import (  # noqa: F401
    KEY,
    SOON,
    endpoint_at,
    fails,
    generated,
    keeping,
    key,
    says,
    serving,
    together,
)
from tests.helpers import chat, chat_server, local_server

KNOWSELF = {"stop": (turns.OBSERVATION, turns.KNOWLEDGE_OPEN)}


# Settings and keys


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": ""}, "teacher.url must start with"),
        ({"url": "http://127.0.0.1:port/v1"}, "teacher.url must start with"),
        ({"url": f"http://me:{KEY}@127.0.0.1/v1"}, "teacher.url can't have a user"),
        ({"url": f"http://127.0.0.1/v1?key={KEY}"}, "teacher.url can't have a user"),
        ({"key_variable": KEY}, "not the key itself"),
        ({"key_variable": "BROKEN_KEY"}, "BROKEN_KEY has a space"),
        ({"concurrency": 0}, "teacher.concurrency"),
        ({"timeout": 0}, "teacher.timeout"),
        ({"retries": -1}, "teacher.retries"),
        ({"budget": -1}, "teacher.budget"),
        ({"thinking_tokens": -1}, "teacher.thinking_tokens"),
    ],
)
def test_a_wrong_setting_is_named_and_no_key_is_shown(options, message, monkeypatch):
    monkeypatch.setenv("BROKEN_KEY", f"{KEY}\nmore")
    keys = {"url": "http://127.0.0.1/v1"} | options
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(Config().changed({"teacher": keys}).teacher, "teacher")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("own", ["mine", ""])
def test_only_the_named_key_is_sent_and_only_to_the_given_host(own, monkeypatch):
    with serving(says("x")) as server, serving(says("x")) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}")
        for variable in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(variable, KEY)
        monkeypatch.setenv("OWN_KEY", f"{own}\n")
        generated(endpoint_at(server.url, key_variable="OWN_KEY"))
    assert {headers["Authorization"] for headers in server.heard} == {f"Bearer {own or 'none'}"}
    assert not other.heard
    assert not any(KEY in str(headers) for headers in server.heard)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_an_echoed_key_reaches_no_error_or_log(status, caplog):
    caplog.set_level(logging.DEBUG)
    echo = fails(status, f"Got {KEY}, or {KEY[:7]}****{KEY[-4:]}")
    with (
        serving(echo) as server,
        pytest.raises(JaxplanError, match=r"Got .key., or .key") as caught,
    ):
        generated(endpoint_at(server.url, retries=0))
    assert KEY[:7] not in str(caught.value) + caplog.text


def test_an_echoed_key_reaches_no_file(tmp_path):
    with serving(says(f"Got {KEY}")) as server:
        assert generated(keeping(tmp_path, server.url))[0].text == "Got [key]"
    assert KEY not in next(tmp_path.iterdir()).read_text()


# The preflight


def knows(*names):
    return lambda body: says("x") if body["model"] in names else fails(404, "No such model.")


@pytest.mark.parametrize(
    ("model", "listed", "answer", "message"),
    [
        (None, ["big"], knows("big"), None),
        ("big", None, knows("big"), None),
        ("big", [], knows("big"), None),
        ("big-latest", ["big"], knows("big", "big-latest"), None),
        ("big", ["big"], fails(400, "max_tokens or model output limit was reached"), None),
        ("bog", ["big"], knows("big"), "teacher.model 'bog'. Did you mean 'big'"),
        ("bog", ["big"], says("x"), "would answer with another model"),
        ("bog", None, knows("big"), "ends in /v1, and teacher.model"),
        (None, ["big", "small"], says("x"), "such as big, small. Name one in teacher.model"),
        (None, None, says("x"), "lists 0 models"),
        ("bog", ["big"], fails(401), "^http.*OPENAI_API_KEY holds a key that it refuses"),
        ("big", ["big"], fails(400, "API key not valid."), "teacher.key_variable"),
    ],
)
def test_the_preflight(model, listed, answer, message):
    outcome = pytest.raises(InputError, match=message) if message else contextlib.nullcontext()
    with serving(answer, listed=listed) as server, outcome:
        asyncio.run(endpoint_at(server.url, model, section="teacher").check())
    assert len(server.requests) <= 2
    assert all(request["max_completion_tokens"] == 1 for request in server.requests)


def test_a_key_that_may_not_list_models_passes_and_a_loading_server_is_waited_for():
    with local_server(lambda _, body: says("x") if body else fails(403)) as url:
        asyncio.run(endpoint_at(url, "m").check())
    answers = [fails(503), fails(503), (200, {"data": [{"id": "m"}]}), says("x")]
    with local_server(lambda *_: answers.pop(0), SOON) as url:
        asyncio.run(endpoint_at(url).check())


def test_a_port_that_nobody_listens_on_fails_at_once():
    with socket.socket() as bound, pytest.raises(JaxplanError, match="Can't reach"):  # noqa: PT012
        bound.bind(("127.0.0.1", 0))
        endpoint = endpoint_at(f"http://127.0.0.1:{bound.getsockname()[1]}/v1", "m")
        asyncio.run(asyncio.wait_for(endpoint.check(), 10))


# Faults of the transport


def test_429_and_5xx_are_retried_when_the_server_says():
    times = []
    answers = [lambda _, a=a: times.append(time.monotonic()) or a for a in (fails(429), says("x"))]
    with serving(fails(503), *answers, headers={"Retry-After": "0.1"}) as server:
        assert generated(endpoint_at(server.url)) == (
            Completion("x"),
            {"tokens_read": 7, "tokens_written": 1},
        )
    assert 0.1 <= times[1] - times[0] < 0.75  # The client's own backoff would be longer.


@pytest.mark.parametrize(
    ("answer", "headers", "sent", "message"),
    [
        (fails(429), SOON, 2, "Lower endpoint.concurrency"),
        (fails(429), {"Retry-After": "3600"}, 1, "HTTP 429"),
        ((502, b"<html>Bad Gateway</html>"), SOON, 2, "HTTP 502 .*Bad Gateway"),
        (fails(402, "No credit."), SOON, 1, "HTTP 402 .No credit"),
        ((200, b"<html>Sign in</html>"), SOON, 1, "no finished chat completion.*Sign in"),
        ((200, b""), SOON, 1, "but: nothing"),
        ((200, {"choices": [{"text": "x"}]}), SOON, 1, "no finished chat completion"),
        ((200, b"\x1b[2J"), SOON, 1, r"but: \\x1b\[2J"),
        (says(5), SOON, 1, "no finished chat completion"),
    ],
)
def test_a_lasting_fault_stops_the_run_and_is_not_stored(answer, headers, sent, message, tmp_path):
    with serving(answer, headers=headers) as server, pytest.raises(JaxplanError, match=message):
        generated(keeping(tmp_path, server.url, retries=1))
    assert (len(server.requests), list(tmp_path.iterdir())) == (sent, [])


def test_a_reply_that_breaks_off_is_asked_for_again():
    with serving((200, b'{"choi', 99), says("x")) as server:
        assert generated(endpoint_at(server.url))[0].text == "x"


def test_a_silent_server_times_out():
    with serving(lambda _: time.sleep(1) or says("x")) as server:
        endpoint = endpoint_at(server.url, "m", timeout=0.2, retries=0)
        with pytest.raises(JaxplanError, match=r"no reply in 0.2 s. Raise endpoint.timeout"):
            generated(endpoint)


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8 tokens.",
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
        "Input length (9 tokens) exceeds the maximum allowed length (8 tokens).",
        "prompt is too long: 9 tokens > 8 maximum",
    ],
)
def test_a_long_prompt_is_an_overflow(words):
    with serving(fails(400, words)) as server, pytest.raises(ContextOverflowError):
        generated(endpoint_at(server.url))


def test_concurrency_is_reached_and_bounded_in_each_loop():
    at_once, most, meeting = [], [], threading.Barrier(3, timeout=10)

    def answer(_):
        at_once.append(None)
        meeting.wait()
        time.sleep(0.02)
        most.append(len(at_once))
        at_once.pop()
        return says("x")

    with serving(answer) as server:
        endpoint = endpoint_at(server.url, concurrency=3)
        for prompts in ("abcdef", "ghijkl"):
            together(endpoint, prompts)
    assert max(most) == 3


# The cache and the budget


def test_a_resumed_run_pays_nothing_twice_and_tallies_the_same(tmp_path):
    with serving(says(""), says("x", "length", written=3)) as server:
        first = generated(keeping(tmp_path, server.url))
    (tmp_path / ".half.json.1.writing").write_text("{")
    with serving(says("y")) as moved:
        assert generated(keeping(tmp_path, moved.url, budget=0)) == first
        assert not moved.requests
        for changed in ({"seed": 1}, {"max_tokens": 9}, {"temperature": 1.0}, {"stop": ("z",)}):
            assert generated(keeping(tmp_path, moved.url), **changed)[0].text == "y"
        assert generated(keeping(tmp_path, moved.url, model="other"))[0].text == "y"
    assert first[1] == {"tokens_read": 14, "tokens_written": 4, "cut_replies": 1}
    (file,) = tmp_path.glob("*-10.json")
    assert json.loads(file.read_text()).items() >= {"version": 2, "text": "x", "cut": True}.items()


@pytest.mark.parametrize("content", ["", '{"version": 1}'])
def test_a_damaged_reply_is_named(content, tmp_path):
    with serving(says("x")) as server:
        generated(endpoint := keeping(tmp_path, server.url))
        (file := next(tmp_path.iterdir())).write_text(content)
        with pytest.raises(InputError, match=f"{file.name}.*emove it"):
            generated(endpoint)


def test_equal_requests_are_sent_once_and_each_is_tallied():
    with serving(says("x")) as server, usage.counting() as counts:
        together(endpoint_at(server.url), "aaab")
    assert (len(server.requests), counts["tokens_read"]) == (2, 28)


def test_a_caller_that_gives_up_does_not_cancel_another():
    async def one_gives_up(endpoint):
        calls = [asyncio.create_task(endpoint.generate(chat("a"), Sampling())) for _ in "12"]
        while not server.requests:
            await asyncio.sleep(0.001)
        calls[0].cancel()
        return await calls[1]

    with serving(lambda _: time.sleep(0.05) or says("x")) as server:
        assert asyncio.run(one_gives_up(endpoint_at(server.url))).text == "x"


def test_at_the_budget_requests_in_flight_are_kept_and_a_larger_one_goes_on(tmp_path):
    def answer(body):
        time.sleep(0.05 if body["messages"][0]["content"] == "a" else 0.2)
        return says("x")

    with serving(answer) as server:
        for _ in range(2):
            endpoint = keeping(tmp_path, server.url, section="teacher", budget=8, concurrency=3)
            with pytest.raises(
                JaxplanError, match=r"24 are spent. Raise teacher.budget and repeat"
            ):
                together(endpoint, "abcde")
            assert len(server.requests) == len(list(tmp_path.iterdir())) == 3
        together(keeping(tmp_path, server.url, budget=40), "abcde")
    assert len(server.requests) == 5


def test_each_host_stores_its_own_replies_and_they_share_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "_joined", hosts.Hosts(1, 2, exchange=None))
    monkeypatch.setattr(replies, "_SECONDS_BETWEEN_LISTINGS", 0)
    with serving(says("x")) as server:
        one, other = (keeping(tmp_path, server.url, budget=8) for _ in range(2))
        generated(one, "a")
        with pytest.raises(JaxplanError, match="used up"):
            generated(other, "b")


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_budget_holds_on_a_server_that_counts_no_tokens(usage, caplog):
    with serving((200, says("x" * 6)[1] | {"usage": usage})) as server:
        endpoint = endpoint_at(server.url, budget=12)
        assert generated(endpoint, "a" * 30)[1] == {"tokens_read": 10, "tokens_written": 2}
        with pytest.raises(JaxplanError, match="used up"):
            generated(endpoint, "b")
    assert "They are estimated" in caplog.text


# Replies


@pytest.mark.parametrize(
    ("answers", "reply", "sent", "counted"),
    [
        ([says("go STOP on", "length")], Completion("go "), 1, set()),
        ([says([{"type": "text", "text": "go"}])], Completion("go"), 1, set()),
        ([says("go", "length")], Completion("go", True), 1, {"cut_replies"}),
        ([says(" \n", "length")], Completion(" \n", True), 1, {"cut_replies"}),
        ([says("a \ud83d b \U0001f600")], Completion("a \ufffd b \U0001f600"), 1, set()),
        ([says(None), says(" \n"), says("go")], Completion("go"), 3, set()),
        ([says("", stop_reason="STOP")], Completion(""), 1, set()),
        ([says("", matched_stop="STOP")], Completion(""), 1, set()),
        ([lambda body: says("" if "stop" in body else "STOP on")], Completion(""), 2, set()),
    ],
)
def test_empty_and_cut_replies(answers, reply, sent, counted):
    with serving(*answers) as server:
        got, counts = generated(endpoint_at(server.url), stop=("STOP",))
    assert (got, len(server.requests), counts["tokens_read"]) == (reply, sent, 7 * sent)
    assert set(counts) - {"tokens_read", "tokens_written"} == counted


@pytest.mark.parametrize(
    ("answer", "kind", "sent"),
    [
        (says(""), NoReplyError, 3),
        (says(None), NoReplyError, 3),
        (says("", stop_reason=2), NoReplyError, 3),
        (says("Hal", "abort"), NoReplyError, 3),
        (says("<think>Hm.</think>\n"), NoReplyError, 4),
        ((200, {"choices": []}), NoReplyError, 3),
        ((200, {"choices": [{"message": None}]}), NoReplyError, 3),
        (says("Action: go", "content_filter"), FilteredError, 1),
        (says({"content": None, "refusal": "I can't help."}), FilteredError, 1),
        ((400, {"error": {"code": "content_filter", "message": "No."}}), FilteredError, 1),
        (fails(400, "Your prompt was flagged as violating our usage policy."), FilteredError, 1),
        (fails(403, "This model requires moderation. Your input was flagged."), FilteredError, 1),
    ],
)
def test_an_empty_or_filtered_reply_is_an_error_until_it_is_mended(answer, kind, sent, tmp_path):
    with serving(answer) as server, pytest.raises(NoReplyError) as caught:
        generated(keeping(tmp_path, server.url), stop=("STOP",))
    assert (type(caught.value), len(server.requests)) == (kind, sent)
    with serving(says("go")) as mended:
        for _ in range(2):
            reply, counts = generated(keeping(tmp_path, mended.url), stop=("STOP",))
            assert (reply.text, counts["tokens_read"]) == ("go", 7)
    assert len(mended.requests) == 1


def test_empty_replies_count_towards_the_budget(tmp_path):
    with serving(says("")) as server:
        for _ in range(2):
            with pytest.raises(NoReplyError):
                generated(keeping(tmp_path, server.url, budget=48))
        with pytest.raises(JaxplanError, match="48 are spent"):
            generated(keeping(tmp_path, server.url, budget=48))


def test_a_filtered_request_loses_no_other_in_its_batch(tmp_path):
    both = threading.Barrier(2, timeout=10)

    def answer(body):
        both.wait()
        if body["messages"][0]["content"] == "a":
            return says("", "content_filter")
        time.sleep(0.1)
        return says("x")

    with serving(answer) as server:
        with pytest.raises(FilteredError):
            together(keeping(tmp_path, server.url), "ab")
        assert generated(keeping(tmp_path, server.url, budget=0), "b")[0].text == "x"


# The names that the first release gave to its three tries at one request.
TRIES = (
    "4ae8cf4f29d9df375e2341f9dc3c94a8",
    "a57c988d3cdd12252f72d31b65ead99d",
    "d93e3659088553a6f0a904d370fe4705",
)


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ([{"text": "old"}], "old"),
        ([{}, {}, {"text": "old"}], "old"),
        ([{"stopped": True}], ""),
        ([{"text": "old", "cut": True, "tokens_written": 256}], "old"),
        ([{"text": "old \ud83d"}], "old \ufffd"),
        ([{}, {}, {}], "new"),
        ([{"text": "filtered", "cut": True}], "new"),
        ([{"text": "<think>The last "}], "new"),
        ([{"text": "<think>So", "cut": True, "tokens_written": 256}], "new"),
    ],
)
def test_of_version_1_the_good_replies_are_used_and_the_bad_asked_again(stored, text, tmp_path):
    empty = {"version": 1, "text": "", "cut": False, "stopped": False, "logprob": 0.0}
    empty |= {"tokens_read": 7, "tokens_written": 1, "estimated": False}
    for name, changes in zip(TRIES, stored, strict=False):
        (tmp_path / f"{name}-8.json").write_text(json.dumps(empty | changes))
    with serving(says("new"), listed=["only"]) as server:
        for _ in range(2):
            assert generated(keeping(tmp_path, server.url), *"abc", stop=("STOP",))[0].text == text
    assert len(server.requests) == (text == "new")


def test_an_agents_replies_are_found_under_the_stop_string_of_version_1(tmp_path):
    with serving(says("old"), says("new")) as server:
        for stop in (turns.OBSERVATION, turns.STOP):
            assert generated(keeping(tmp_path, server.url), stop=(stop,))[0].text == "old"


def test_a_refused_parameter_is_given_up_once(caplog, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")  # Hiding this key must leave "max_…" whole.
    refusals = {
        "max_completion_tokens": "Unrecognized request argument supplied: max_completion_tokens",
        "stop": "Unsupported parameter: 'stop' is not supported with this model.",
        "seed": 'Invalid JSON payload received. Unknown name "seed": Cannot find field.',
        "temperature": "Unsupported value: 'temperature' does not support 0.0 with this model.",
    }

    def answer(body):
        refused = [fails(400, words) for name, words in refusals.items() if name in body]
        return refused[0] if refused else says("go STOP on")

    with serving(answer) as server:
        endpoint = endpoint_at(server.url)
        assert [generated(endpoint, p, stop=("STOP",))[0].text for p in "ab"] == ["go "] * 2
    assert (len(server.requests), server.requests[-1]["max_tokens"]) == (6, 256)
    assert caplog.text.count("takes no") == 3


def test_a_limit_that_the_server_ignores_gets_its_older_name():
    with serving(says("x", written=50)) as server:
        asyncio.run((endpoint := endpoint_at(server.url)).check())
        generated(endpoint)
    assert server.requests[1]["max_tokens"] == 256


@pytest.mark.parametrize(("owner", "top_k"), [("vllm", -1), ("openai", None)])
def test_a_self_hosted_server_is_told_to_sample_as_the_engine_does(owner, top_k):
    with serving(says("x"), owner=owner) as server:
        generated(endpoint_at(server.url))
    assert server.requests[0].get("top_k") == top_k


# Open turns and situation tokens


def templated(*, continues, repeats=False, thoughts=0, text=" rest"):
    """A word is a token, and each turn has one more at either end."""

    def answer(body):
        last = body["messages"][-1]
        read = sum(len(message["content"].split()) + 2 for message in body["messages"])
        read += thoughts * (last["role"] == "assistant")
        if last["role"] == "assistant" and continues(body):
            return says(last["content"] * repeats + text, read=read - 1)
        return says(text, read=read + 1)

    return answer


def if_told(body):
    return body["continue_final_message"] and not body["add_generation_prompt"]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (templated(continues=if_told), " rest"),
        (templated(continues=if_told, thoughts=4), " rest"),
        (templated(continues=if_told, text="b again"), "b again"),
        (templated(continues=if_told, text=""), ""),
        (templated(continues=bool), " rest"),
        (templated(continues=bool, repeats=True), " rest"),
        (templated(continues=bool, repeats=True, text=""), ""),
    ],
)
def test_an_open_turn_is_continued(answer, text):
    with serving(answer) as server:
        endpoint = endpoint_at(server.url)
        first, probed = generated(endpoint, "a", "b"), len(server.requests)
        assert generated(endpoint, "c", "b") == first
    assert (first[0].text, first[1]["empty_replies"], len(server.requests)) == (text, 0, probed + 1)


@pytest.mark.parametrize("answer", [says(None), (200, {"choices": []}), says("Hal", "abort")])
def test_a_missing_continuation_is_no_reply(answer):
    server = serving(says("One two three four"), answer)
    with server as running, pytest.raises(NoReplyError):
        generated(endpoint_at(running.url), "a", "b")


@pytest.mark.parametrize(
    "answer", [templated(continues=lambda _: False), fails(400, "The last role must be user.")]
)
def test_a_server_that_cannot_continue_a_turn_is_an_error(answer):
    with serving(answer) as server, pytest.raises(InputError, match="can't continue an open turn"):
        generated(endpoint_at(server.url), "a", "b")


@pytest.mark.parametrize("has_switch", [True, False])
def test_special_situation_tokens_are_kept_or_else_an_error(has_switch, caplog):
    def answer(body):
        marker = turns.SITUATION_TOKENS[int(*body.get("logit_bias", [3]))]
        return says(marker if has_switch and body["skip_special_tokens"] is False else "")

    error = pytest.raises(InputError, match="strips the situation token")
    server = serving(answer, tokenize=lambda text: [turns.SITUATION_TOKENS.index(text)])
    with server as running, contextlib.nullcontext() if has_switch else error:
        assert generated(endpoint_at(running.url), **KNOWSELF)[0].text == turns.KNOWLEDGE
    assert "Can't tell" not in caplog.text


def test_a_server_without_tokenize_gets_a_warning_and_its_text_is_cut_here(caplog):
    with chat_server(lambda _: "[Knowledge]<knowledge>mine") as url:
        assert generated(endpoint_at(f"{url}/v1"), **KNOWSELF)[0] == Completion("[Knowledge]")
    assert "Can't tell whether" in caplog.text


# Scores


@pytest.fixture
def echoing(model, monkeypatch):
    """A server that gives each token minus its id as a log-probability."""
    source = types.SimpleNamespace(chat=lambda: model.chat)
    monkeypatch.setattr("jaxplan.model.sources.open_source", lambda _: source)

    def answer(body, *, first=(), text=None, spoil=lambda logprobs: logprobs):
        ids = [*first, *body["prompt"]]
        choice = {
            "text": text or model.chat.decode(ids),
            "logprobs": {"token_logprobs": spoil([None, *(-n for n in ids[1:]), -0.5])},
        }
        usage = {"prompt_tokens": len(ids), "completion_tokens": 1}
        return 200, {"choices": [choice], "usage": usage}

    return answer


def test_a_score_sums_its_own_tokens_and_is_stored(echoing, model, tmp_path):
    texts = ["go to the red box", "take mug 1", ""]
    prompt, endings = model.chat.continued(chat("open"), texts)
    with serving(echoing) as server:
        for _ in range(2):
            with usage.counting() as counts:
                endpoint = keeping(tmp_path, server.url, tokenizer="any")
                scores = asyncio.run(endpoint.score(chat("open"), texts))
            assert scores == [-sum(ending) for ending in endings]
            assert counts["tokens_read"] == 2 * len(prompt) + sum(map(len, endings))
    assert [request["echo"] for request in server.requests] == [True, True]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"spoil": lambda logprobs: logprobs[-1:]}, "can't score.*scored 1"),
        ({"spoil": lambda logprobs: [None] * len(logprobs)}, "can't score.*missing"),
        ({"spoil": lambda _: None}, "can't score.*no log-probabilities"),
        ({"first": [1]}, "can't score.*it read"),
        ({"text": "other words"}, "Set endpoint.tokenizer"),
    ],
)
def test_a_wrong_echo_is_an_error(fault, message, echoing):
    server = serving(lambda body: echoing(body, **fault))
    with server as running, pytest.raises(InputError, match=message):
        asyncio.run(endpoint_at(running.url, tokenizer="any").score(chat("open"), ["go to"]))


@pytest.mark.usefixtures("echoing")
@pytest.mark.parametrize(("tokenizer", "message"), [(None, "endpoint.tokenizer"), ("any", "echo")])
def test_scores_need_a_tokenizer_and_a_server_that_echoes(tokenizer, message):
    error = pytest.raises(InputError, match=f"can't score a given text.*{message}")
    with serving(fails(400, "Only no echo is supported")) as server, error:
        asyncio.run(endpoint_at(server.url, tokenizer=tokenizer).score(chat("open"), ["go"]))
