"""One chat completion, asked for in the words that this server takes."""

import math
import re
from typing import Any

from jaxplan.core import images, markup
from jaxplan.core.errors import JaxplanError, NoReplyError
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import History
from jaxplan.inference.remote.catalogue import Catalogue
from jaxplan.inference.remote.connection import Connection, Json, RefusedError
from jaxplan.inference.remote.messages import from_openai, to_openai
from jaxplan.inference.remote.replies import Reply

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
KEEP_SPECIAL_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}

# Left unset, these are the server's or the model's own, and the local engine has none of them.
_AS_THE_ENGINE = {
    **{"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
    "chat_template_kwargs": {"enable_thinking": False},
}
_SELF_HOSTED = ("llamacpp", "sglang", "vllm")

_LIMIT = "max_completion_tokens"
NO_LIMIT = {_LIMIT: None}
_WITHOUT = {
    "stop": "Replies are cut here instead, and what follows a stop string is paid for.",
    "seed": "Sampled replies will differ from run to run.",
    "temperature": "It samples at its own, even where a greedy reply is asked for.",
    "top_p": "It samples from as many tokens as it does by default.",
}
_OPTIONAL = (_LIMIT, *_WITHOUT, *CONTINUE, *KEEP_SPECIAL_TOKENS, *_AS_THE_ENGINE)
_NOT_TAKEN = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected"
    r"|not (permitted|allowed)|extra_forbidden|deprecated",
    re.IGNORECASE,
)
# A refusal may name a parameter as the server's own code does.
_OTHER_NAMES = {"chat_template": "chat_template_kwargs", "stop_sequences": "stop"}
_FILTERED = re.compile(r"filter|refusal|safety|prohibited|recitation|blocklist", re.IGNORECASE)
# OpenAI's reasoning models may answer with an error where others give a cut reply.
_OUT_OF_TOKENS = re.compile(r"output limit was reached", re.IGNORECASE)
# Fewer than English has, so that an estimate tends to reach the budget early.
_BYTES_PER_TOKEN, _IMAGE_TOKENS = 3, 1000


class ChatApi:
    """Asks for completions, and learns from the replies what the server and its model do."""

    def __init__(self, connection: Connection, catalogue: Catalogue) -> None:
        self.connection, self.catalogue = connection, catalogue
        self.thinks = self.is_ollama = False
        self.prompt_counts: set[int] = set()
        self._refused: set[str] = set()

    async def complete(self, messages: History, sampling: Sampling, **changes: Any) -> Reply:
        """Asks for one completion. `changes` go into the request, where None drops a parameter."""
        body = self._body(messages, sampling) | changes
        try:
            answer = await self._post(body)
        except RefusedError as error:
            if not _OUT_OF_TOKENS.search(error.words):
                raise
            self.thinks = True
            read, written = estimated_tokens(*(m.content for m in messages)), sampling.max_tokens
            return Reply(cut=True, tokens_read=read, tokens_written=written, estimated=True)
        reply = self._read(answer, messages)
        self.thinks |= reply.shows_thinking
        self.is_ollama |= answer.get("system_fingerprint") == "fp_ollama"
        if not reply.estimated:
            self.prompt_counts.add(reply.tokens_read)
            if reply.tokens_written > sampling.max_tokens + 1:
                self._refused.add(_LIMIT)  # Some ignore the newer name, and say nothing.
        return reply

    def _body(self, messages: History, sampling: Sampling) -> Json:
        body: Json = {
            "model": self.catalogue.model,
            "messages": to_openai(messages),
            _LIMIT: sampling.max_tokens,
            "temperature": sampling.temperature,
            "seed": sampling.seed,
        }
        if sampling.stop:
            body["stop"] = list(sampling.stop)
        if self.catalogue.owner in _SELF_HOSTED:
            body |= _AS_THE_ENGINE
        if sampling.top_p is not None:
            body["top_p"] = sampling.top_p
        if messages[-1].role == "assistant":
            body |= CONTINUE
        return body

    async def _post(self, body: Json) -> Any:
        """Sends a request, and again without any optional parameter that the server refuses."""
        refused = set(self._refused)
        while True:
            asked = body | ({"max_tokens": body[_LIMIT]} if _LIMIT in refused else {})
            sent = {key: v for key, v in asked.items() if key not in refused and v is not None}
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
        if not (first := _first_choice(answer)) or not (said := from_openai(first[1])):
            raise JaxplanError(
                f"{self.connection.url} sent no finished chat completion, but: "
                f"{self.connection.quote(answer) or 'nothing'}. Check that the URL ends in /v1 "
                "and that the server works, and repeat the command."
            )
        (choice, message), (reasoning, text) = first, said
        ending = str(choice.get("finish_reason"))
        is_broken = ending in ("abort", "error", "insufficient_system_resource")
        is_filtered = bool(message.get("refusal") or _FILTERED.search(ending))
        if messages[-1].role != "assistant":
            text = "" if is_broken else markup.with_reasoning(reasoning, text)
        elif is_broken or not (is_filtered or reasoning or text or message.get("content") == ""):
            # An empty text may be all that a model adds to an open turn, but a missing one is not.
            raise NoReplyError(f"{self.connection.url} sent nothing to continue a turn with.")
        if not (counts := usage(answer)) and text:
            warn_once(
                f"{self.connection.url} reports no token counts. They are estimated, also for "
                f"any budget, as one for every {_BYTES_PER_TOKEN} bytes."
            )
        prompt = (each.content for each in messages)
        read, written = counts or (estimated_tokens(*prompt), estimated_tokens(text))
        return Reply(
            text=self.connection.without_key(text),
            cut=ending == "length",
            # vLLM and SGLang name the stop string. A number there is an end token.
            stopped=any(isinstance(choice.get(k), str) for k in ("stop_reason", "matched_stop")),
            filtered=is_filtered,
            thought=bool(reasoning) or _counts_thinking(answer),
            snapshot=snapshot(answer),
            tokens_read=read,
            tokens_written=written,
            estimated=not counts,
        )


def snapshot(answer: Json) -> str:
    """The model that a reply says it is from."""
    return str(answer.get("model") or "")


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


def estimated_tokens(*texts: str) -> int:
    text = "".join(texts)
    size = len(images.without(text, "").encode(errors="replace"))
    return math.ceil(size / _BYTES_PER_TOKEN) + _IMAGE_TOKENS * len(images.urls(text))


def _first_choice(answer: Any) -> tuple[Json, Json] | None:
    """The choice and its message, which are empty in a completion that lacks them."""
    match answer:
        case {"choices": [dict(choice), *_]} if "text" not in choice or "message" in choice:
            message = choice.get("message") or {}
            return (choice, message) if isinstance(message, dict) else None
        case {"choices": [] | None} | {"object": "chat.completion"}:
            return {}, {}
    return None


def _counts_thinking(answer: Json) -> bool:
    match answer.get("usage"), usage(answer):
        case {"completion_tokens_details": {"reasoning_tokens": int(hidden)}}, _ if hidden > 0:
            return True
        case {"completion_tokens": shown}, (_, written):
            return bool(written > shown)
    return False


def _parameters_refused(error: RefusedError) -> set[str]:
    if error.status not in (400, 422) or not _NOT_TAKEN.search(error.words):
        return set()
    words = re.findall(r"\w+", error.words)
    return {_OTHER_NAMES.get(word, word) for word in words}.intersection(_OPTIONAL)
