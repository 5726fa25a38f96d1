"""Thinking, calls and channels in each family's own form, as they are learned and read back."""

import asyncio
import dataclasses
import datetime
import itertools
import re
import time
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxplan import Sampling
from jaxplan.agents.responders import ModelResponder
from jaxplan.core import markup, turns
from jaxplan.core.errors import InputError
from jaxplan.core.reading import Reader
from jaxplan.core.records import Conversation, Message, ToolCall
from jaxplan.core.responses import Request
from tests.chat_formats import ScriptedEngine, learned, published_formats

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "note": {"type": ["string", "null"]},
    "more": {"type": "object"},
}
FUNCTION = {"name": "sky", "description": "Rain?"}
TOOLS = (
    {
        "type": "function",
        "function": FUNCTION | {"parameters": {"type": "object", "properties": PROPERTIES}},
    },
)
ASKED, OSLO = Message("user", "Is it wet?"), ToolCall("sky", {"city": "Oslo"})
CALLED = [ASKED, Message("assistant", "", tool_calls=(OSLO,)), Message("tool", "wet")]
GEMMAS = ["gemma4", "gemma4_v2", "gemma4_v10"]
DIALECTS = ["gptoss", *GEMMAS, "qwen3_5_think", "qwen3_coder", "olmo3_instruct", "olmo3_think"]
FAMILIES = [
    *(*DIALECTS, "qwen3_5_nothink", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507"),
    *("gemma3", "smollm3", "phi3", "phi3_5", "phi4_mini"),
]
NEXT = "<|end|><|start|>assistant"
XML = "<tool_call>\n<function=sky>\n{}</function>\n</tool_call>"


@pytest.fixture(scope="module")
def published(needed):
    formats = published_formats(needed)
    return lambda name: formats(name, *turns.SITUATION_TOKENS)


def said(content="", reasoning="", *calls):
    return Message("assistant", content, reasoning=reasoning, tool_calls=calls)


def theirs(format_, messages, tools, **options):
    class Then(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    rows = [m.to_json() | ({"thinking": m.reasoning} if m.reasoning else {}) for m in messages]
    with mock.patch("transformers.utils.chat_template_utils.datetime", Then):
        return format_.tokenizer.apply_chat_template(rows, tools=list(tools) or None, **options)[
            "input_ids"
        ]


def answered(format_, script, messages=(ASKED,), *, opening="", must_call=None, **sampling):
    """The turn that a client gets. On the way, nothing that it was sent is taken back."""
    sent = []
    request = Request(
        Conversation(tuple(messages), tools=TOOLS),
        Sampling(**{"max_tokens": 10_000} | sampling),
        must_call=must_call,
        on_text=sent.append,
    )
    responder = ModelResponder(ScriptedEngine(format_, script))
    message = asyncio.run(responder.after(opening, request)).message
    for before, after in itertools.pairwise([*sent, message]):
        assert after.content.startswith(before.content)
        assert after.reasoning.startswith(before.reasoning)
    return message


def prompt_and_reply(format_, messages):
    (sequence,) = format_.scored(messages, TOOLS, start=len(messages) - 1)
    return [sequence.tokens[sequence.weights == weight].tolist() for weight in (0, 1)]


@pytest.mark.parametrize("name", FAMILIES)
def test_prompts_and_turns_have_the_ids_of_transformers_on_a_fixed_day(published, name):
    format_ = published(name)
    has_tools = not name.startswith(("gemma3", "phi", "olmo3_think"))
    has_calls, tools = has_tools and name != "smollm3", TOOLS * has_tools
    talk = [Message("system", "Be brief."), ASKED, said("No."), *CALLED[: 3 if has_calls else 1]]
    prompt = theirs(format_, talk, tools, add_generation_prompt=True, enable_thinking=False)
    assert format_.prompt(talk, tools) == prompt
    last = format_.scored([*talk, said("Yes.")], tools, start=len(talk))[-1]
    assert last.tokens[last.weights == 0].tolist() == prompt
    whole = format_.decode(theirs(format_, [*talk, said("Yes.")], tools, enable_thinking=False))
    end = format_.decode(last.tokens[-1:])
    assert f"Yes.{end}" in whole
    assert format_.decode(last.tokens).endswith(f"Yes.{end}")
    assert last.tokens[-1] in format_.stop_ids


@pytest.mark.parametrize(
    ("name", "turn"),
    [
        *itertools.product(
            ["gptoss", "gemma4_v10", "qwen3_5_think", "qwen3_5_nothink"],
            [said("Yes.", "Hm."), said("", "Hm.", OSLO)],
        ),
        *itertools.product(
            ["gptoss", "gemma4", "gemma4_v2", "qwen3_5_think", "qwen3_coder", "olmo3_instruct"],
            [said("", "", OSLO), said("Wait.", "", OSLO)],
        ),
    ],
)
@pytest.mark.parametrize("before", [[ASKED], [*CALLED, said("Wet."), ASKED]])
def test_a_turn_with_thinking_or_calls_is_the_template_s_own(published, name, turn, before):
    format_ = published(name)
    ours = list(itertools.chain(*prompt_and_reply(format_, [*before, turn])))
    whole = theirs(format_, [*before, turn], TOOLS, enable_thinking=bool(turn.reasoning))
    assert ours == whole[: len(ours)]
    assert not format_.decode(whole[len(ours) :]).strip()
    assert ours[-1] in format_.stop_ids


@pytest.mark.parametrize(
    ("name", "talk", "expected"),
    [
        # These templates leave out the thinking of a finished turn, or refuse the turn.
        ("gemma4", [ASKED, said("Yes.", "Yes")], "<|channel>thought\nYes\n<channel|>Yes.<turn|>"),
        (
            "gptoss",
            [ASKED, said("Wait.", "Hm.", OSLO)],
            f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}"
            ' to=functions.sky<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>',
        ),
        (
            "gptoss",
            [ASKED, said("<think>Hm.</think>Yes."), ASKED, said("No.")],
            f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>final<|message|>Yes.<|return|>"
            "<|channel|>final<|message|>No.<|return|>",
        ),
        # After a result, this prompt has opened the thinking.
        (
            "gemma4_v10",
            [*(m.unlearned() for m in CALLED), said("Yes.", "Hm.")],
            "Hm.\n<channel|>Yes.<turn|>",
        ),
        (
            "olmo3_think",
            [ASKED, said("", "Hm.", OSLO, ToolCall("sky", {"days": 2, "note": None}))],
            '\nHm.\n</think>\n\n<function_calls>sky(city="Oslo")\nsky(days=2, note=null)'
            "</function_calls></s>",
        ),
    ],
)
def test_what_is_learned_where_a_template_does_not_say(published, name, talk, expected):
    assert learned(published(name), talk, TOOLS) == expected


@pytest.mark.parametrize("name", FAMILIES)
def test_no_part_of_a_chat_is_dropped_from_a_prompt(published, name):
    format_ = published(name)
    talk = [
        *(Message("system", "Be brief."), said("Hello."), ASKED, said("No.")),
        *(Message("tool", "a stray result"), said("Well."), Message("system", "Be kind.")),
        *(Message("user", "In Oslo."), said("Wait.", "", OSLO), Message("tool", "soaked")),
    ]
    bare = {"type": "function", "function": {"name": "undescribed"}}
    read = format_.decode(format_.prompt(talk, [*TOOLS, bare]))
    assert all(part in read for part in ["Rain?", "undescribed", *(m.content for m in talk)])


def test_a_second_call_that_gpt_oss_s_template_would_drop_from_a_prompt_is_refused(published):
    with pytest.raises(InputError, match="only the first"):
        published("gptoss").prompt([ASKED, said("", "", OSLO, OSLO), CALLED[-1], CALLED[-1]])


def test_gemma_s_results_are_named_after_their_own_calls(published):
    talk = [ASKED, said("", "", OSLO, ToolCall("sea")), Message("tool", "a"), Message("tool", "b")]
    format_ = published("gemma4")
    assert re.findall(r"response:(\w+)", format_.decode(format_.prompt(talk))) == ["sky", "sea"]


def test_olmo_think_gets_tools_and_results_in_the_places_that_it_has(published):
    format_ = published("olmo3_think")
    read = format_.decode(format_.prompt(CALLED, TOOLS))
    assert '<functions>[{"type": "function", "function": {"name": "sky"' in read
    assert "<|im_start|>environment\nwet<|im_end|>" in read
    assert "do not currently have access" not in read


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "qwen3_5_think", "olmo3_think", "smollm3"])
def test_control_tokens_stay_text_wherever_they_are(published, name):
    format_ = published(name)
    added = format_.tokenizer.added_tokens_decoder
    control = {n: t.content for n, t in added.items() if t.special and "|" in t.content}

    def tokens(text):
        tools = [{"type": "function", "function": {"name": "sky", "description": text}}]
        call = said("", "", ToolCall("sky", {"city": text}))
        talk = [Message("user", text), call, Message("tool", text), said(text, text)]
        ids = format_.scored(talk, tools)[-1].tokens.tolist()
        assert format_.decode(ids).replace('\\"', '"').count(text) == 6
        return [n for n in ids if n in control]

    assert tokens(" ".join(control.values())) == tokens("harmless")


