"""Times the tokenising of chats of 40 and of 400 turns, with a model's own template.

python -m benchmarks.tokenising HuggingFaceTB/SmolLM2-135M-Instruct [--template FILE]
"""

import argparse
import pathlib
import random
import time

from transformers import AutoTokenizer

from jaxplan.core.chat import ChatFormat
from jaxplan.core.records import Conversation, Message, ToolCall
from jaxplan.data.examples import tokenise

_WORDS = ("go", "to", "the", "desk", "take", "mug", "from", "open", "drawer", "you", "see", "a")
_LENGTHS, _TRIES = (40, 400), 15


def talk(turns: int, rng: random.Random, *, with_calls: bool) -> Conversation:
    """Each text is new, so that no cache helps."""

    def text() -> str:
        return " ".join([*rng.choices(_WORDS, k=30), str(rng.getrandbits(32))])

    messages = [Message("user", text())]
    for _ in range(turns // 2 - 1):
        if with_calls:
            call = ToolCall("act", {"action": text()})
            messages += [Message("assistant", "", tool_calls=(call,)), Message("tool", text())]
        else:
            messages += [Message("assistant", text()), Message("user", text())]
    return Conversation((*messages, Message("assistant", text())))


def seconds(chat: ChatFormat, record: Conversation) -> float:
    start = time.process_time()
    tokenise([record], chat, context=1 << 30)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", help="a Hugging Face id or folder")
    parser.add_argument("--template", type=pathlib.Path, help="in place of the tokenizer's own")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    if options.template:
        tokenizer.chat_template = options.template.read_text()
    chat, rng = ChatFormat(tokenizer), random.Random(0)
    for name, with_calls in (("text", False), ("tool calls", True)):
        tries = [
            [seconds(chat, talk(turns, rng, with_calls=with_calls)) for turns in _LENGTHS]
            for _ in range(_TRIES)
        ]
        short, long = map(min, zip(*tries, strict=True))
        print(
            f"{name}: {short * 1e3:.1f} ms for {_LENGTHS[0]} turns, {long * 1e3:.1f} ms for "
            f"{_LENGTHS[1]}: {long / short:.1f} times as long"
        )


if __name__ == "__main__":
    main()
