"""Reads the logs: the episodes that were won, as far as they fit, split by task."""

import bisect
import collections
import dataclasses
import functools
import itertools
import random
from collections.abc import Iterable, Sequence

from jaxplan import History, InputError, Sampling
from jaxplan.core import responses, turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, Message
from jaxplan.data.readers import ExampleFile, counted
from jaxplan.methods.knowself.logs.actions import action_of

FEWEST_LOGS, FEWEST_TASKS = 10, 5
_MOST_HELD_OUT = 200


def won_logs(file: ExampleFile, path: str) -> list[Conversation]:
    """Refuses logs that are too few to learn from."""
    file.check_for_training()
    logs = []
    for record in file.without_lost():
        if not isinstance(record, Conversation):
            raise InputError(f"{record.source}: --logs needs chats, and this is a pair.")
        messages = tuple(_as_a_client_sends_it(each, record) for each in record.messages)
        logs.append(
            dataclasses.replace(record, messages=messages, tools=tuple(turns.literal(record.tools)))
        )
    if file.lost:
        logger.info(f"Left out {counted(file.lost, 'lost episode')}, which nobody should imitate.")
    require_enough(logs, path)
    return logs


def require_enough(logs: Sequence[Conversation], path: str) -> None:
    tasks = len(set(map(task_of, logs)))
    if len(logs) < FEWEST_LOGS or tasks < FEWEST_TASKS:
        raise InputError(
            f"{path} has {counted(len(logs), 'won episode')} to learn from, on "
            f"{counted(tasks, 'task')}. The recipe needs {FEWEST_LOGS} on {FEWEST_TASKS} tasks, "
            "and does best with some hundreds. An episode is lost if its row says that it failed, "
            "or has a reward under 1. Logs with no `task` share one if they open alike."
        )


def task_of(log: Conversation) -> str:
    """A log that names no task goes by all that it was asked before its first action."""
    opening = itertools.takewhile(_is_no_action, turns.after_instruction(log.messages))
    return log.task or " ".join(w for m in opening if m.role == "user" for w in m.content.split())


def _is_no_action(message: Message) -> bool:
    return message.role != "assistant" or not action_of(message)


def some_of(logs: Sequence[Conversation], count: int) -> list[Conversation]:
    """No task has a second log among them until every task has one."""
    turns_taken = itertools.zip_longest(*_by_task(random.Random(0).sample(logs, len(logs))))
    return [log for turn in turns_taken for log in turn if log][:count]


def _by_task(logs: Iterable[Conversation]) -> list[list[Conversation]]:
    trials = collections.defaultdict(list)
    for log in logs:
        trials[task_of(log)].append(log)
    return list(trials.values())


def steps_of(log: Conversation) -> list[int]:
    """The places of the turns that are to be learned."""
    start = turns.task_start(log.messages)
    return [n for n, message in enumerate(log.messages) if n > start and message.is_learned]


def closed(messages: History) -> list[Message]:
    """A chat whose last turn is rendered whole, calls and all, and is not left open."""
    return [*messages, Message("user", "")]


def split_by_task(
    logs: Sequence[Conversation], share: float
) -> tuple[list[Conversation], list[Conversation]]:
    """The logs to train on and those to test on, which are the same for every seed.

    A task is tested on one of its logs, because an interval takes them all to be independent.
    """
    rng = random.Random(0)
    tasks = sorted(set(map(task_of, logs)))
    count = min(round(share * len(tasks)), _MOST_HELD_OUT)
    held_out = set(rng.sample(tasks, max(1, count)))
    trials = _by_task(log for log in logs if task_of(log) in held_out)
    return (
        [log for log in logs if task_of(log) not in held_out],
        [rng.choice(own) for own in trials],
    )


def within(logs: Sequence[Conversation], chat: ChatFormat, tokens: int) -> list[Conversation]:
    """The logs up to their last steps that end within so many tokens."""

    def length(log: Conversation, step: int) -> int:
        return len(chat.prompt(closed(log.messages[: step + 1]), log.tools))

    kept, steps, lost = [], 0, 0
    for log in logs:
        own = fitting = steps_of(log)
        if own and length(log, own[-1]) > tokens:
            fitting = own[: bisect.bisect(own, tokens, key=functools.partial(length, log))]
        steps, lost = steps + len(own), lost + len(own) - len(fitting)
        kept += [dataclasses.replace(log, messages=log.messages[: n + 1]) for n in fitting[-1:]]
    if lost:
        logger.warning(
            f"{lost:,} of the logs' {steps:,} steps come after {tokens:,} tokens, where the "
            "model's context leaves no room for a lookup, and are left out. To learn them, choose "
            "a model with a longer context."
        )
    return kept


def _as_a_client_sends_it(message: Message, log: Conversation) -> Message:
    """Calls that a log has written out become calls, and any marker that is left stays text."""
    if message.role == "assistant" and not (message.tool_calls or message.unscored):
        said = responses.message_in(message.content, responses.Request(log, Sampling()))
        message = dataclasses.replace(said, reasoning=message.reasoning or said.reasoning)
    guarded = turns.literal_message(message)
    return guarded if message.is_learned else guarded.unlearned()