@pytest.mark.parametrize(
    ("name", "script", "expected"),
    [
        (
            "gptoss",
            f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>final<|message|>Ja, så.<|return|>",
            said("Ja, så.", "Hm."),
        ),
        (
            "gptoss",
            f"<|channel|>analysis<|message|>A </think> tag.{NEXT}<|channel|>commentary "
            'to=functions.sky <|constrain|>json<|message|>{"city":"Oslo"}<|call|>',
            said("", "A </think> tag.", OSLO),
        ),
        (
            "gptoss",
            '<|channel|>analysis to=browser.search<|message|>{"query": "rain"}<|call|>',
            said("", "", ToolCall("browser.search", {"query": "rain"})),
        ),
        ("gptoss", "No header.<|return|>", said("No header.")),
        ("gemma4", "<|channel>thought\n<channel|>Yes.<turn|>", said("Yes.")),
        ("gemma4", "<|turn>model\nYes.<turn|>", said("Yes.")),
        (
            "gemma4_v2",
            'Wait.<|tool_call>call:sky{city:<|"|>a, "b": {c}<|"|>, more:{x y:[1.5,true,None]}}'
            "<tool_call|><|tool_call>call:sea{}<tool_call|><|tool_response>",
            said(
                *("Wait.", ""),
                ToolCall("sky", {"city": 'a, "b": {c}', "more": {"x y": [1.5, True, None]}}),
                ToolCall("sea"),
            ),
        ),
        (
            "qwen3_coder",
            XML.format(
                "<parameter=city>\n007\n\n</parameter>\n<parameter=days>\n7\n</parameter>\n"
                "<parameter=note>\n7\n</parameter>\n<parameter=unlisted>True</parameter>\n"
            )
            + "<|im_end|>",
            said(
                *("", ""),
                ToolCall("sky", {"city": "007\n", "days": 7, "note": "7", "unlisted": True}),
            ),
        ),
        (
            "qwen3_5_think",
            f"<think>\nLike {XML.format('')}\n</think>\n\nNo.<|im_end|>",
            said("No.", f"Like {XML.format('')}"),
        ),
        (
            "olmo3_instruct",
            "<function_calls>sky(city='a), b', more={'x': (1, None)})\nsea.get-all(from=true)"
            "</function_calls><|im_end|>",
            said(
                *("", ""),
                ToolCall("sky", {"city": "a), b", "more": {"x": [1, None]}}),
                ToolCall("sea.get-all", {"from": True}),
            ),
        ),
    ],
)
def test_a_reply_is_divided_into_thinking_words_and_calls(published, name, script, expected):
    assert answered(published(name), script) == expected


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("gptoss", " to=python<|channel|>analysis<|message|>print(1)"),
        ("gptoss", ' to=functions.sky<|channel|>commentary json<|message|>{"days": NaN}'),
        ("gemma4", '<|tool_call>call:sky{city:<|"|>Os'),
        ("gemma4", "<|tool_call>call:sky{city:Oslo}<tool_call|>"),
        ("qwen3_coder", "<tool_call>\n<function=sky>\n<parameter=city>\nOs"),
        ("olmo3_instruct", "<function_calls>sky(city=open('x'))</function_calls>"),
        ("olmo3_instruct", "<function_calls>sky('Oslo')</function_calls>"),
        ("olmo3_instruct", "<function_calls>sky(days={1})</function_calls>"),
    ],
)
def test_a_call_that_is_broken_or_cut_off_stays_text(published, name, script):
    format_ = published(name)
    length = len(format_.tokenizer.encode(script))
    for turn in (answered(format_, f"{script}</s>"), answered(format_, script, max_tokens=length)):
        assert turn.content.endswith(script)
        assert not turn.tool_calls


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "qwen3_coder", "olmo3_instruct"])
def test_reading_calls_takes_linear_time(published, name):
    dialect, began = published(name).template.dialect, time.process_time()
    for start in ("<function=f><parameter=x>", "f(x=", "call:f{x:", " to=f<|message|>"):
        for piece in (" ", "[", "'", "a", "</parameter> ", dialect.call_open):
            text = dialect.call_open + start + piece * 20_000
            assert dialect.with_plain_calls(text, ()) == text
    assert time.process_time() - began < 5


