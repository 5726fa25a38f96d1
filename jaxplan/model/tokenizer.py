"""A tokenizer trained on the spot, for models too small to spell.

Each frequent word is one token, and so is each stock phrase, such as "You pick up the". Anything
else is spelled in pieces or in bytes, so no text is ever lost.
"""

import collections
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from jaxplan.core import markup
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation, Pair
from jaxplan.core.turns import SITUATION_TOKENS

_END, _ROLES = "<|end|>", ("<|system|>", "<|user|>", "<|assistant|>")
_TEMPLATE = (
    "{% for m in messages %}<|{{ m['role'] }}|>{{ m['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_WORD = r" ?[^\W\d]\w*| ?\d{1,3}| ?[^\w\s]|\s"
_ADDED = re.compile("|".join(map(re.escape, (_END, *_ROLES, *SITUATION_TOKENS))))
# The word in "click[red]" gets the token that it has in "color: red", so that it can be copied.
_BRACKET = r"(?<=[a-z])\["
_SPACE_AFTER_BRACKET = normalizers.Replace(tokenizers.Regex(_BRACKET), "[ ")
_MIN_PHRASE_COUNT = 10
_MAX_PHRASE_LENGTH = 64
_PIECES = 1500
_MAX_LINES = 20_000
_MAX_CHARACTERS = 10_000_000


def train_tokenizer(
    texts: Iterable[str], max_words: int = 4096, *, apart: Collection[str] = ()
) -> PreTrainedTokenizerFast:
    """Makes a tokenizer for these texts. The words in `apart` join no phrase."""
    pieces = _first_pieces(texts)
    words = collections.Counter(
        {
            tuple(re.findall(_WORD, re.sub(_BRACKET, "[ ", piece))): count
            for piece, count in pieces.items()
        }
    )
    # An even sample is enough to find what is frequent.
    sample = collections.Counter(dict(list(words.items())[:: len(words) // _MAX_LINES + 1]))
    phrases = sorted(_phrases(sample, apart), key=lambda phrase: (-len(phrase), phrase))
    pattern = "|".join([*map(_phrase_pattern, phrases), _WORD])
    split = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    counts: collections.Counter[str] = collections.Counter()
    for sentence, count in words.items():
        for word in sentence:
            counts[word] += count
    # Words inside phrases keep their own tokens too, for when they turn up elsewhere.
    units = [*phrases, *(word for word, _ in counts.most_common(max_words))]
    spelled = (token for unit in units for token, _ in split.pre_tokenize_str(unit))
    merges = _merges(counts) if len(counts) > max_words else []
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = dict.fromkeys([*alphabet, *spelled, *map("".join, merges)])
    backend = tokenizers.Tokenizer(
        models.BPE({token: n for n, token in enumerate(vocabulary)}, merges, ignore_merges=True)
    )
    backend.normalizer, backend.pre_tokenizer = _SPACE_AFTER_BRACKET, split
    backend.decoder = decoders.Sequence(
        [decoders.ByteLevel(), decoders.Replace(tokenizers.Regex(rf"{_BRACKET} "), "[")]
    )
    backend.add_special_tokens([_END, *_ROLES])
    backend.add_tokens([tokenizers.AddedToken(t, normalized=False) for t in SITUATION_TOKENS])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, chat_template=_TEMPLATE
    )


def texts_of(records: Iterable[Conversation | Pair]) -> Iterator[str]:
    """What a tiny model will read. Its template gets tools and thinking as plain text."""
    for record in records:
        if record.tools:
            yield markup.tool_list(record.tools)
        for message in record.messages:
            text = markup.with_calls(message.content, message.tool_calls)
            text = markup.with_reasoning(message.reasoning, text)
            yield markup.tool_result(text) if message.role == "tool" else text


def _first_pieces(texts: Iterable[str]) -> collections.Counter[str]:
    """Counts the texts between added tokens, until so many are distinct that memory would tell."""
    pieces: collections.Counter[str] = collections.Counter()
    characters = 0
    for piece in (piece for text in texts for piece in _ADDED.split(text)):
        characters += 0 if piece in pieces else len(piece)
        pieces[piece] += 1
        if characters > _MAX_CHARACTERS:
            logger.info(f"  the tokenizer learns its words from the first {len(pieces):,} texts")
            break
    return pieces


def _merges(words: Iterable[str]) -> list[tuple[str, str]]:
    """BPE's merges for distinct words. A rare word is easier to copy in pieces than in bytes."""
    speller = tokenizers.Tokenizer(models.BPE())
    speller.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    speller.train_from_iterator(words, trainers.BpeTrainer(vocab_size=_PIECES, show_progress=False))
    return [(left, right) for left, right in json.loads(speller.to_str())["model"]["merges"]]


def _phrase_pattern(phrase: str) -> str:
    escaped = re.sub(r"([\\^$.|?*+()\[\]{}])", r"\\\1", phrase)
    return escaped + (r"(?!\w)" if phrase[-1].isalpha() else "")


def _phrases(sentences: collections.Counter[tuple[str, ...]], apart: Collection[str]) -> set[str]:
    """Joins neighbours for as long as one all but determines the other.

    Joining by frequency, as BPE does, would give a name one token in "a mug" and another in "the
    mug", and a tiny model could no longer copy it. Numbers stay apart for the same reason.
    """
    words = {word for sentence in sentences for word in sentence}
    while True:
        units: collections.Counter[str] = collections.Counter()
        pairs: collections.Counter[tuple[str, str]] = collections.Counter()
        for sentence, count in sentences.items():
            for unit in sentence:
                units[unit] += count
            for pair in itertools.pairwise(sentence):
                pairs[pair] += count
        joins, taken = set(), set()
        for (left, right), count in pairs.most_common():
            weaker, stronger = sorted((count / units[left], count / units[right]))
            bound = stronger >= 0.99 or weaker >= 0.5
            short = len(left + right) <= _MAX_PHRASE_LENGTH
            wordy = not any(map(str.isdigit, left + right))
            wordy &= left.strip() not in apart and right.strip() not in apart
            # A unit joins on one side only in each round, so that joins never overlap.
            free = (left, "right") not in taken and (right, "left") not in taken
            if count >= _MIN_PHRASE_COUNT and bound and short and wordy and free:
                joins.add((left, right))
                taken |= {(left, "left"), (right, "right")}
        if not joins:
            return set(units) - words
        joined: collections.Counter[tuple[str, ...]] = collections.Counter()
        for sentence, count in sentences.items():
            joined[_join(sentence, joins)] += count
        sentences = joined


def _join(sentence: tuple[str, ...], joins: set[tuple[str, str]]) -> tuple[str, ...]:
    units: list[str] = []
    for unit in sentence:
        if units and (units[-1], unit) in joins:
            units[-1] += unit
        else:
            units.append(unit)
    return tuple(units)
