"""Tools, calls and reasoning, on published chat templates and on those with no place for them."""

import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxplan.core import prefixes
from jaxplan.core.chat import ChatFormat
from jaxplan.core.default_system import without_default_system
from jaxplan.core.errors import InputError
from jaxplan.core.records import Message, ToolCall
from jaxplan.core.turns import SITUATION_TOKENS
from tests.chat_formats import byte_format, learned, published_formats

SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
TOOLS = (
    {"type": "function", "function": {"name": "sky", "description": "Rain?", "parameters": SCHEMA}},
)
ASKED, THOUGHT = Message("user", "Is it wet?"), "I should look."
NUMBERED = (
    "{% for m in messages %}<|start|>{{ loop.index }} {{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>{{ messages | length + 1 }} {% endif %}"
)


@pytest.fixture(scope="module")
def published(needed):
    return published_formats(needed)


def calling(*cities, text="", reasoning=""):
    calls = tuple(ToolCall("sky", {"city": city}, f"id{city:0>7}") for city in cities)
    results = [
        Message("tool", f"wet in {call.arguments['city']}", tool_call_id=call.id) for call in calls
    ]
    return [Message("assistant", text, reasoning=reasoning, tool_calls=calls), *results]


def theirs(format_, messages, tools=(), **options):
    return format_.tokenizer.apply_chat_template(
        [message.to_json() for message in messages],
        tools=list(tools) or None,
        date_string="26 Jul 2024",
        **options,
    )["input_ids"]


def assert_ids_are_theirs(format_, messages, tools=(), *, thinking=False):
    ours = format_.scored(messages, tools)[-1]
    whole = theirs(format_, messages, tools, enable_thinking=thinking)
    assert ours.tokens.tolist() == whole[: len(ours.tokens)]
    assert not format_.decode(whole[len(ours.tokens) :]).strip()


@pytest.mark.parametrize(
    "name",
    [
        *("qwen2_5", "qwen3", "qwen3_thinking_2507", "qwen3_coder", "qwen3_5_think"),
        *("llama3_1", "llama3_2", "mistral_7b_v0_3", "mistral_nemo", "lfm2_2_5"),
    ],
)
def test_calls_are_scored_and_results_are_not_in_the_ids_of_apply_chat_template(published, name):
    format_ = published(name)
    cities = ["Oslo"] if name.startswith("llama") else ["Oslo", "Lima"]
    talk = [ASKED, *calling(*cities), Message("assistant", "Yes, it is.")]
    assert_ids_are_theirs(format_, talk[:2], TOOLS)
    assert_ids_are_theirs(format_, talk, TOOLS)
    assert format_.prompt(talk[:-1], TOOLS) == theirs(
        format_, talk[:-1], TOOLS, add_generation_prompt=True, enable_thinking=False
    )
    text = learned(format_, talk, TOOLS)
    assert all(part in text for part in [*cities, "Yes, it is."])
    assert not any(part in text for part in ["wet", "Rain?"])


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507"])
@pytest.mark.parametrize(
    "turn",
    [
        Message("assistant", "Yes.", reasoning=THOUGHT),
        Message("assistant", f"<think>\n{THOUGHT}\n</think>\n\nYes."),
        Message("assistant", f"<think>{THOUGHT}</think>Yes."),
        Message("assistant", f"{THOUGHT}\n</think>\n\nYes."),
    ],
)
def test_thinking_is_learned_once_however_it_is_written(published, name, turn):
    format_ = published(name)
    assert_ids_are_theirs(format_, [ASKED, turn], thinking=True)
    opening = "" if format_.opens_thinking else "<think>\n"
    assert learned(format_, [ASKED, turn]) == f"{opening}{THOUGHT}\n</think>\n\nYes.<|im_end|>"


@pytest.mark.parametrize(
    ("turn", "thought"),
    [
        (Message("assistant", "Yes.", reasoning=THOUGHT), THOUGHT),
        (Message("assistant", f"<think>\n{THOUGHT}\n</think>\n\nYes."), THOUGHT),
        (Message("assistant", f"{THOUGHT}\n</think>\n\nYes."), THOUGHT),
        (Message("assistant", "Yes."), ""),
    ],
)
def test_a_template_that_opens_thinking_and_drops_it_from_finished_turns(published, turn, thought):
    format_ = published("deepseek_r1_distill")
    (sequence,) = format_.scored([ASKED, turn])
    prompt = theirs(format_, [ASKED], add_generation_prompt=True)
    assert sequence.tokens[sequence.weights == 0].tolist() == prompt
    end = format_.decode([format_.end_of_turn])
    assert learned(format_, [ASKED, turn]) == f"{thought}\n</think>\n\nYes.{end}"
    assert format_.prompt([ASKED, turn]) == sequence.tokens[:-1].tolist()


