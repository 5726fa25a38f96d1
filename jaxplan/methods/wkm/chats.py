"""The two models' views of an episode. Training scores only assistant turns: the paper's masks."""

from collections.abc import Sequence

from jaxplan import History, Message
from jaxplan.agents.few_shot import instructed, with_task_notes
from jaxplan.core import replies, turns

# Model-written.
_KNOWLEDGE_ROLE = """\
Another agent does this task. You write knowledge for it: first a short plan for the task, and \
after each of its steps a short summary of where things stand."""


def agent_chat(history: History, task_knowledge: str) -> list[Message]:
    """The chat that the agent reads, which has the task knowledge and no state knowledge."""
    return with_task_notes(history, task_knowledge and f"Task knowledge: {task_knowledge}")


def knowledge_chat(history: History, knowledge: Sequence[str | None]) -> list[Message]:
    """The chat that the knowledge model reads, with the `knowledge` written before each step.

    If that is one short, the chat asks for it. A step with None is told together with the next.
    """
    history = instructed(history, _KNOWLEDGE_ROLE)
    chat, (opening, *steps) = history[: turns.task_start(history)], turns.after_instruction(history)
    exchanges = zip(steps[::2], steps[1::2], strict=False)
    told = [opening.content, *(f"{a.content}\n{b.content}" for a, b in exchanges)]
    untold: list[str] = []
    for index, step in enumerate(told):
        untold.append(step)
        if index == len(knowledge):
            return [*chat, Message("user", "\n".join(untold))]
        if (text := knowledge[index]) is not None:
            chat += [Message("user", "\n".join(untold)), Message("assistant", text)]
            untold = []
    return chat


def with_knowledge(turn: str, knowledge: str) -> str:
    """Puts the knowledge into a turn, so that the agent needs no memory of its own."""
    return replies.prefixed(turns.knowledge_opening(knowledge), turn)


def apart(history: History) -> tuple[list[Message], list[str]]:
    """Undoes `with_knowledge`: the plain history, and the knowledge of its steps."""
    plain, knowledge = [], []
    for message in history:
        before, closed, turn = message.content.partition(turns.KNOWLEDGE_CLOSE)
        if message.role == "assistant" and closed and before.startswith(turns.KNOWLEDGE):
            knowledge.append(before.partition(turns.KNOWLEDGE_OPEN)[2])
            message = Message("assistant", turn.strip(), reasoning=message.reasoning)
        plain.append(message)
    return plain, knowledge
