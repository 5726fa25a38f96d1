"""One-token requests that find out what a server would otherwise get wrong in silence.

Their replies are never stored, so that a mended server is seen as it is.
"""

import dataclasses
import re

import numpy as np

from jaxplan.core import images, turns
from jaxplan.core.errors import FilteredError, InputError, unknown
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Message
from jaxplan.inference.remote.chat_api import KEEP_SPECIAL_TOKENS, ChatApi
from jaxplan.inference.remote.connection import RefusedError, UnavailableError, UnreachableError

_CHAT = turns.opening("Do as you are told.", "Count to five.")
_ONE_TOKEN = Sampling(max_tokens=1)
_OPENING, _OPENING_TOKENS = "One two three", 3
_ABOUT_IMAGES = re.compile(r"image|modal|vision|mmproj|content.*(string|type)", re.IGNORECASE)


async def check_key_and_model(api: ChatApi) -> str:
    """Checks that the server takes the key and the model's name. Returns the name it gives."""
    url, catalogue = api.connection.url, api.catalogue
    is_unlisted = bool(catalogue.names) and catalogue.model not in catalogue.names
    misnamed = unknown(f"{api.connection.section}.model", catalogue.model, catalogue.names)
    # An empty grammar makes llama.cpp end its turn, which shows whether it prints that token.
    only_the_end = {"grammar": 'root ::= ""'} if catalogue.owner == "llamacpp" else {}
    sampling = dataclasses.replace(_ONE_TOKEN, stop=(turns.STOP,))
    try:
        reply = await api.complete(_CHAT, sampling, **only_the_end)
    except FilteredError:  # So it took the key and the name.
        return ""
    except RefusedError as error:
        if is_unlisted and error.status != 401:
            raise InputError(f"{misnamed} {error}") from None
        raise
    # A name that is not listed may be an alias. It can't be, on a server that takes any name.
    if is_unlisted and await _takes_any_name(api):
        raise InputError(f"{misnamed} {url} would answer with another model.")
    if only_the_end and reply.answer:
        raise InputError(
            f"{url} ends its replies with {api.connection.quote(reply.text)}, which would become "
            "part of each action. Start llama-server without --special."
        )
    return reply.snapshot


async def _takes_any_name(api: ChatApi) -> bool:
    try:
        await api.complete(_CHAT, _ONE_TOKEN, model="jaxplan-no-such-model")
    except UnreachableError:
        raise
    except (RefusedError, UnavailableError):
        return False
    return True


async def repeats_an_open_turn(api: ChatApi) -> bool:
    """Whether a continued turn comes back with its start. Raises if a new turn comes instead."""
    url, opened = api.connection.url, [*_CHAT, Message("assistant", _OPENING)]
    fix = "This method needs that: serve the model with vLLM, SGLang or llama.cpp, or use --model."
    try:
        reply = await api.complete(opened, _ONE_TOKEN)
    except RefusedError as error:
        if error.status not in (400, 422):
            raise
        raise InputError(f"{url} can't continue an open turn ({error.words}). {fix}") from None
    if reply.text.lstrip().startswith(_OPENING):
        return True
    if reply.estimated:
        warn_once(f"Can't tell whether {url} continues an open turn, or starts a new one.")
        return False
    # A server that closes the turn and starts another reads more tokens than the opening has.
    unopened = await api.complete(_CHAT, _ONE_TOKEN)
    if reply.tokens_read - unopened.tokens_read <= _OPENING_TOKENS + 1:
        return False
    # So does a template that puts empty thoughts first, but then closing the turn adds yet more.
    closed = await api.complete(
        opened, _ONE_TOKEN, continue_final_message=False, add_generation_prompt=True
    )
    if reply.tokens_read < closed.tokens_read:
        return False
    raise InputError(f"{url} can't continue an open turn: it starts a new one. {fix}")


async def check_images(api: ChatApi) -> None:
    """Checks that the model reads images. Some servers refuse them, and some drop them."""
    url, question = api.connection.url, "What is this?"
    image = images.from_picture(np.zeros((64, 64, 3), np.uint8))
    fix = "Serve a vision model (llama.cpp needs --mmproj), or use the environment's text form."
    try:
        shown = await api.complete([Message("user", f"{image}{question}")], _ONE_TOKEN)
    except UnreachableError:
        raise
    except (RefusedError, UnavailableError) as error:
        if not _ABOUT_IMAGES.search(error.words):
            raise
        raise InputError(f"{url} takes no images ({error.words}). {fix}") from None
    plain = await api.complete([Message("user", question)], _ONE_TOKEN)
    if not shown.estimated and shown.tokens_read <= plain.tokens_read + 1:
        raise InputError(f"{url} drops images: it reads no more tokens with one. {fix}")


async def check_situation_tokens(api: ChatApi) -> None:
    """Makes the model write each marker that is one token, and looks for it in the reply.

    /detokenize would not tell: llama.cpp's shows control tokens that its replies leave out.
    """
    url = api.connection.url
    unsure = (
        f"Can't tell whether {url} strips situation tokens such as {turns.KNOWLEDGE}. If it does, "
        "every step will count as fast."
    )
    for marker in turns.SITUATION_TOKENS:
        if not (ids := await _token_ids(api, marker)):
            warn_once(unsure)
            return
        if len(ids) > 1:  # It is spelled with ordinary tokens.
            continue
        try:
            reply = await api.complete(
                _CHAT, _ONE_TOKEN, logit_bias={str(ids[0]): 100}, **KEEP_SPECIAL_TOKENS
            )
        except RefusedError:
            warn_once(unsure)
            return
        if not reply.text.strip():
            raise InputError(
                f"{url} strips the situation token {marker} from its replies, and this method "
                "needs it. Serve a model whose situation tokens are not special tokens (in a GGUF, "
                "not CONTROL), as `jaxplan export` writes them, or use --model."
            )
        if marker not in reply.text:
            warn_once(unsure)


async def _token_ids(api: ChatApi, text: str) -> list[int]:
    """Asks the server for a text's token ids. Empty if it has no /tokenize."""
    address = f"{api.connection.url.removesuffix('/v1')}/tokenize"
    body = {"model": api.catalogue.model, "content": text, "prompt": text}
    try:
        answer = await api.connection.request(address, body | {"add_special_tokens": False})
    except (RefusedError, UnavailableError):
        return []
    match answer:
        case {"tokens": list(ids)}:
            return ids
    return []
