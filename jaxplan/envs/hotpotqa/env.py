"""HotpotQA as an Environment. A task is a question's id, and its type is the question's level."""

import copy
import hashlib
from collections.abc import Sequence
from typing import Self

from jaxplan.core import files, turns
from jaxplan.core.action_knowledge import ANY_TYPE, Action, ActionGraph, ActionKnowledge
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Outcome
from jaxplan.envs.downloads import default_folder, not_fetched
from jaxplan.envs.hotpotqa import questions
from jaxplan.envs.hotpotqa.expert import HotpotExpert
from jaxplan.envs.hotpotqa.reader import Reader
from jaxplan.envs.hotpotqa.scores import answer_scores
from jaxplan.envs.search import Collection

_INSTRUCTION = """\
Answer a question by reading articles. Each turn, reply with a line that starts with "Thought:" \
and then a line that starts with "Action:". The actions are:
Search[QUERY] shows the start of the article with that title, or of the best match.
Lookup[KEYWORD] shows the next sentence of that article that has the keyword.
Finish[ANSWER] ends the task. Give a few words, or yes or no."""

_TOOLS = ("retrieve", "search", "lookup", "finish")
_GRAPH = ActionGraph(
    start=("search", "retrieve"),
    actions=(
        Action("Retrieve[TITLE]", "opens the article with exactly that title", _TOOLS),
        Action("Search[QUERY]", "opens the article that best matches the query", _TOOLS),
        Action("Lookup[KEYWORD]", "shows the open article's next sentence with that word", _TOOLS),
        Action("Finish[ANSWER]", "gives the answer and ends the task"),
    ),
)
_TESTS_LAST = ("train", "train_full", "dev", *questions.LEVELS, "test")
_UNKNOWN_ACTION = "That is not an action. Use Search[QUERY], Lookup[KEYWORD] or Finish[ANSWER]."
_UNANSWERED = {"exact_match": 0.0, "f1": 0.0}


class HotpotQa(Environment):
    """Searches the question's own paragraphs. It has the splits whose files are in `data_dir`."""

    name, max_steps = "hotpotqa", 10
    other_tests = ("easy", "medium", "hard")

    def __init__(self, data_dir: str | None = None) -> None:
        self._folder = folder = default_folder("hotpotqa", data_dir)
        self._by_size = [
            split
            for split, names in questions.FILES.items()
            if all((folder / name).is_file() for name in names)
        ]
        if not self._by_size:
            raise not_fetched("hotpotqa", f"{folder} has no file of questions")
        self.splits = tuple(split for split in _TESTS_LAST if split in self._by_size)

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return list(questions.split_questions(self._folder, split))

    def reset(self, task: str) -> str:
        self._question = self.question(task)
        self._reader, self._actions = Reader(self.articles(task)), list[str]()
        self._seen = [f"Question: {self._question.text}"]
        self._ended: Outcome | None = None
        self._is_imagined = False
        return self._seen[0]

    def step(self, action: str) -> Outcome:
        outcome = self._ended or self._answer(*turns.bracketed(action) or ("", ""))
        self._ended = outcome if outcome.done else None
        self._actions.append(action)
        self._seen.append(outcome.observation)
        return outcome

    def instruction(self) -> str:
        return _INSTRUCTION

    def origin(self, split: str) -> str:
        return "HotpotQA, searching each question's own paragraphs; the reward is F1"

    def fingerprint(self, split: str) -> str:
        hashes = [files.sha256(self._folder / name) for name in questions.FILES[split]]
        return hashlib.sha256(repr((hashes, self.tasks(split))).encode()).hexdigest()

    def task_type(self, task: str) -> str:
        return self.question(task).level

    def action_knowledge(self) -> ActionKnowledge:
        return {ANY_TYPE: _GRAPH}

    def parse_action(self, text: str) -> str | None:
        action = turns.last_action(text)
        parts = turns.bracketed(action or "")
        return f"{parts[0].capitalize()}[{parts[1]}]" if parts else action

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._reader = copy.copy(self._reader)
        twin._seen, twin._actions = list(self._seen), list(self._actions)
        return twin

    def imagined(self, seed: int) -> Self:
        twin = self.clone()
        twin._is_imagined = True
        return twin

    def expert(self) -> Expert:
        return HotpotExpert(self._question, self._reader, self._seen, self._actions, self.max_steps)

    def articles(self, task: str) -> Collection:
        # A few official questions have no paragraphs, and an index can't be empty.
        paragraphs = self.question(task).paragraphs or {"": []}
        return Collection.in_memory(questions.documents(paragraphs.items()))

    def _answer(self, verb: str, argument: str) -> Outcome:
        match verb.lower():
            case "finish" if self._is_imagined:
                return Outcome("A simulation takes no answer.", valid=False, metrics=_UNANSWERED)
            case "finish":
                scores = answer_scores(argument, self._question.answer)
                right = bool(scores["exact_match"])
                verdict = f"Answer is {'CORRECT' if right else 'INCORRECT'}"
                return Outcome(verdict, scores["f1"], done=True, success=right, metrics=scores)
            case "search" | "retrieve" if argument:
                text = self._reader.search(argument, by_title_only=verb.lower() == "retrieve")
                return Outcome(text, metrics=_UNANSWERED)
            case "lookup" if argument:
                return Outcome(self._reader.look_up(argument), metrics=_UNANSWERED)
        return Outcome(_UNKNOWN_ACTION, valid=False, metrics=_UNANSWERED)

    def question(self, task: str) -> questions.Question:
        for name in (name for split in self._by_size for name in questions.FILES[split]):
            if question := questions.read_questions(self._folder / name).get(task):
                return question
        raise InputError(f"No question in {self._folder} has the id {task!r}.")


class HotpotQaOnCorpus(HotpotQa):
    """Searches the file `corpus.*` in `data_dir`."""

    name = "hotpotqa-corpus"

    def __init__(self, data_dir: str | None = None) -> None:
        super().__init__(data_dir)
        self._corpus = questions.open_corpus(self._folder)

    def origin(self, split: str) -> str:
        return f"HotpotQA, searching a corpus of {len(self._corpus):,} articles; the reward is F1"

    def fingerprint(self, split: str) -> str:
        return f"{super().fingerprint(split)} {self._corpus.summary['hashes'][0]}"

    def articles(self, task: str) -> Collection:
        return self._corpus
