"""HotpotQA's official scores for an answer."""

import collections
import re
import string

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_VERDICTS = (["yes"], ["no"], ["noanswer"])


def answer_scores(given: str, right: str) -> dict[str, float]:
    ours, theirs = answer_words(given), answer_words(right)
    shared = (collections.Counter(ours) & collections.Counter(theirs)).total()
    if ours != theirs and (ours in _VERDICTS or theirs in _VERDICTS):
        shared = 0
    f1 = 2 * shared / (len(ours) + len(theirs)) if shared else 0.0
    return {"exact_match": float(ours == theirs), "f1": f1}


def answer_words(text: str) -> list[str]:
    return re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()
