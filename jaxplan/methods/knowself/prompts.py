"""The prompts of the LLM-driven roles (model-written), and how their replies are asked for."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxplan.core.progress import logger
from jaxplan.core.protocols import LanguageModel, Sampling
from jaxplan.core.records import History, Message

Parsed = TypeVar("Parsed")

RETHINK = """\
That action would be a mistake, so it was not taken. Look again at the task and at what has \
happened. Reply in exactly this form:
Reflection: why the action is wrong, and what follows from that
Action: a better action"""

_RULE_STYLE = """\
A rule reads "When <a kind of situation>, <what to do>." It must hold in other tasks too, so it \
names no particular object or place."""

WRITE_RULE = f"""\
You keep a short book of rules for an agent. Here it has made a mistake.

{{episode}}

The agent chose: {{wrong}}
The right action: {{right}}

The rules so far:
{{rules}}

Work out what the agent failed to understand. {_RULE_STYLE} If one of the rules is about this \
mistake, improve it. If none is, add one. End your reply with one of these lines:
UPDATE <number>: <the improved rule>
NEW: <the rule>"""

WRITE_PROCESS = f"""\
You keep a short book of rules for an agent. Here is a task done well.

{{episode}}

Write one rule that gives the order of steps for this kind of task. {_RULE_STYLE} End your reply \
with this line:
NEW: <the rule>"""

MERGE_RULES = f"""\
This book of rules for an agent has grown too long.

{{rules}}

Find the two rules that overlap most, and write one that says what both do. {_RULE_STYLE} End \
your reply with this line:
MERGE <number> <number>: <the merged rule>"""

SELECT_RULE = """\
An agent is partway through a task and has asked for advice.

{episode}
{hint}
The rules that you can give it:
{rules}

Pick the one that helps most with its next action. End your reply with this line:
RULE <number>"""

SELECTION_HINT = "\nIt was about to choose: {wrong}\nThe right action: {right}\n"

_ATTEMPTS = 3


def transcript(history: History) -> str:
    """The episode from its task on, without the instruction and the reply to that."""
    return "\n".join(message.content for message in history[2:])


def numbered(texts: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1)) or "(none)"


async def ask(
    model: LanguageModel, prompt: str, parse: Callable[[str], Parsed | None], *, about: str
) -> Parsed | None:
    """The first whole reply that `parse` accepts. Greedy first, then sampled; None if all fail."""
    for attempt in range(_ATTEMPTS):
        sampling = Sampling(max_tokens=512, temperature=0.7 if attempt else 0.0, seed=attempt)
        reply = await model.generate([Message("user", prompt)], sampling)
        if not reply.cut and (parsed := parse(reply.text)) is not None:
            return parsed
    logger.warning(f"The teacher's {_ATTEMPTS} replies about {about} were not in the asked form.")
    return None
