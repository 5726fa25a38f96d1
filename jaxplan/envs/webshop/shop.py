"""A shop: products to search, goals, and the splits of those."""

import dataclasses
import functools
import hashlib
import pathlib
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxplan.core import files
from jaxplan.core.errors import InputError, if_malformed
from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import warn_once
from jaxplan.core.rows import read_rows
from jaxplan.envs.downloads import not_fetched
from jaxplan.envs.search import Collection, Document, Record
from jaxplan.envs.webshop import generated
from jaxplan.envs.webshop.goals import Goal, ordered_goals, practice_goal
from jaxplan.envs.webshop.products import Product, parse_product

SMALL_FILES = ("items_shuffle_1000.json", "items_ins_v2_1000.json")
FULL_FILES = ("items_shuffle.json", "items_ins_v2.json", "items_human_ins.json")
PAPER_SPLITS = {
    "train": "eval_agent/data/webshop/train_indices.json",
    "test": "eval_agent/data/webshop/test_indices.json",
    "test_500": "eval_agent/data/webshop/test_indices_500.json",
}
_SEARCH_RESULTS = 50
_PRACTICE_DRAWS, _WITHOUT_OPTIONS_RATE = 10_000, 0.1
_OFFICIAL_HUMAN_GOALS = 12_087
# Tenths of the products.
_SPLIT_OF_BUCKET = ("train",) * 7 + ("valid",) + ("test",) * 2


@dataclasses.dataclass(frozen=True)
class Shop:
    """A shop's products and goals. Each of the `splits` lists indices of `goals`."""

    products: Collection
    goals: list[Goal]
    splits: Mapping[str, list[int]]
    description: str

    def search(self, keywords: str) -> list[Product]:
        return [Product(**record) for record in self.products.search(keywords, _SEARCH_RESULTS)]

    def practice_goal(self, rng: random.Random) -> Goal:
        """Makes up a goal for a product that no held-out goal is about, mostly one with options."""
        for _ in range(_PRACTICE_DRAWS):
            product = Product(**self.products.record_at(rng.randrange(len(self.products))))
            suits = product.attributes and product.asin not in self._held_out_products
            if suits and (product.options or rng.random() < _WITHOUT_OPTIONS_RATE):
                return practice_goal(product, rng)
        raise InputError("Too few products have attributes to practise on. Set expert.practice=0.")

    def recoded(self, products: list[Product], rng: random.Random) -> list[Product]:
        """Gives products other codes, so that a model has to read a code and can't recall it."""
        places = rng.sample(range(len(self.products)), len(products))
        codes = (self.products.record_at(place)["asin"] for place in places)
        return [dataclasses.replace(p, asin=code) for p, code in zip(products, codes, strict=True)]

    @functools.cached_property
    def _held_out_products(self) -> set[str]:
        held_out = (places for split, places in self.splits.items() if split != "train")
        return {self.goals[place].product.asin for places in held_out for place in places}


@file_cache(maxsize=2)
def open_shop(folder: pathlib.Path, *, full: bool) -> Shop:
    """Opens the full shop, with people's goals, or the small one, with synthetic goals."""
    names = FULL_FILES if full else SMALL_FILES
    for name in [*names, *(PAPER_SPLITS.values() if full else ())]:
        if not (folder / name).is_file():
            raise not_fetched("webshop", f"{folder} has no {name}", " --size full" * full)
    sources = [folder / name for name in names]

    def documents(summary: Record) -> Iterator[Document]:
        attributes, *people = map(files.read_foreign_json, sources[1:])
        return _documents(read_rows(sources[0]), attributes, summary, *people)

    products = Collection.stored(sources, documents)
    goals = _goals(products.summary, sources[-1], human=full)
    if not full:
        described = f"{len(products):,} products, synthetic goals split by product"
        return Shop(products, goals, _by_product(goals), f"WebShop's {described}")
    described = f"{len(products):,} products, people's goals in the papers' splits"
    return Shop(products, goals, _paper_splits(folder, len(goals)), f"WebShop's {described}")


@functools.cache
def generated_shop() -> Shop:
    rows = [generated.listing(number) for number in range(generated.PRODUCTS)]
    entries, summary = {row["asin"]: entry for row, entry in rows}, Record()
    products = Collection.in_memory(_documents((("", row) for row, _ in rows), entries, summary))
    goals = _goals(summary, "the generated shop", human=False)
    return Shop(products, goals, _by_product(goals), "a generated shop, not WebShop's")


def _documents(
    rows: Iterable[tuple[str, Record]],
    attributes: Record,
    summary: Record,
    people: Record | None = None,
) -> Iterator[Document]:
    """Yields the products to index, and puts those that have goals into `summary`."""
    seen: set[Any] = {"nan"}
    summary["goals"] = []
    for where, row in rows:
        # The official loader drops these too, and the goals' numbers depend on that.
        if (asin := str(row.get("asin"))) in seen or len(asin) > 10:
            continue
        seen.add(asin)
        entry = attributes.get(asin) or {}
        product = parse_product(row, entry.get("attributes") or [], where)
        if goals := (entry.get("instruction") and entry) if people is None else people.get(asin):
            summary["goals"].append((vars(product), goals))
        yield Document(asin, product.searched_text, vars(product))


def _goals(summary: Record, source: object, *, human: bool) -> list[Goal]:
    entries = ((Product(**product), entry) for product, entry in summary["goals"])
    with if_malformed(f"{source} is not in WebShop's layout", "Fetch it again."):
        return ordered_goals(entries, human=human)


def _by_product(goals: list[Goal]) -> dict[str, list[int]]:
    """Splits goals by product, because one product's goals differ only in their options."""
    splits: dict[str, list[int]] = {split: [] for split in _SPLIT_OF_BUCKET}
    for place, goal in enumerate(goals):
        bucket = int.from_bytes(hashlib.sha256(goal.product.asin.encode()).digest()) % 10
        splits[_SPLIT_OF_BUCKET[bucket]].append(place)
    return splits


def _paper_splits(folder: pathlib.Path, count: int) -> dict[str, list[int]]:
    splits = {}
    for split, name in PAPER_SPLITS.items():
        places = files.read_foreign_value(folder / name)
        if not (isinstance(places, list) and all(p in range(count) for p in places)):
            raise InputError(
                f"{folder / name} must list goals from 0 to {count - 1}. The papers' lists are for "
                f"the full shop, with {_OFFICIAL_HUMAN_GOALS:,} goals. Fetch the files again."
            )
        splits[split] = list(dict.fromkeys(places))
    if count != _OFFICIAL_HUMAN_GOALS:
        warn_once(
            f"{folder} has {count:,} goals, and the official shop {_OFFICIAL_HUMAN_GOALS:,}. "
            "Results won't compare with published ones."
        )
    return splits
