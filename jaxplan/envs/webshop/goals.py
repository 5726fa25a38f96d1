"""The goals of a shop, in the official order."""

import dataclasses
import itertools
import random
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxplan.envs.webshop.products import Product

_NO_LIMIT = 1e6
_OFFICIAL_SEED = 233
_PLAIN_WORD = re.compile(r"\b[a-z\d]{2,12}\b")


@dataclasses.dataclass(frozen=True)
class Goal:
    """What `request` asks for, and the product that it was written for.

    A synthetic goal names each of its options. A person's gives only their values.
    """

    product: Product
    request: str
    attributes: list[str]
    options: dict[str, str] | list[str]
    price_limit: float = _NO_LIMIT

    @property
    def text(self) -> str:
        if self.price_limit == _NO_LIMIT:
            return self.request
        return f"{self.request}, and price lower than {self.price_limit:.2f} dollars"


def ordered_goals(entries: Iterable[tuple[Product, Any]], *, human: bool) -> list[Goal]:
    """Makes the goals in the official order, from products and their entries of instructions."""
    goals_of = _human_goals if human else _synthetic_goals
    goals = [goal for product, entry in entries for goal in goals_of(product, entry)]
    random.Random(_OFFICIAL_SEED).shuffle(goals)
    return goals


def practice_goal(product: Product, rng: random.Random) -> Goal:
    """Makes up a goal in the form of a synthetic one, with words drawn from the listing.

    No one could guess those, so a model has to copy the request, and can't recite a known one.
    """
    attributes = rng.sample(product.attributes, rng.randint(1, min(4, len(product.attributes))))
    text = " ".join([product.title, *product.bullets, product.description]).lower()
    words = list(dict.fromkeys(_PLAIN_WORD.findall(text)))
    drawn = rng.sample(words, min(len(words), rng.randint(0, 8)))
    cut, before = rng.randint(0, len(drawn)), rng.randint(0, len(attributes))
    parts = ["Find me", *drawn[:cut], ", ".join(attributes[:before]), product.query, *drawn[cut:]]
    if after := attributes[before:]:
        parts += [rng.choice(("with", "for")), ", ".join(after)]
    options = {
        name: rng.choice(values) for name, values in sorted(product.options.items()) if values
    }
    request = _with_options(" ".join(filter(None, parts)), options)
    return Goal(product, request, attributes, options, _price_limit(product, rng.randrange(99)))


def _with_options(request: str, options: dict[str, str]) -> str:
    listed = ", and ".join(f"{name}: {value}" for name, value in options.items())
    return f"{request} with {listed}" if listed else request


def _synthetic_goals(product: Product, entry: dict[str, Any]) -> Iterator[Goal]:
    names, limit = sorted(product.options), _price_limit(product, 0)
    for values in itertools.product(*(product.options[name] for name in names)):
        options = dict(zip(names, values, strict=True))
        request = _with_options(entry["instruction"], options)
        yield Goal(product, request, entry["instruction_attributes"], options, limit)


def _human_goals(product: Product, entries: list[dict[str, Any]]) -> Iterator[Goal]:
    for number, entry in enumerate(entries):
        if attributes := entry["instruction_attributes"]:
            request, limit = entry["instruction"].strip("."), _price_limit(product, number)
            yield Goal(product, request, attributes, entry["instruction_options"], limit)


def _price_limit(product: Product, number: int) -> float:
    """The higher of two draws from the next four multiples of 10 that are below 1,000."""
    first = int(product.price // 10) + 1
    above = [10.0 * tens for tens in range(first, min(first + 4, 100))]
    rng = random.Random(f"limit {product.asin} {number}")
    return max(rng.sample(above, 2)) if len(above) > 1 else _NO_LIMIT