PIECES = ["a", "é", " ", "\n", "7", "true", '"', "'", "\\", "{", "}", ")", ",", ":", "=", "<"]
TEXTS = st.lists(st.sampled_from([*PIECES, "<|end|>", '<|"|>', "<|im_end|>"]), max_size=5)
TEXTS = TEXTS.map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=3,
)
ARGUMENTS = st.fixed_dictionaries(
    {},
    optional={
        "city": TEXTS,
        "days": st.integers(-9, 9),
        "note": st.none() | st.just("7"),
        "more": st.fixed_dictionaries({"x": VALUES}),
    },
)
WORDS = st.just("") | TEXTS.map(lambda text: f"a{text}".strip())


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=10)
@given(WORDS, WORDS, st.lists(ARGUMENTS, max_size=2), st.sampled_from([[ASKED], CALLED]))
def test_a_turn_that_is_learned_is_read_back(published, name, words, thought, arguments, before):
    format_ = published(name)
    calls = [ToolCall("sky", each) for each in arguments[: 1 if name == "gptoss" else 2]]
    turn = said(words or "a" * (not calls), thought, *calls)
    prompt, reply = prompt_and_reply(format_, [*before, turn])
    # Thinking needs turning on only where it changes the prompt.
    effort = "medium" if prompt != format_.prompt(before, TOOLS) else None
    assert prompt == format_.prompt(before, TOOLS, effort=effort)
    if name == "gptoss" and calls and not thought:  # Its template has such words as thinking.
        turn = said("", words, *calls)
    assert answered(format_, reply, before, reasoning_effort=effort) == turn


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "qwen3_coder", "olmo3_instruct"])
@settings(max_examples=25)
@given(st.data())
def test_a_reply_of_any_shape_is_read_and_nothing_is_taken_back(published, name, data):
    format_ = published(name)
    _, reply = prompt_and_reply(format_, [ASKED, said("Wait.", "Hm.", OSLO)])
    pieces = re.findall(r"<[^<>]*>|[^<]+", format_.decode(reply[:-1]))
    script = "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=12)))
    turn = answered(format_, f"{script}</s>")
    assert len(turn.tool_calls) <= script.count("sky")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_stop_string_counts_only_in_what_the_model_wrote_after_its_thinking(published, name):
    format_ = published(name)
    prompt, reply = prompt_and_reply(format_, [ASKED, said("Go STOP on", "A STOP b")])
    effort = "medium" if prompt != format_.prompt([ASKED], TOOLS) else None
    turn = answered(format_, reply, stop=("STOP", "final"), reasoning_effort=effort)
    assert turn == said("Go", "A STOP b")
    if name in DIALECTS:
        _, reply = prompt_and_reply(format_, CALLED[:2])
        assert answered(format_, reply, stop=("arguments",)) == CALLED[1]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("rest", [said("Yes."), said("", "", OSLO), said("Wait.", "", OSLO)])
