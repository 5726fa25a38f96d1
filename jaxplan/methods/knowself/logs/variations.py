"""Copies of a log in which its facts are other ones, both in the entry and in the turns.

A model that is trained on a fixed handbook learns it by heart, and then stops reading it. On these
copies only reading works, so the model also follows an entry that is added or edited later.
"""

import collections
import dataclasses
import json
import random
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxplan import Message
from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.records import Conversation
from jaxplan.methods.knowself.logs.actions import arguments_of
from jaxplan.methods.knowself.logs.labels import Need, said_in, stop_words

# From a word, as `_key` gives it, to the word that takes its place.
Swaps = Mapping[str, str]

_WORD = re.compile(r"[^\W_]+")
_CONSTANT_SHARE, _NAME_SHARE = 0.6, 0.1
_CONSONANTS, _VOWELS = "bcdfghjklmnprstvwxz", "aeiou"


class Variations:
    """Draws new words from the logs' other facts, from a `lexicon`, or letter by letter."""

    def __init__(
        self,
        labelled: Sequence[tuple[Conversation, Sequence[Need]]],
        texts: Sequence[str],
        lexicon: Sequence[str],
    ) -> None:
        self._texts, self._lexicon = texts, lexicon
        logs = [log for log, _ in labelled]
        given = (" ".join(arguments_of(m) or "" for m in _turns(log)) for log in logs)
        self._constants = _in_more_than(_CONSTANT_SHARE, given)
        said = (said_in(turns.after_instruction(log.messages)) for log in logs)
        self._common = _in_more_than(_NAME_SHARE, said)
        self._told = _keys(" ".join({_instruction(log) for log in logs}))
        self._in_entries = _keys(" ".join(texts))
        self._alike: dict[tuple[bool, str], list[str]] = collections.defaultdict(list)
        facts = {
            word for log, needs in labelled for need in needs for word in self._facts(log, need)
        }
        for word in sorted(facts):
            self._alike[self._kind(word)].append(word)

    def _facts(self, log: Conversation, need: Need) -> list[str]:
        """The words that a turn takes from its entry. In prose, those are numbers and codes."""
        turn, before = log.messages[need.step], turns.after_instruction(log.messages[: need.step])
        given = arguments_of(turn)
        used = _WORD.findall(turn.content if given is None else given)
        used = [word for word in used if given is not None or not _is_plain(word)]
        new = _keys(self._texts[need.entry]) - _keys(said_in(before)) - self._constants
        return [
            word for word in dict.fromkeys(used) if _key(word) in new and word not in stop_words()
        ]

    def new_facts(self, log: Conversation, need: Need, rng: random.Random) -> dict[str, str]:
        return {_key(word): self._other_than(word, rng) for word in self._facts(log, need)}

    def swaps(self, log: Conversation, needs: Sequence[Need], rng: random.Random) -> Swaps:
        """New facts. What they are facts of, and what actions name, may get new names too."""
        swaps = {old: new for need in needs for old, new in self.new_facts(log, need, rng).items()}
        if swaps and rng.random() < 0.5:
            rare = _keys(said_in(turns.after_instruction(log.messages))) - self._common - self._told
            names = (word for need in needs for word in _WORD.findall(need.query))
            swaps |= {_key(word): self._invented(word, rng) for word in names if _key(word) in rare}
        if rng.random() < 0.5:
            swaps = {_key(word): self._invented(word, rng) for word in self._copied(log)} | swaps
        return swaps

    def _copied(self, log: Conversation) -> list[str]:
        """The names that actions take from the chat. With few logs, a model learns those by heart.

        Numbers stay, since others may have been worked out from them.
        """
        heard, copied = set[str](), list[str]()
        fixed = self._constants | self._told | self._in_entries | stop_words()
        for message in turns.after_instruction(log.messages):
            if message.role != "assistant":
                heard |= _keys(message.content) - fixed
            else:
                used = _WORD.findall(arguments_of(message) or "")
                copied += (word for word in used if _key(word) in heard and not word.isdigit())
        return list(dict.fromkeys(copied))

    def _other_than(self, word: str, rng: random.Random) -> str:
        """A word that the instruction or a tool names may be a choice, and becomes another such."""
        others = [each for each in self._alike[self._kind(word)] if _key(each) != _key(word)]
        if _key(word) in self._told or (others and rng.random() < 1 / 3):
            return rng.choice(others) if others else word
        return self._invented(word, rng)

    def _invented(self, word: str, rng: random.Random) -> str:
        if not _is_plain(word):
            return "".join(_like(sign, rng, is_first=not n) for n, sign in enumerate(word))
        if self._lexicon and rng.random() < 0.5:
            return rng.choice(self._lexicon)
        syllables = (
            rng.choice(_CONSONANTS) + rng.choice(_VOWELS) for _ in range(rng.randint(2, 3))
        )
        return "".join(syllables) + rng.choice(["", *_CONSONANTS])

    def _kind(self, word: str) -> tuple[bool, str]:
        shape = re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", word))
        return _key(word) in self._told, shape.upper() if word.isupper() else shape


