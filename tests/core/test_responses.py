import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import Sampling
from jaxplan.core.records import Conversation, ToolCall
from jaxplan.core.responses import Request, message_in, settled
from tests.helpers import chat

TOOLS = ({"type": "function", "function": {"name": "f"}},)
CALL = '{"name": "f", "arguments": {"a": "</tool_call>"}}'
REQUEST = Request(Conversation(chat("Hi"), tools=TOOLS), Sampling(stop=("END",)))


@pytest.mark.parametrize(
    "reply",
    [f"<tool_call>\n{CALL}\n</tool_call>", f"<tool_call>{CALL}", CALL, f"[TOOL_CALLS] [{CALL}]"],
)
def test_a_call_is_read_in_each_family_s_form(reply):
    said = message_in(f"<think>\nSo.\n</think>\n\n{reply}", REQUEST)
    assert (said.reasoning, said.content) == ("So.", "")
    assert said.tool_calls == (ToolCall("f", {"a": "</tool_call>"}),)


@pytest.mark.parametrize("reply", ['{"name": "Bob"}', '<tool_call>{"name": "f", "argu', "User: hi"])
def test_what_is_no_call_stays_text(reply):
    assert message_in(reply, REQUEST).to_json() == {"role": "assistant", "content": reply}


PIECES = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    CALL,
    "END",
    "EN",
    "a",
    " ",
    "\n",
    "{",
]


@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_nothing_that_is_streamed_is_taken_back(reply):
    whole = message_in(kept := REQUEST.sampling.until_stop(reply), REQUEST)
    sent = settled("", REQUEST)
    for end in range(len(reply)):
        if REQUEST.sampling.until_stop(so_far := reply[:end]) != so_far:
            break
        before, sent = sent, settled(so_far, REQUEST)
        for part in ("content", "reasoning"):
            assert getattr(sent, part).startswith(getattr(before, part)), kept
            assert getattr(whole, part).startswith(getattr(sent, part)), kept


def test_plain_words_are_streamed_at_once():
    assert settled("Hello, wor", REQUEST).content == "Hello, wor"
