"""An expert that knows what the request asks for, and of the shop only what its pages showed.

Its thoughts and reasons are model-written.
"""

import dataclasses
import itertools
import random
from collections.abc import Sequence

from thefuzz import fuzz

from jaxplan.core import turns
from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice, History, Slip, Turn
from jaxplan.envs.search import terms
from jaxplan.envs.webshop.goals import Goal
from jaxplan.envs.webshop.pages import BACK, BUY, NEXT, PER_PAGE, PREVIOUS, SEPARATOR, Page
from jaxplan.envs.webshop.products import Product
from jaxplan.envs.webshop.reward import alike

_SEARCH = ("you are at the search bar", "search for all that the request asks for")
_SEARCH_AGAIN = ("the search left out much of the request", "go back to the search bar")
_OPEN = ("results are listed", "open the first one that is cheap enough and not yet ruled out")
_TURN = ("no result on the page is left to try", "go to the next page")
_TURN_BACK = ("you have passed over a better result", "go back to it")
_LEAVE = ("a product lacks an option or costs too much", "go back to the results")
_CHOOSE = ("a product has an option that is asked for", "choose it before you buy")
_BUY = ("every option that can be chosen has been", "buy the product")
_RETURN = ("you are reading a product's details", "go back to its page")
_NOT_THE_BEST = "An earlier result is a better match."
_ENOUGH_OF_THE_REQUEST = 0.6


def click(text: str) -> str:
    return f"click[{text}]"


