import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core.terminal import printable

REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def test_controls_are_spelled_out():
    shown = printable("a\x1b[2J\rb\x9b\u202ec\ud83d")
    assert shown == r"a\x1b[2J\rb\x9b\u202ec\ud83d"


def test_ordinary_text_is_left_alone():
    text = "naïve\tكتب 中文 👩\u200d🔬\nC:\\new"
    assert printable(text) == text


@given(st.text(st.characters(max_codepoint=0x2100) | st.characters(categories=["Cs"])))
def test_nothing_that_controls_a_terminal_is_left(text):
    for character in set(printable(text)) - {"\n", "\t"}:
        assert unicodedata.category(character) not in {"Cc", "Cs"}
        assert unicodedata.bidirectional(character) not in REORDERING