def test_a_turn_goes_on_after_a_lookup_as_it_was_learned(published, name, rest):
    format_, opening = published(name), turns.knowledge_opening("It rains.", "sky")
    prompt, reply = prompt_and_reply(format_, [ASKED, said(opening + format_.spelled(rest))])
    assert format_.encode(opening + format_.spelled(rest)) == reply[:-1]
    for start in (turns.KNOWLEDGE, opening):
        begun = format_.prompt([ASKED, said(start)], TOOLS)
        assert begun == (prompt + reply)[: len(begun)]
    assert answered(format_, (prompt + reply)[len(begun) :], opening=opening) == rest


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("before", [[ASKED], CALLED])
def test_a_turn_goes_on_after_its_thinking_and_first_words(published, name, before):
    format_ = published(name)
    whole = list(itertools.chain(*prompt_and_reply(format_, [*before, said("Action: go", "Hm.")])))
    start = [*before, said("Action:", "Hm.")]
    begun = format_.prompt(start, TOOLS)
    assert begun == whole[: len(begun)]
    engine = ScriptedEngine(format_, whole[len(begun) :])
    assert asyncio.run(engine.generate(start, Sampling(), TOOLS)).text == " go"


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("must_call", ["", "sky"])
@pytest.mark.parametrize("call", [OSLO, ToolCall("sky")])
def test_a_forced_call_is_begun_in_the_model_s_dialect(published, name, must_call, call):
    format_, turn = published(name), said("", "", call)
    prompt, reply = prompt_and_reply(format_, [ASKED, turn])
    start = '<tool_call>\n{"name":' + ' "sky", "arguments":' * bool(must_call)
    begun = format_.prompt([ASKED, said(start)], TOOLS)
    assert begun == (prompt + reply)[: len(begun)]
    assert len(begun) > len(prompt)
    assert ("sky" in format_.decode(begun[len(prompt) :])) == bool(must_call)
    assert answered(format_, (prompt + reply)[len(begun) :], must_call=must_call) == turn


