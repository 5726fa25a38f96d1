"""WebShop as an Environment. A task is a goal's place in the official, shuffled list."""

import copy
import hashlib
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import PRACTICE, Agent, Environment, Expert, practice_names
from jaxplan.core.records import Advice, History, Outcome
from jaxplan.envs.downloads import default_folder
from jaxplan.envs.webshop import nouns
from jaxplan.envs.webshop.expert import WebShopExpert, click, first_result
from jaxplan.envs.webshop.goals import Goal
from jaxplan.envs.webshop.pages import Page, receipt
from jaxplan.envs.webshop.reward import purchase_reward
from jaxplan.envs.webshop.shop import FULL_FILES, Shop, generated_shop, open_shop

_INSTRUCTION = """\
You are shopping online, and must buy what the instruction on the page asks for. Each turn, you \
are shown a page. Reply with a line that starts with "Thought:" and then a line that starts with \
"Action:". The actions are:
search[KEYWORDS]
click[TEXT]
You can click a button, a product's code or the value of an option. Choose the options before you \
click Buy Now. An action that is not possible leaves the page as it is."""

# The official pattern. Its verb runs to the last "[", so an argument can't hold one.
_ACTION = re.compile(r"(.+)\[(.+)\]")
_PRODUCT_CODE = re.compile(r"b0[a-z\d]{8}|\d{9}x")


class _Shopping(Environment):
    """What the official shops and the generated one share: the pages, reward and expert."""

    name, max_steps = "webshop", 10
    other_tests = ("test",)

    def __init__(self, shop: Shop, tagger: nouns.Tagger) -> None:
        self.shop, self.splits, self._tagger = shop, tuple(shop.splits), tagger

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return [str(place) for place in self.shop.splits[split]]

    def practice_tasks(self, count: int) -> Sequence[str]:
        return practice_names(count)

    def reset(self, task: str) -> str:
        self._task, self._goal, self._visited = task, self._goal_of(task), [Page()]
        self._outcome = Outcome(Page().text(self._goal.text))
        return self._outcome.observation

    def step(self, action: str) -> Outcome:
        here = self._visited[-1]
        if here.bought:
            return self._outcome
        match = _ACTION.match(action)
        verb, argument = (match[1], match[2].lower()) if match else ("", "")
        there = here.links().get(argument) if verb == "click" else None
        if verb == "search":
            results = self.shop.search(argument)
            if self._task.startswith(PRACTICE):
                results = self.shop.recoded(results, random.Random(f"{self._task} {argument}"))
            there = Page(argument, results)
        self._visited.append(page := there or here)
        if page.bought and (product := page.product):
            chosen = page.chosen.values()
            reward, parts = purchase_reward(
                self._goal, product, chosen, product.price, self._tagger
            )
            text = receipt(product.asin, page.chosen, reward)
            self._outcome = Outcome(text, reward, done=True, success=reward == 1, metrics=parts)
        else:
            self._outcome = Outcome(page.text(self._goal.text), valid=there is not None)
        return self._outcome

    def instruction(self) -> str:
        return _INSTRUCTION

    def origin(self, split: str) -> str:
        shared = set(self.shop.splits[split]) & set(self.shop.splits["train"])
        leak = (
            f"; {len(shared)} of {split} are also in train" if split != "train" and shared else ""
        )
        return f"{self.shop.description}{leak}; {self._tagger.name}"

    def fingerprint(self, split: str) -> str:
        parts = (self.shop.products.summary.get("hashes"), self._tagger.name, self.tasks(split))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def task_type(self, task: str) -> str:
        return "options" if self._goal_of(task).options else "no_options"

    def parse_action(self, text: str) -> str | None:
        """Reads an action in lower case. A product's code is spelled as the page shows it."""
        action = (turns.last_action(text) or "").lower()
        if not (parts := turns.bracketed(action)):
            return action or None
        verb, argument = parts
        is_code = verb == "click" and _PRODUCT_CODE.fullmatch(argument)
        return f"{verb}[{argument.upper() if is_code else argument}]"

    def near_enough(self, history: History, advice: Advice) -> Callable[[str], bool] | None:
        """Any search passes for a search."""
        is_search = turns.verb(advice.action) == "search"
        return (lambda action: turns.verb(action) == "search") if is_search else advice.accepts

    def admissible_actions(self) -> Sequence[str]:
        """Lists the page's clicks. A search for any keywords works too."""
        return [click(text) for text in self._visited[-1].links()]

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._visited = list(self._visited)
        return twin

    def expert(self) -> Expert:
        return WebShopExpert(self._goal, self._visited, self.max_steps)

    def baselines(self) -> Mapping[str, Agent]:
        return {"first_result": first_result}

    def _goal_of(self, task: str) -> Goal:
        if task.startswith(PRACTICE):
            return self.shop.practice_goal(random.Random(task))
        if not (task.isdecimal() and int(task) < len(self.shop.goals)):
            raise InputError(
                f"There is no goal {task!r}. Give a number from 0 to {len(self.shop.goals) - 1}."
            )
        return self.shop.goals[int(task)]


class WebShop(_Shopping):
    """The full shop if `data_dir` has it, and otherwise the small one."""

    def __init__(self, data_dir: str | None = None) -> None:
        folder = default_folder("webshop", data_dir)
        tagger = nouns.load_tagger(nouns.chosen_tagger())  # Before the minutes of indexing.
        super().__init__(open_shop(folder, full=(folder / FULL_FILES[0]).exists()), tagger)


class SmallShop(_Shopping):
    """The 1,000 products, even beside the full shop."""

    name = "webshop-small"

    def __init__(self, data_dir: str | None = None) -> None:
        tagger = nouns.load_tagger(nouns.chosen_tagger())
        super().__init__(open_shop(default_folder("webshop", data_dir), full=False), tagger)


class GeneratedShop(_Shopping):
    """Needs no download, and scores the same with or without spaCy."""

    name = "webshop-generated"

    def __init__(self) -> None:
        super().__init__(generated_shop(), nouns.load_tagger(nouns.APPROXIMATE))