class WebShopExpert(Expert):
    """Advises from the pages in `visited`, which grows by one at each step."""

    def __init__(self, goal: Goal, visited: Sequence[Page], max_steps: int) -> None:
        self._visited, self._max_steps, self._limit = visited, max_steps, goal.price_limit
        self._keywords = " ".join(goal.request.lower().removeprefix("find me ").split())
        named = goal.options.items() if isinstance(goal.options, dict) else None
        self._wanted = list(named or (("", value) for value in goal.options))

    def advise(self) -> Advice:
        """Gives the next move. Its thought counts the steps, which limit what is worth trying."""
        advice, missed = self._advice(self._visited[-1]), " I have missed." * self._misclicked()
        thought = f"Step {len(self._visited)}.{missed} {advice.thought}"
        return dataclasses.replace(advice, thought=thought)

    def _advice(self, page: Page) -> Advice:
        if page.keywords is None:
            return Advice("I search for what is asked.", f"search[{self._keywords}]", *_SEARCH)
        if page.tab:
            return Advice("I go back to the product.", click(PREVIOUS.lower()), *_RETURN)
        return self._at_product(page, page.product) if page.product else self._at_results(page)

    def critique(self, action: str | None) -> str:
        verb, argument = turns.bracketed(action or "") or ("", "")
        page = self._visited[-1]
        if verb == "search":
            return "There is no need to search." if page.keywords else "That is not what is asked."
        if verb != "click" or argument.lower() not in page.links():
            return "This page has no such button."
        if argument == BUY.lower():
            return "It is too early to buy."
        return "That does not lead to what is asked."

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        """Opens the wrong result, or chooses the wrong value."""
        page, advice = self._visited[-1], self.advise()
        if rng.random() >= rate or not self._can_spare(2) or page.tab:
            return None
        if page.product and advice.cue == _CHOOSE[0]:
            others = [click(value) for values in page.product.options.values() for value in values]
        else:
            others = [] if page.product else [click(item.asin) for item in page.listed]
        if not (others := [action for action in others if not advice.accepts(action)]):
            return None
        return Slip(turns.plain_turn(advice.thought, rng.choice(others)))

    def _at_results(self, page: Page) -> Advice:
        asked = set(terms(self._keywords))
        covered = len(asked & set(terms(page.keywords or ""))) / max(1, len(asked))
        if not page.listed or (covered < _ENOUGH_OF_THE_REQUEST and self._can_spare(2)):
            return Advice(
                "These results are not what is asked.", click(BACK.lower()), *_SEARCH_AGAIN
            )
        if self._passed_over(page, (page.number - 1) * PER_PAGE) and self._can_spare(1):
            return Advice(f"{_NOT_THE_BEST} I go back.", click(PREVIOUS.lower()), *_TURN_BACK)
        ruled_out = self._ruled_out()
        untried = [item for item in page.listed if item.asin not in ruled_out]
        affordable = [item for item in untried if min(item.prices) <= self._limit]
        if not affordable and self._can_spare(1) and page.listed[-1] is not page.results[-1]:
            return Advice("Nothing here is cheap enough.", click(NEXT.lower()), *_TURN)
        best = (affordable or untried or page.listed)[0]
        first = page.listed[0]
        if best is first or self._misclicked():
            best, verdict = first, "I open that one."
        else:
            flaw = "I have tried that one." if first.asin in ruled_out else "That costs too much."
            verdict = f"{flaw} I open the next that is cheap enough."
        # Reading up to the code takes a tiny model there. It is slow to learn to jump to it.
        thought = f"I read: {SEPARATOR.join([*page.heading, first.asin])}. {verdict}"
        return Advice(thought, click(best.asin), *_OPEN)

    def _at_product(self, page: Page, product: Product) -> Advice:
        if (flaw := self._flaw(product)) and self._can_spare(1):
            return Advice(f"{flaw} I go back.", click(PREVIOUS.lower()), *_LEAVE)
        if self._passed_over(page, page.results.index(product)) and self._can_spare(1):
            return Advice(f"{_NOT_THE_BEST} I go back.", click(PREVIOUS.lower()), *_TURN_BACK)
        offered = [match for wanted in self._wanted if (match := _offer(product, *wanted))]
        # A click on a value that two options share can only ever set one of them.
        left = [v for v in dict(offered).values() if v not in page.chosen.values()]
        if left and len(self._visited) < self._max_steps:
            name = next(name for name, value in offered if value == left[0])
            thought = turns.without_markers(f"I need {name}: {left[0]}. It is offered.")
            return Advice(thought, click(left[0]), *_CHOOSE, tuple(map(click, left[1:])))
        return Advice("There is no more to choose. I buy it.", click(BUY.lower()), *_BUY)

    def _ruled_out(self) -> set[str]:
        return {p.product.asin for p in self._visited if p.product and self._flaw(p.product)}

    def _passed_over(self, page: Page, rank: int) -> bool:
        """Whether a result that was listed before this rank may still be the right one."""
        ruled_out = self._ruled_out()
        earlier = (item for item in page.results[:rank] if item.asin not in ruled_out)
        return any(min(item.prices) <= self._limit for item in earlier)

    def _flaw(self, product: Product) -> str | None:
        for name, value in self._wanted:
            if not _offer(product, name, value):
                return turns.without_markers(f"I need {name or 'this'}: {value}. It is missing.")
        return "It costs too much." if min(product.prices) > self._limit else None

    def _misclicked(self) -> bool:
        """Whether an action left a page of results as it was."""
        stays = (page for page, after in itertools.pairwise(self._visited) if page is after)
        return any(page.listed and not page.product for page in stays)

    def _can_spare(self, steps: int) -> bool:
        """Whether there would still be time to open a product, choose its options and buy it.

        One who has missed a result may miss it again and again, so after that it settles.
        """
        needed = len(self._visited) - 1 + steps + len(self._wanted) + 2
        return needed <= self._max_steps and not self._misclicked()


async def first_result(history: History) -> Turn:
    """WebShop's own rule baseline: search for the instruction, and buy the first result."""
    texts = history[-1].content.removeprefix(f"{turns.OBSERVATION} ").split(SEPARATOR)
    if texts[0] == "WebShop":
        return Turn(f"Action: search[{' '.join(texts[2].split())}]")
    if NEXT in texts[:-1]:
        return Turn(f"Action: click[{texts[texts.index(NEXT) + 1]}]")
    return Turn(f"Action: click[{BUY}]")


def _offer(product: Product, name: str, wanted: str) -> tuple[str, str] | None:
    """The option and value that are asked for. People, who name no option, spell loosely."""
    if name:
        return (name, wanted) if wanted in product.options.get(name, ()) else None
    offers = [(n, v) for n, values in product.options.items() for v in values if alike(v, wanted)]
    return max(offers, key=lambda offer: fuzz.ratio(offer[1], wanted), default=None)
