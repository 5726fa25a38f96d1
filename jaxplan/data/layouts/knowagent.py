"""KnowAgent's transcripts, cut into turns so that no observation is scored as the agent's."""

import re
from collections.abc import Iterator

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message
from jaxplan.core.rows import Row
from jaxplan.data.layouts.chats import Turns, text_of, unlearned, with_system
from jaxplan.data.layouts.episodes import episode_chat

# Where the authors' instruction and worked examples end, in the files that have them.
_EXAMPLES = re.compile(r"(?s).*?(?:\(END OF EXAMPLES\)|Here is the task\.)")
_NUMBERED = re.compile(r"^(ActionPath|Thought|Action|Observation) \d+:", re.MULTILINE)
_MARKED = re.compile(r"^> ?(?:(Think|ActionPath):)?(.*)\n?", re.MULTILINE)
# A numbered list of actions is an ordinary answer, unless something answers them.
_CONTINUES = re.compile(
    r"(?s)\s*(> (Think|ActionPath):|(ActionPath|Thought) \d+:|Action \d+:(.*\nObservation \d+:|"
    r"(?!.*\nAction \d+:)))"
)
_LABELS = {"Think": "Thought", "ActionPath": "ActionPath", None: "Action"}


def trajectory(row: Row) -> Conversation:
    key = "traj" if "traj" in row else "prompt"
    if not (chat := _transcript(text_of(row, key))):
        raise InputError(f'"{key}" has no line that starts with "> " or "Action 1:".')
    return chat


def input_and_output(row: Row) -> Conversation:
    """An output that is no transcript is one turn, as in Alpaca's layout."""
    asked = "\n\n".join(text_of(row, key) for key in ("instruction", "input") if row.get(key))
    if not asked:
        raise InputError('it has an "output", but its "input" is null or empty.')
    output = text_of(row, "output")
    turns: Turns = (Message("user", asked), Message("assistant", output))
    if _CONTINUES.match(output):
        turns = trajectory({"traj": f"{asked.rstrip()}\n{output.lstrip()}"}).messages
    return Conversation(with_system(row, (*_history(row), *turns)))


def _history(row: Row) -> Iterator[Message]:
    """Alpaca's earlier turns."""
    for exchange in row["history"] if isinstance(row.get("history"), list) else ():
        match exchange:
            case [str(asked), str(answer)]:
                yield from (Message("user", asked), Message("assistant", answer))
            case _:
                raise InputError('"history" must list [question, answer] pairs of text.')


def _transcript(text: str) -> Conversation | None:
    examples = _EXAMPLES.match(text)
    instruction = examples.group() if examples else ""
    seen, *parts = _labelled(text.removeprefix(instruction))
    steps, said = [], list[str]()
    for label, words in zip(parts[::2], parts[1::2], strict=True):
        if label == "Observation":
            steps.append((seen.strip(), "\n".join(said)))
            seen, said = words, []
        else:
            said.append(f"{label}: {words.strip()}")
    if said:
        steps.append((seen.strip(), "\n".join(said)))
    if not steps:
        return None
    *messages, last = episode_chat(steps, instruction.strip()).messages
    # An episode may stop between a thought and its action, which is no place to end a turn.
    acted = not said or said[-1].startswith("Action:")
    return Conversation((*messages, last if acted else unlearned(last)))


def _labelled(text: str) -> list[str]:
    """The opening, and then a label and its words in turn."""
    if _NUMBERED.search(text):
        return _NUMBERED.split(text)
    opening, *parts = _MARKED.split(text)
    labelled = [opening]
    for label, words, answer in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        labelled += [_LABELS[label], words]
        # ReAct's environment answers a thought with "OK.", which tells nothing.
        if answer.strip() not in ("", "OK."):
            labelled += ["Observation", answer]
    return labelled
