"""Generation as one blocking call, for a loop or a notebook."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import get_args

from jaxplan.core import hosts
from jaxplan.core.errors import ContextOverflowError, InputError, require_number
from jaxplan.core.protocols import Effort, Sampling
from jaxplan.core.records import Conversation
from jaxplan.core.waiting import wait_for
from jaxplan.data.layouts.prompts import Prompt, parse_prompt
from jaxplan.inference.engine import Engine
from jaxplan.model.model import Model


def generate(
    model: Model,
    chats: Iterable[Prompt],
    *,
    max_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float | None = None,
    stop: Sequence[str] = (),
    seed: int = 0,
    reasoning_effort: Effort | None = None,
) -> list[str]:
    """The model's next turn in each chat, without the stop string or the token that ended it.

    A chat is a list of messages, or a row with `messages` and `tools`. If its last message is the
    assistant's, the model goes on from there. Temperature 0 is greedy. Chat n is sampled with
    `seed + n`, so copies of a chat get different samples. A `reasoning_effort` turns thinking on.
    """
    require_number("max_tokens", max_tokens, least=1)
    require_number("temperature", temperature, least=0.0)
    if not (top_p is None or (isinstance(top_p, int | float) and 0 <= top_p <= 1)):
        raise InputError(f"`top_p` must be None or from 0 to 1, not {top_p!r}.")
    require_number("seed", seed, least=0)
    if not isinstance(stop, list | tuple) or not all(s and isinstance(s, str) for s in stop):
        raise InputError(f"`stop` must be a list of strings that are not empty, not {stop!r}.")
    if reasoning_effort not in (None, *get_args(Effort)):
        raise InputError(
            f"`reasoning_effort` must be None or one of {get_args(Effort)}, "
            f"not {reasoning_effort!r}."
        )
    prompts = [parse_prompt(chat, f"chats[{n}]") for n, chat in enumerate(chats)]
    engine = Engine(model)

    async def complete(index: int, prompt: Conversation) -> str:
        sampling = Sampling(
            max_tokens=max_tokens,
            temperature=temperature,
            top_p=top_p,
            stop=tuple(stop),
            seed=seed + index,
            reasoning_effort=reasoning_effort,
        )
        try:
            return (await engine.generate(prompt.messages, sampling, prompt.tools)).text
        except (ContextOverflowError, InputError) as error:
            raise InputError(f"chats[{index}]: {error}") from None

    async def complete_all() -> list[str]:
        return await asyncio.gather(*(complete(n, prompt) for n, prompt in enumerate(prompts)))

    if not engine.model.mesh.is_multi_process:
        return wait_for(complete_all())
    if any(theirs != prompts for theirs in hosts.share(prompts)):
        raise InputError("The model is spread over the hosts, so give them all the same `chats`.")
    return hosts.on_lead(lambda: wait_for(complete_all()))
