"""Scores a given text through /completions, where a server echoes a prompt's log-probabilities."""

import re
from typing import Any

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.inference.remote.chat_api import snapshot, usage
from jaxplan.inference.remote.connection import Connection, RefusedError
from jaxplan.inference.remote.replies import Reply


async def score_ending(
    connection: Connection, model: str, prompt: list[int], ending: list[int], text: str
) -> Reply:
    """The summed log-probability of `ending`, which is the ids of `text`."""
    ids = prompt + ending
    # Not every server takes 0 for `max_tokens` or `logprobs`.
    body = {"model": model, "prompt": ids, "echo": True, "logprobs": 1, "max_tokens": 1}
    try:
        answer = await connection.request("completions", body | {"temperature": 0})
    except RefusedError as error:
        if error.status == 401:
            raise
        raise _cannot_score(connection, error.words) from None
    match answer:
        case {"choices": [{"logprobs": {"token_logprobs": list(logprobs)}} as choice, *_]}:
            counts = usage(answer)
        case _:
            raise _cannot_score(connection, "it gives no log-probabilities of a prompt")
    read, written = counts or (len(ids), 1)
    own = logprobs[len(prompt) : len(ids)]
    if read != len(ids) or len(logprobs) != read + written:
        problem = f"of {len(ids)} tokens and 1 new one, it read {read} and scored {len(logprobs)}"
        raise _cannot_score(connection, problem)
    if len(own) != len(ending) or not all(isinstance(v, int | float) and v < 1e-3 for v in own):
        raise _cannot_score(connection, "some of its log-probabilities are missing")
    if (echoed := _letters(choice.get("text"))) and _letters(text) not in echoed:
        raise InputError(
            f"{connection.url} reads the token ids as another text. Set "
            f"{connection.section}.tokenizer to the model that it serves."
        )
    return Reply(
        logprob=float(sum(own)),
        snapshot=snapshot(answer),
        tokens_read=read,
        tokens_written=written,
        estimated=not counts,
    )


def _letters(text: Any) -> str:
    """What every server's decoding keeps of a text."""
    text = str(text or "")
    for marker in turns.SITUATION_TOKENS:
        text = text.replace(marker, "")
    return re.sub(r"[^A-Za-z0-9]", "", text)


def _cannot_score(connection: Connection, problem: str) -> InputError:
    return InputError(
        f"{connection.url} can't score a given text ({problem}). This method needs that: serve "
        "the model with vLLM or SGLang, or use --model."
    )
