"""KnowAgent's and ReAct's transcripts, cut into turns so that no observation is scored."""

import dataclasses
import re
from typing import Any

from jaxplan.core import replies, turns
from jaxplan.core.errors import InputError
from jaxplan.core.marks import COLON, LEAD
from jaxplan.core.records import Conversation, Message
from jaxplan.core.rows import Row
from jaxplan.data.layouts.episodes import episode_chat
from jaxplan.data.layouts.values import text_of

# Where the authors' instruction and worked examples end, in the files that have them.
_EXAMPLES = re.compile(r"(?s).*?(?:\(END OF EXAMPLES\)|Here is the task\.)")
_NUMBERED = re.compile(r"^(ActionPath|Thought|Action|Observation) \d+:", re.MULTILINE)
_PLAIN = re.compile(r"^(ActionPath|Thought|Action|Observation)(?: \d+)?:", re.MULTILINE)
_DECORATED = re.compile(
    rf"^(?![> \t]){LEAD}((?:ActionPath|Thought|Action|Observation|(?:Final )?Answer)(?: \d+)?)"
    rf"[*_]{{0,3}}{COLON}(?:[*_]{{1,3}}(?=\s))?",
    re.MULTILINE,
)
_ANSWER = re.compile(r"^((?:Final )?Answer):", re.MULTILINE)
_MARKED = re.compile(r"^> ?(?:(Think|ActionPath):)?(.*)\n?", re.MULTILINE)
# A numbered list of actions is an ordinary answer, unless something answers them.
_CONTINUES = re.compile(
    r"(?s)\s*(> (Think|ActionPath):|(ActionPath|Thought) \d+:|Action \d+:(.*\nObservation \d+:|"
    r"(?!.*\nAction \d+:))|(Thought|Action):.*\nObservation( \d+)?:)"
)
_LABELS = {"Think": "Thought", "ActionPath": "ActionPath", None: "Action"}


def is_trajectory(row: Row) -> bool:
    """Whether a row holds a transcript: under `traj`, or as for HotpotQA under `prompt`."""
    is_asked = "question" in row and not row.keys() & {"completion", "output", "response"}
    return "traj" in row or bool(is_asked and _NUMBERED.search(str(row.get("prompt"))))


def trajectory(row: Row) -> Conversation:
    key = "traj" if "traj" in row else "prompt"
    instruction, text = _after_examples(text_of(row, key))
    steps = _steps(*_labelled(_undecorated(text), _NUMBERED))
    if not steps:
        raise InputError(f'"{key}" has no line that starts with "> " or "Action 1:".')
    *messages, last = episode_chat(steps, instruction).messages
    # An episode may stop between a thought and its action, which is no place to end a turn.
    acted = _ANSWER.search(last.content) or turns.last_action(last.content)
    return Conversation((*messages, last if acted else last.unlearned()))


def is_transcript(output: Any) -> bool:
    return isinstance(output, str) and bool(_CONTINUES.match(_transcript_in(output)))


def continued(asked: str, output: str) -> tuple[Message, ...]:
    """The turns of a question and of the transcript that answers it."""
    instruction, seen = _after_examples(asked)
    text = _transcript_in(output)
    _, *parts = _labelled(text, _NUMBERED if _NUMBERED.match(text) else _PLAIN)
    steps = _steps(seen, *parts)
    messages = list(episode_chat(steps, instruction).messages)
    first, thought = 1 - 2 * len(steps), replies.split_reasoning(output)[0]
    messages[first] = dataclasses.replace(messages[first], reasoning=thought)
    return tuple(messages)


def _transcript_in(output: str) -> str:
    return _undecorated(replies.split_reasoning(output)[1])


def _undecorated(text: str) -> str:
    """Takes the Markdown off a transcript's labels. A text with no observation stays as it is."""
    plain = _DECORATED.sub(r"\1:", text)
    return plain if "\nObservation" in plain else text


def _after_examples(text: str) -> tuple[str, str]:
    instruction = examples.group() if (examples := _EXAMPLES.match(text)) else ""
    return instruction.strip(), text.removeprefix(instruction)


def _steps(seen: str, *parts: str) -> list[tuple[str, str]]:
    steps, said = [], list[str]()
    for label, words in zip(parts[::2], parts[1::2], strict=True):
        if label == "Observation":
            steps.append((seen.strip(), "\n".join(said)))
            seen, *answer = _ANSWER.split(words, maxsplit=1)
            said = [":".join(answer).strip()] if answer else []
        else:
            said.append(f"{label}: {words.strip()}")
    if said:
        steps.append((seen.strip(), "\n".join(said)))
    return steps


def _labelled(text: str, labels: re.Pattern[str]) -> list[str]:
    """The opening, and then a label and its words in turn."""
    if labels.search(text) and not (labels is _PLAIN and _MARKED.match(text)):
        return labels.split(text)
    opening, *parts = _MARKED.split(text)
    labelled = [opening]
    for label, words, answer in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        labelled += [_LABELS[label], words]
        # ReAct's environment answers a thought with "OK.", which tells nothing.
        if answer.strip() not in ("", "OK."):
            labelled += ["Observation", answer]
    return labelled