def lexicon_of(chat: ChatFormat) -> list[str]:
    """The plain words that are one token each."""
    found = (
        re.fullmatch("[\u0120\u2581]([a-z]{5,12})", token) for token in chat.tokenizer.get_vocab()
    )
    return sorted(word[1] for word in found if word)


def swapped(text: str, swaps: Swaps) -> str:
    def other(found: re.Match[str]) -> str:
        old, new = found[0], swaps.get(_key(found[0]))
        if new is None or not old.isalpha():
            return new or old
        cases = (case for case in (str.upper, str.title, str.lower) if case(old) == old)
        return next(cases, str)(new)

    return _WORD.sub(other, text) if swaps else text


def swapped_log(log: Conversation, swaps: Swaps) -> Conversation:
    """Its instruction, and the names of its tools and their parameters, stay as they are."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(within, value))
        if isinstance(value, str):
            return swapped(value, swaps)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return (
            type(value)(swapped(str(value), swaps))
            if is_number and "e" not in str(value)
            else value
        )

    def message(old: Message) -> Message:
        calls = (
            dataclasses.replace(c, arguments=within(dict(c.arguments))) for c in old.tool_calls
        )
        texts: dict[str, Any] = {
            key: swapped(getattr(old, key), swaps) for key in ("content", "reasoning")
        }
        new = dataclasses.replace(old, tool_calls=tuple(calls), unscored=(), **texts)
        return new if old.is_learned else new.unlearned()

    start = turns.task_start(log.messages)
    own = (*log.messages[:start], *map(message, log.messages[start:]))
    return dataclasses.replace(log, messages=own) if swaps else log


def _key(word: str) -> str:
    """A long word is the same in any case, and the grade "A" is not the article "a"."""
    return word.lower() if len(word) > 2 else word


def _keys(text: str) -> set[str]:
    return set(map(_key, _WORD.findall(text)))


def _is_plain(word: str) -> bool:
    return word.isalpha() and not word.isupper()


def _like(sign: str, rng: random.Random, *, is_first: bool) -> str:
    if sign.isdigit():
        return rng.choice(string.digits[is_first:])
    return rng.choice(string.ascii_uppercase if sign.isupper() else string.ascii_lowercase)


def _in_more_than(share: float, texts: Iterable[str]) -> set[str]:
    each = list(map(_keys, texts))
    counts = collections.Counter(word for own in each for word in own)
    return {word for word, count in counts.items() if count > max(1, share * len(each))}


def _turns(log: Conversation) -> list[Message]:
    return [message for message in log.messages if message.role == "assistant"]


def _instruction(log: Conversation) -> str:
    return f"{turns.instruction_of(log.messages)} {json.dumps(log.tools, ensure_ascii=False)}"
