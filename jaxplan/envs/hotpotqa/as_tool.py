"""HotpotQA with one tool, a search, which is called as a function."""

import pathlib
import random
from collections.abc import Mapping, Sequence

from jaxplan.core.file_cache import file_cache
from jaxplan.core.records import Outcome
from jaxplan.core.tools import Call, Scenario, Tool
from jaxplan.envs.downloads import default_folder
from jaxplan.envs.hotpotqa import questions
from jaxplan.envs.hotpotqa.env import HotpotQa
from jaxplan.envs.hotpotqa.reader import Reader
from jaxplan.envs.hotpotqa.scores import answer_scores
from jaxplan.envs.search import Collection
from jaxplan.envs.tools.env import ToolEnvironment
from jaxplan.envs.tools.schemas import object_schema

_SEARCH = Tool("search", "Searches articles.", object_schema({"query": {"type": "string"}}))


class HotpotQaTool(ToolEnvironment):
    """HotpotQA as a tool's tasks. Made-up scenarios search the training questions' paragraphs."""

    name, max_steps, judged = "hotpotqa-tool", 10, False
    other_tests = HotpotQa.other_tests

    def __init__(self, data_dir: str | None = None) -> None:
        super().__init__()
        self._questions, self._folder = HotpotQa(data_dir), default_folder("hotpotqa", data_dir)
        self.splits = self._questions.splits

    def catalogue(self) -> Mapping[str, Tool]:
        return {_SEARCH.name: _SEARCH}

    def tasks(self, split: str) -> Sequence[str]:
        return self._questions.tasks(split)

    def own_task(self, task: str) -> Scenario:
        question, names = self._questions.question(task), (_SEARCH.name,)
        goal = f"Answer in a few words: {question.text}"
        return Scenario(goal=goal, gold=names, offered=names, key=question.answer)

    def task_type(self, task: str) -> str:
        return "scenario" if task in self.scenarios else self._questions.task_type(task)

    def origin(self, split: str) -> str:
        return self._questions.origin(split)

    def fingerprint(self, split: str) -> str:
        return self._questions.fingerprint(split)

    def material(self, rng: random.Random) -> str:
        question = rng.choice(list(questions.split_questions(self._folder, "train").values()))
        needed = {t: text for t, text in question.paragraphs.items() if t in question.evidence}
        return "\n".join(f"{title}: {' '.join(text[:2])}" for title, text in needed.items())

    def reset(self, task: str) -> str:
        made_up = task in self.scenarios
        self._reader = Reader(
            _training_articles(self._folder) if made_up else self._questions.articles(task)
        )
        return super().reset(task)

    async def reply(self, tool: Tool, call: Call) -> str:
        return self._reader.search(call.arguments["query"])

    async def grade(self, answer: str) -> Outcome:
        if self.scenario.key is None:
            return await super().grade(answer)
        scores = answer_scores(answer, self.scenario.key)
        return Outcome("Finished.", scores["f1"], True, bool(scores["exact_match"]), metrics=scores)


@file_cache(maxsize=1)
def _training_articles(folder: pathlib.Path) -> Collection:
    asked = questions.split_questions(folder, "train").values()
    paragraphs = {title: text for question in asked for title, text in question.paragraphs.items()}
    return Collection.in_memory(questions.documents(paragraphs.items()))