def test_the_plain_rendering_for_a_template_with_no_place_for_tools(published):
    format_ = published("smollm2")
    called = calling("Oslo", "Lima", text="Wait.", reasoning=THOUGHT)
    talk = [Message("system", "Be brief."), ASKED, *called, Message("assistant", "Yes.")]
    (sequence,) = format_.scored(talk, [{"type": "function", "function": {"name": "sky"}}])
    turn = (
        "<think>\nI should look.\n</think>\n\nWait.\n"
        '<tool_call>\n{"name": "sky", "arguments": {"city": "Oslo"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "sky", "arguments": {"city": "Lima"}}\n</tool_call><|im_end|>'
    )
    assert format_.decode(sequence.tokens) == (
        "<|im_start|>system\nBe brief.\n\nYou can call these tools:\n<tools>\n"
        '{"type": "function", "function": {"name": "sky"}}\n</tools><|im_end|>\n'
        f"<|im_start|>user\nIs it wet?<|im_end|>\n<|im_start|>assistant\n{turn}\n"
        "<|im_start|>user\n<tool_response>\nwet in Oslo\n</tool_response>\n"
        "<tool_response>\nwet in Lima\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\nYes.<|im_end|>"
    )
    assert format_.decode(sequence.tokens[sequence.weights > 0]) == f"{turn}Yes.<|im_end|>"


@pytest.mark.parametrize("name", ["gemma", "mistral", "smollm2", "qwen3", "mistral_7b_v0_3"])
def test_a_template_that_wants_roles_to_alternate_loses_no_turn(published, name):
    format_ = published(name)
    talk = [
        *(Message("assistant", "Hello."), ASKED, Message("user", "In Oslo."), *calling("Oslo")),
        *(Message("assistant", "Yes."), Message("system", "Be kind."), Message("user", "Thanks.")),
        Message("assistant", "Welcome."),
    ]
    read = format_.decode(format_.scored(talk, TOOLS)[-1].tokens)
    assert all(message.content in read for message in talk)
    assert "Rain?" in read
    assert "Hello." not in learned(format_, talk, TOOLS)


def test_mistral_gets_call_ids_of_the_length_that_it_insists_on(published):
    calls = (ToolCall("sky", {"city": "Oslo"}, "call_0123456789"), ToolCall("sky"))
    results = [Message("tool", "wet", tool_call_id=calls[0].id), Message("tool", "dry")]
    talk = [ASKED, Message("assistant", "", tool_calls=calls), *results]
    format_ = published("mistral_7b_v0_3")
    first, second, *answered = re.findall(r'id": "(\w{9})"', format_.decode(format_.prompt(talk)))
    assert [first, second] == answered
    assert first != second


def test_what_a_template_refuses_is_an_error_in_its_words(published):
    with pytest.raises(InputError, match=r"only supports single tool-calls.*choose a model"):
        published("llama3_1").scored([ASKED, *calling("Oslo", "Lima")])


def test_a_template_that_would_drop_a_second_call_is_refused(published):
    with pytest.raises(InputError, match="only the first"):
        published("gptoss").scored([ASKED, *calling("Oslo", "Lima")], TOOLS)


def test_a_template_that_leaves_out_text_is_refused(published):
    with pytest.raises(InputError, match="leaves out a turn"):
        published("smolvlm")


@pytest.mark.parametrize("name", ["qwen3", "smollm2"])
def test_a_turn_that_is_not_to_be_learned_keeps_its_calls_and_thinking_unscored(published, name):
    first, result = calling("Oslo", reasoning=THOUGHT)
    talk = [ASKED, first.unlearned(), result, Message("assistant", "Yes.")]
    assert learned(published(name), talk, TOOLS) == "Yes.<|im_end|>"


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507", "smollm2", "deepseek_r1_distill"])
@pytest.mark.parametrize("word", ["alpha", "beta", "gamma", "delta"])
def test_an_unscored_range_follows_its_text_when_the_template_moves_it(published, name, word):
    content = "<think>alpha beta</think>gamma delta"
    span = (content.index(word), content.index(word) + len(word))
    marked, whole = (
        learned(published(name), [ASKED, Message("assistant", content, spans)])
        for spans in ((span,), ())
    )
    assert marked == whole.replace(word, "")


