"""An expert that knows the evidence and the answer, but names nothing that it has not been shown.

It opens an article by a title that it has seen, and otherwise searches with words that it has
seen. It answers only after reading all the evidence, or the answer itself. Its thoughts and
reasons are model-written.
"""

import html
import re
from collections.abc import Iterator, Sequence

from jaxplan.core import turns
from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice
from jaxplan.envs.hotpotqa.questions import Question
from jaxplan.envs.hotpotqa.reader import Reader
from jaxplan.envs.hotpotqa.scores import answer_words

_BY_NAME = ("the question or a passage names something that you must know about", "search for it")
_BY_WORDS = ("nothing so far names the article that you need", "search with the telling words")
_LOOK_UP = ("the open article has more than was shown", "look up a telling word in it")
_ANSWER = ("you have read all that the question needs", "finish with a short answer")
_GIVE_UP = ("the steps or the leads have run out", "finish")
_QUALIFIER = re.compile(r" \([^()]*\)$")
_WORD = re.compile(r"\w{4,}")


class HotpotExpert(Expert):
    """Advises from `seen`, which starts with the question, and `actions`. Both grow in play."""

    def __init__(
        self,
        question: Question,
        reader: Reader,
        seen: Sequence[str],
        actions: Sequence[str],
        max_steps: int,
    ) -> None:
        self._question, self._reader, self._max_steps = question, reader, max_steps
        self._seen, self._actions = seen, actions

    def advise(self) -> Advice:
        read, answer = "\n".join(self._seen), _one_line(self._question.answer)
        unread = {
            title: sentences
            for title in self._question.evidence
            if (sentences := [text for text in self._evidence(title) if text not in read])
        }
        if unread and len(self._actions) < self._max_steps - 1:
            for advice in self._leads(unread, read):
                return advice
        if not unread or (answer not in ("yes", "no") and answer in read):
            return Advice(
                f"From what I read, the answer is {answer}.", f"Finish[{answer}]", *_ANSWER
            )
        return Advice("I could not find it out.", "Finish[noanswer]", *_GIVE_UP)

    def critique(self, action: str | None) -> str:
        if (action or "").startswith("Finish"):
            return "What I have read does not support that answer."
        return "That would not bring me closer to the answer."

    def _evidence(self, title: str) -> list[str]:
        sentences = self._question.paragraphs.get(title, [])
        return [sentences[n] for n in self._question.evidence[title] if n < len(sentences)]

    def _leads(self, unread: dict[str, list[str]], read: str) -> Iterator[Advice]:
        """Yields the ways to find unread evidence, the best first, with no search made twice."""
        article = self._reader.article
        sentences = unread.get(article["title"]) if article else None
        if article and sentences and (word := _keyword(sentences[0], article["sentences"], read)):
            thought = f"The article goes on. I look for {word} in it."
            yield Advice(thought, f"Lookup[{word}]", *_LOOK_UP)
        titles = [title for title in unread if title not in self._reader.opened]
        named = [name for title in titles for name in _names(title) if _mentions(read, name)]
        named.sort(key=lambda name: not _mentions(self._seen[0], name))
        searches = [a for name in named if (a := f"Search[{name}]") not in self._actions]
        for action in searches:
            others = tuple(other for other in searches if other != action)
            yield Advice(f"I need to know about {action[7:-1]}.", action, *_BY_NAME, others)
        known = set(_WORD.findall(read))
        clues = (" ".join(w for w in _WORD.findall(unread[t][0]) if w in known) for t in titles)
        for query in (_one_line(self._question.text), *clues) if titles else ():
            if query and (action := f"Search[{query}]") not in self._actions:
                yield Advice("I know no title for what I need, so I search.", action, *_BY_WORDS)


def _names(title: str) -> list[str]:
    """The title, and the name in it: "Mercury" for "Mercury (planet)"."""
    name = _QUALIFIER.sub("", html.unescape(title))
    return list(dict.fromkeys(map(_one_line, (title, name))))


def _mentions(text: str, name: str) -> bool:
    return f" {' '.join(answer_words(name))} " in f" {' '.join(answer_words(text))} "


def _keyword(sentence: str, article: Sequence[str], read: str) -> str | None:
    """The word that was seen already and leads to `sentence` in the fewest lookups."""
    if sentence not in article:  # A corpus may word the article otherwise.
        return None
    before = [text.casefold() for text in article[: article.index(sentence)]]
    words = [word for word in _WORD.findall(sentence) if word in read]
    return min(words, key=lambda w: sum(w.casefold() in text for text in before), default=None)


def _one_line(text: str) -> str:
    return turns.without_markers(text).replace("Action:", "Action,")
