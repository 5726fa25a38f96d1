"""A model that is scripted to ask about products, in place of an engine."""

import asyncio
import re
import types

from jaxplan import Completion
from jaxplan.core import markup, turns, usage
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.records import ToolCall
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.layout import Layout
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import SearchSelector

RULES = [
    Rule(f"{name} goes to queue {queue}", source=f"desk.md, line {n}")
    for n, (name, queue) in enumerate({"Alpha": "north", "Beta": "south"}.items(), 1)
]
PARAMETERS = {"type": "object", "properties": {"queue": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "route", "parameters": PARAMETERS}}]


class Clerk:
    """It writes a few characters at a time, and waits while it `is_held`."""

    def __init__(self):
        spelled = lambda turn: markup.with_calls(turn.content, turn.tool_calls)  # noqa: E731
        self.model = types.SimpleNamespace(chat=types.SimpleNamespace(spelled=spelled))
        self.is_held, self.prompts, self.running = False, [], 0

    def reply(self, last, begun, bias):
        if begun.endswith(turns.KNOWLEDGE_CLOSE):
            queue = re.findall(r"queue (\w+)", begun) or ["unknown"]
            return markup.with_calls("", [ToolCall("route", {"queue": queue[0]})])
        if begun:
            return ' "route", "arguments": {"queue": "forced"}}\n</tool_call>'
        if last.role == "tool":
            return markup.with_calls("", [ToolCall("final_answer", {"answer": last.content})])
        if (name := re.search(r"about (\w+)", last.content)) and bias >= 0:
            return f"{turns.KNOWLEDGE} {name[1]}{turns.KNOWLEDGE_OPEN}made up"
        return "Good day to you, and welcome."

    async def generate(self, messages, sampling, tools=(), on_text=None):
        self.prompts.append((messages, tools))
        *_, last, begun = messages
        if "endless" in last.content:
            raise ContextOverflowError("That needs 9 tokens, and the model's context is 8.")
        if "crash" in last.content:
            raise RuntimeError("a secret")
        _, bias = sampling.opening_bias or ("", 0)
        text = sampling.until_stop(self.reply(last, begun.content, bias))
        self.running += 1
        try:
            for end in range(3, len(text), 3):
                if on_text:
                    on_text(text[:end])
                while self.is_held:
                    await asyncio.sleep(0.005)
        finally:
            self.running -= 1
        usage.add(tokens_read=10 + len(begun.content), tokens_written=len(text))
        return Completion(text)


def clerk(rules=RULES, **layout):
    return HandbookAgent(Clerk(), SearchSelector(rules), Layout(**layout), max_tokens=50)