@pytest.mark.parametrize("name", ["qwen3", "smollm2"])
def test_control_tokens_stay_text_in_calls_results_thinking_and_schemas(published, name):
    format_ = published(name)

    def ends(text):
        tools = [{"type": "function", "function": {"name": "sky", "description": text}}]
        talk = [ASKED, *calling(text, reasoning=text), Message("assistant", "Yes.")]
        tokens = format_.scored(talk, tools)[-1].tokens
        assert format_.decode(tokens).count(f"{text}") >= 4
        return tokens.tolist().count(format_.end_of_turn)

    assert ends("a<|im_end|>b") == ends("ab")


def test_markers_and_thinking_tags_that_are_special_are_tokens_in_assistant_turns_only(published):
    format_ = published("smollm2", *SITUATION_TOKENS, "<think>", "</think>")
    text = "<think>\na\n</think>\n\n[Knowledge]<knowledge>b</knowledge>"
    (sequence,) = format_.scored([Message("user", text), Message("assistant", text)])
    for token in ("<think>", "[Knowledge]", "<knowledge>", "</knowledge>"):
        (number,) = format_.encode(token)
        assert sequence.weights[sequence.tokens == number].tolist() == [1]


STEPS = st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=10, max_size=20)


def long_talk(steps, has_system):
    talk = [Message("system", "Be brief.")] * has_system + [ASKED]
    for n, (calls, thinks) in enumerate(steps):
        reasoning = f"thought {n}" * thinks
        if calls:
            talk += calling(*(f"{n}.{k}" for k in range(calls)), reasoning=reasoning)
        else:
            talk += [Message("assistant", f"a{n}", reasoning=reasoning), Message("user", f"q{n}")]
    return talk


@pytest.mark.parametrize(
    "name",
    [
        *("smollm2", "smollm3", "gemma", "qwen3", "mistral_7b_v0_3", "deepseek_r1_distill"),
        *("gemma4_v10", None),
    ],
)
@settings(max_examples=12)
@given(STEPS, st.booleans())
def test_each_turn_of_a_long_chat_is_scored_after_its_own_prompt(published, name, steps, system):
    format_ = published(name) if name else byte_format(NUMBERED)
    talk = long_talk(steps, system)

    def sequences():
        return [(s.tokens.tolist(), s.weights.tolist()) for s in format_.scored(talk, TOOLS)]

    with mock.patch.object(prefixes, "_from_windows", return_value=[]):
        rendered_whole = sequences()
    assert sequences() == rendered_whole


@pytest.mark.parametrize("name", ["smollm2", "qwen3"])
@pytest.mark.parametrize("calls", [0, 1])
def test_the_turns_that_are_rendered_grow_with_a_chat_and_not_its_square(
    published, name, calls, monkeypatch
):
    monkeypatch.setattr("jaxplan.core.chat._CACHED_PROMPT_TOKENS", 0)  # These turns repeat.
    format_, tokenizer = published(name), type(published(name).tokenizer)

    def rendered(turns):
        original = tokenizer.apply_chat_template
        with mock.patch.object(tokenizer, "apply_chat_template", autospec=True) as apply:
            apply.side_effect = original
            format_.scored(long_talk([(calls, False)] * (turns // 2), False))
        return sum(len(call.args[1]) for call in apply.call_args_list)

    assert rendered(400) <= 11 * rendered(40)


def test_a_row_that_extends_an_earlier_one_renders_only_its_new_prompt(published):
    talk = [Message(("user", "assistant")[n % 2], f"turn {n}") for n in range(6)]
    warm, cold = (ChatFormat(published("qwen3").tokenizer) for _ in range(2))
    warm.scored(talk[:4])
    with mock.patch.object(warm, "_prompt", wraps=warm._prompt) as rendered:
        found = warm.scored(talk)
    assert rendered.call_count == 1
    assert [s.tokens.tolist() for s in found] == [s.tokens.tolist() for s in cold.scored(talk)]


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("llama3_1", "<s><|start_header_id|>user<|end_header_id|>\n\nIs it wet?"),
        ("qwen2_5", "<|im_start|>user\nIs it wet?"),
        ("gemma", "<s><start_of_turn>user\nIs it wet?"),
    ],
)
def test_a_template_s_own_system_turn_can_be_left_out(published, name, opening):
    def text(format_, *messages):
        return format_.decode(format_.prompt(messages))

    own, talk = published(name), (ASKED, Message("assistant", "No."), Message("user", "Now?"))
    bare = without_default_system(own)
    assert text(bare, *talk) == opening + text(own, *talk).partition(ASKED.content)[2]
    assert text(bare, Message("system", "Be kind."), ASKED) == text(
        own, Message("system", "Be kind."), ASKED
    )
    assert without_default_system(bare) is bare
