import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core.chat import ChatFormat
from jaxplan.model.tokenizer import train_tokenizer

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


@given(st.text(st.characters(exclude_characters="\ufdd0", codec="utf-8")))
def test_any_text_round_trips(format_, text):
    assert format_.decode(format_.encode(f"You pick up the{text}")) == f"You pick up the{text}"
