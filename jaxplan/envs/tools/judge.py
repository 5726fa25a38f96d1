"""An LLM's verdicts on answers. They are model-labelled, and the prompts are model-written."""

import re
from collections.abc import Sequence

from jaxplan.core.asking import ask
from jaxplan.core.protocols import LanguageModel
from jaxplan.core.records import Episode
from jaxplan.core.replies import plain_answer
from jaxplan.core.tools import Exchange, answer_in, excerpt, exchanges

_SOLVED = """\
An assistant was given a task and some tools.

{task}

{attempt}

Does the answer do all that the task asks, and does it rest on what the tools returned? Reply \
with one word: Solved, Unsolved or Unsure."""
_BETTER = """\
Two assistants were given the same task and tools.

{task}

Assistant 1
{first}

Assistant 2
{second}

Which did the task better? Prefer an answer that is complete and rests on what the tools \
returned, and then fewer wasted calls. Reply with one number: 1 or 2."""
_SCORES = {"solved": 1.0, "unsure": 0.5, "unsolved": 0.0}
_CHARACTERS, _VERDICT_TOKENS = 400, 64


async def verdict(
    judge: LanguageModel, task: str, calls: Sequence[Exchange], answer: str
) -> float | None:
    """Asks whether a task was solved: 1, 0.5 if unsure, or 0, and None with no verdict."""

    def parse(reply: str) -> float | None:
        reply = plain_answer(reply)
        # The verdict must open the reply: "partly solved" and "not solved" hold the word too.
        found = re.match(
            r"\W*(?:verdict\W+)?(solved|unsolved|unsure)\W*?(?:[.,:;!\n]|$)", reply.lower()
        )
        alone = len(set(re.findall(r"\b(?:solved|unsolved|unsure)\b", reply.lower()))) == 1
        return _SCORES[found[1]] if found and alone else None

    prompt = _SOLVED.format(task=task, attempt=_attempt(calls, answer))
    return await ask(
        judge, prompt, parse, about="a verdict", max_tokens=_VERDICT_TOKENS, in_episode=True
    )


async def preference(judge: LanguageModel, ours: Episode, theirs: Episode) -> float | None:
    """The share of the two orders in which ours is preferred, so a bias to a place gives 0.5."""

    def parse(reply: str) -> str | None:
        numbers = set(re.findall(r"\b[12]\b", plain_answer(reply)))
        return numbers.pop() if len(numbers) == 1 else None

    task = next((e.steps[0].observation for e in (ours, theirs) if e.steps), ours.last_observation)
    own, other = (_attempt(list(exchanges(e)), answer_in(e)) for e in (ours, theirs))
    wins = 0
    for first, second, place in ((own, other, "1"), (other, own, "2")):
        prompt = _BETTER.format(task=task, first=first, second=second)
        chosen = await ask(judge, prompt, parse, about="two answers", max_tokens=_VERDICT_TOKENS)
        if chosen is None:
            return None
        wins += chosen == place
    return wins / 2


def _attempt(calls: Sequence[Exchange], answer: str) -> str:
    lines = [excerpt(str(each), _CHARACTERS) for each in calls]
    return "\n".join(["Calls:", *(lines or ["(none)"]), f"Answer: {answer}"])
