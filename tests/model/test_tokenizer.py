import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core.chat import ChatFormat
from jaxplan.core.records import Conversation, Message, ToolCall
from jaxplan.model.tokenizer import texts_of, train_tokenizer

THINGS = ("mug", "pen", "egg", "box", "cup")


@pytest.fixture(scope="module")
def format_():
    forms = ("You pick up the {} {}.", "I want a {} (number {})")
    texts = [form.format(thing, n) for form in forms for thing in THINGS for n in range(5)]
    return ChatFormat(train_tokenizer(texts))


def test_stock_phrases_are_one_token_and_names_keep_their_own(format_):
    def pieces(text):
        return [format_.decode([token]) for token in format_.encode(text)]

    assert pieces("You pick up the mug 3.") == ["You pick up the", " mug", " 3", "."]
    assert pieces("I want a mug (number 3)") == ["I want a", " mug", " (number", " 3", ")"]


def test_no_word_of_a_chat_with_tools_and_thinking_is_spelled_out():
    tools = ({"type": "function", "function": {"name": "forecast", "description": "Météo"}},)
    call = ToolCall("forecast", {"town": "Oslo"})
    messages = (
        Message("user", "Will it rain?"),
        Message("assistant", "", reasoning="Better check.", tool_calls=(call,)),
        Message("tool", "drizzle"),
        Message("assistant", "Yes."),
    )
    format_ = ChatFormat(train_tokenizer(texts_of([Conversation(messages, tools=tools)])))
    ids = format_.prompt(messages[:-1], tools)
    pieces = {format_.decode([token]).strip() for token in ids}
    words = set(re.findall(r"\w+", re.sub(r"<\|\w+\|>", " ", format_.decode(ids))))
    assert {"Météo", "Oslo", "Better", "drizzle", "tool_response"} <= words <= pieces


def test_a_plain_chat_gives_the_tokenizer_its_contents_alone():
    messages = (Message("system", "Play."), Message("user", " go\n"), Message("assistant", ""))
    assert list(texts_of([Conversation(messages)])) == ["Play.", " go\n", ""]


def test_words_beyond_the_limit_are_spelled_in_pieces_and_always_the_same_way():
    rng = random.Random(0)
    words = ["".join(rng.choices(THINGS, k=3)) for _ in range(400)]
    one, two = (train_tokenizer([" ".join(words)], max_words=5) for _ in range(2))
    assert one.get_vocab() == two.get_vocab()
    ids = one.encode(text := " mugpeneggboxcupmug ü")
    assert one.decode(ids) == text
    assert len(ids) < len(text) / 2


def test_a_word_in_brackets_has_the_token_that_it_has_elsewhere(format_):
    (mug,) = format_.encode(" mug")
    assert mug in format_.encode("click[mug]")


@given(st.text(st.characters(exclude_characters="\ufdd0", codec="utf-8")) | st.text("a[ ]"))
def test_any_text_round_trips(format_, text):
    assert format_.decode(format_.encode(f"You pick up the{text}")) == f"You pick up the{text}"
