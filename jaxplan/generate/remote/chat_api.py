"""One chat completion, asked for in the words that this server takes."""

import math
import re
from typing import Any

from jaxplan.core import images
from jaxplan.core.errors import JaxplanError
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import History
from jaxplan.generate.remote.catalogue import Catalogue
from jaxplan.generate.remote.connection import Connection, Json, RefusedError
from jaxplan.generate.remote.replies import Reply

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
KEEP_SPECIAL_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}

# Left unset, these are the server's or the model's own, and the local engine has none of them.
_AS_THE_ENGINE = {
    **{"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
    "chat_template_kwargs": {"enable_thinking": False},
}
_SELF_HOSTED = ("llamacpp", "sglang", "vllm")

_LIMIT = "max_completion_tokens"
_WITHOUT = {
    "stop": "Replies are cut here instead, and what follows a stop string is paid for.",
    "seed": "Sampled replies will differ from run to run.",
    "temperature": "It samples at its own, even where a greedy reply is asked for.",
}
_OPTIONAL = (_LIMIT, *_WITHOUT, *CONTINUE, *KEEP_SPECIAL_TOKENS, *_AS_THE_ENGINE)
_NOT_TAKEN = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected"
    r"|not (permitted|allowed)|extra_forbidden",
    re.IGNORECASE,
)
# OpenAI's reasoning models may answer with an error where others give a cut reply.
_OUT_OF_TOKENS = re.compile(r"output limit was reached", re.IGNORECASE)
# Fewer than English has, so that an estimate tends to reach the budget early.
_BYTES_PER_TOKEN, _IMAGE_TOKENS = 3, 1000


class ChatApi:
    def __init__(self, connection: Connection, catalogue: Catalogue) -> None:
        self.connection, self.catalogue = connection, catalogue
        self._refused: set[str] = set()

    async def complete(self, messages: History, sampling: Sampling, **changes: Any) -> Reply:
        """`changes` go into the request as they are."""
        body = self._body(messages, sampling) | changes
        try:
            answer = await self._post(body)
        except RefusedError as error:
            if not _OUT_OF_TOKENS.search(error.words):
                raise
            read = _estimate(*(message.content for message in messages))
            return Reply(
                cut=True, tokens_read=read, tokens_written=sampling.max_tokens, estimated=True
            )
        reply = self._read(answer, messages)
        if not reply.estimated and reply.tokens_written > sampling.max_tokens + 1:
            self._refused.add(_LIMIT)  # Some ignore the newer name, and say nothing.
        return reply

    def _body(self, messages: History, sampling: Sampling) -> Json:
        body: Json = {
            "model": self.catalogue.model,
            "messages": [{"role": m.role, "content": _content(m.content)} for m in messages],
            _LIMIT: sampling.max_tokens,
            "temperature": sampling.temperature,
            "seed": sampling.seed,
        }
        if sampling.stop:
            body["stop"] = list(sampling.stop)
        if self.catalogue.owner in _SELF_HOSTED:
            body |= _AS_THE_ENGINE
        if messages[-1].role == "assistant":
            body |= CONTINUE
        return body

    async def _post(self, body: Json) -> Any:
        """A parameter is given up for good only once a request has worked without it."""
        refused = set(self._refused)
        while True:
            sent = {name: value for name, value in body.items() if name not in refused}
            if _LIMIT in refused:
                sent["max_tokens"] = body[_LIMIT]
            try:
                answer = await self.connection.request("chat/completions", sent)
                break
            except RefusedError as error:
                if not (named := _parameters_refused(error) & sent.keys()):
                    raise
                refused |= named
        for name in sorted((refused - self._refused) & _WITHOUT.keys()):
            warn_once(f"{self.connection.url} takes no `{name}`. {_WITHOUT[name]}")
        self._refused |= refused
        return answer

    def _read(self, answer: Any, messages: History) -> Reply:
        match answer:
            case {"choices": [{"message": dict(message)} as choice, *_]} if (
                text := _text(message.get("content"))
            ) is not None and choice.get("finish_reason") not in ("abort", "error"):
                pass
            case _:
                raise JaxplanError(
                    f"{self.connection.url} sent no finished chat completion, but: "
                    f"{self.connection.quote(answer) or 'nothing'}. Check that the URL ends in /v1 "
                    "and that the server works, and repeat the command."
                )
        if not (counts := usage(answer)):
            warn_once(
                f"{self.connection.url} reports no token counts. They are estimated, also for "
                f"any budget, as one for every {_BYTES_PER_TOKEN} bytes."
            )
        read, written = counts or (_estimate(*(m.content for m in messages)), _estimate(text))
        return Reply(
            text=self.connection.without_key(text),
            cut=choice.get("finish_reason") in ("length", "content_filter"),
            # vLLM and SGLang name the stop string. A number there is an end token.
            stopped=any(isinstance(choice.get(k), str) for k in ("stop_reason", "matched_stop")),
            tokens_read=read,
            tokens_written=written,
            estimated=not counts,
        )


def usage(answer: Json) -> tuple[int, int] | None:
    """The tokens read and written. Proxies that don't count them send zeros."""
    match answer.get("usage"):
        case {"prompt_tokens": int(read), "completion_tokens": int(written), **others} if (
            read > 0 and written >= 0
        ):
            # Some count hidden reasoning only in the total.
            total = others.get("total_tokens")
            return read, max(written, total - read if isinstance(total, int) else 0)
    return None


def _parameters_refused(error: RefusedError) -> set[str]:
    if error.status not in (400, 422) or not _NOT_TAKEN.search(error.words):
        return set()
    return set(re.findall(r"\w+", error.words)).intersection(_OPTIONAL)


def _content(text: str) -> str | list[Json]:
    if len(parts := images.split(text)) == 1:
        return text
    return [
        {"type": "image_url", "image_url": {"url": part}}
        if n % 2
        else {"type": "text", "text": part}
        for n, part in enumerate(parts)
        if part
    ]


def _text(content: Any) -> str | None:
    match content:
        case None | str():
            return content or ""
        case list() if all(isinstance(part, dict) for part in content):
            return "".join(str(part.get("text", "")) for part in content)
    return None


def _estimate(*texts: str) -> int:
    text = "".join(texts)
    size = len(images.without(text, "").encode(errors="replace"))
    return math.ceil(size / _BYTES_PER_TOKEN) + _IMAGE_TOKENS * len(images.urls(text))