@pytest.mark.parametrize("name", DIALECTS)
def test_an_agent_s_turn_is_shown_to_the_model_again_in_its_own_dialect(published, name):
    format_, turn = published(name), said("", "Hm.", OSLO)
    as_text = said(markup.with_reasoning("Hm.", markup.with_calls("", [OSLO])))
    assert format_.prompt([ASKED, as_text, ASKED]) == format_.prompt([ASKED, turn, ASKED])
    assert learned(format_, [ASKED, as_text]) == learned(format_, [ASKED, turn])


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("word", ["a", "It rains.</knowledge>", "Oslo"])
def test_an_unscored_range_follows_its_text_into_a_dialect(published, name, word):
    format_, opening = published(name), turns.knowledge_opening("It rains.")
    content = "<think>a</think>" + opening + markup.with_calls("", [OSLO])
    span = (content.index(word), content.index(word) + len(word))
    (sequence,) = format_.scored([ASKED, dataclasses.replace(said(content), unscored=(span,))])
    whole = format_.scored([ASKED, said(content)])[0]
    assert sequence.tokens.tolist() == whole.tokens.tolist()
    assert format_.decode(sequence.tokens[sequence.weights != whole.weights]) == word


@pytest.mark.parametrize("name", ["gptoss", "olmo3_think", "qwen3_thinking_2507"])
def test_a_bias_falls_on_the_first_token_of_the_answer(published, name):
    format_ = published(name)
    prompt, reply = prompt_and_reply(format_, [ASKED, said("Yes.", "Hm.")])

    def reader(bias):
        return Reader(format_, [ASKED], TOOLS, Sampling(opening_bias=("[Knowledge]", bias)), 9999)

    barred = reader(-1e9)
    assert barred.sampling.opening_bias is None
    barred.add(reply, ended=True)
    assert (barred.starts_over, barred.completion) == (True, None)
    assert format_.decode(reply[len(barred.tokens) : -1]) == "Yes."
    forced = reader(1e9)
    asking = format_.prompt([ASKED, said("[Knowledge]")], TOOLS)
    assert prompt + forced.tokens == asking[:-1]
    assert all(each.sampling.opening_bias and each.continues for each in (barred, forced))


def test_gpt_oss_may_still_call_a_tool_when_it_may_not_ask(published):
    format_, turn = published("gptoss"), said("", "Hm.", OSLO)
    _, reply = prompt_and_reply(format_, [ASKED, turn])
    assert answered(format_, reply, opening_bias=("[Knowledge]", -1e9)) == turn
