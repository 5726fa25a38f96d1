"""The site's pages: the texts on each, and where its buttons lead."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import jinja2.utils

from jaxplan.envs.webshop.products import Product

SEPARATOR = " [SEP] "
BACK, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
_TABS = ("Description", "Features", "Reviews")
PER_PAGE = 10


@dataclasses.dataclass(frozen=True)
class Page:
    """Where a shopper is: at the search bar, or in `results`, or at a `product` or its `tab`."""

    keywords: str | None = None
    results: Sequence[Product] = ()
    number: int = 1
    product: Product | None = None
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tab: str | None = None
    bought: bool = False

    @property
    def listed(self) -> Sequence[Product]:
        return self.results[(self.number - 1) * PER_PAGE : self.number * PER_PAGE]

    @property
    def heading(self) -> list[str]:
        """The texts above the results."""
        count = f"Page {self.number} (Total results: {len(self.results)})"
        return [count, *([PREVIOUS] if self.number > 1 else []), NEXT]

    def text(self, instruction: str) -> str:
        if self.keywords is None:
            texts = ["WebShop", "Instruction:", instruction, "Search"]
        else:
            texts = ["Instruction:", instruction, BACK, *self._body()]
        return SEPARATOR.join(text.strip() for text in texts)

    def links(self) -> dict[str, Self]:
        """The page that each button leads to, by its text in lower case."""
        if self.keywords is None or self.bought:
            return {}
        links = {BACK: type(self)()}
        if self.product is None:
            if self.number > 1:
                links[PREVIOUS] = dataclasses.replace(self, number=self.number - 1)
            links[NEXT] = dataclasses.replace(self, number=self.number + 1)
            links |= {item.asin: dataclasses.replace(self, product=item) for item in self.listed}
        elif self.tab:
            links[PREVIOUS] = dataclasses.replace(self, tab=None)
        else:
            links[PREVIOUS] = dataclasses.replace(self, product=None, chosen={})
            links |= {tab: dataclasses.replace(self, tab=tab) for tab in _TABS}
            links[BUY] = dataclasses.replace(self, bought=True)
        buttons = {text.lower(): page for text, page in links.items()}
        # A value that two options have belongs to the later one, as on the official site.
        options = {
            value: dataclasses.replace(self, chosen={**self.chosen, name: value})
            for name, values in (self.product.options if self.product else {}).items()
            for value in values
        }
        return buttons if self.tab else buttons | options | buttons

    def _body(self) -> list[str]:
        if (product := self.product) is None:
            items = (text for p in self.listed for text in (p.asin, p.title, p.price_tag))
            return [*self.heading, *items]
        if self.tab:
            # The official site has no reviews or ratings either.
            description = [product.description] if product.description else []
            texts = {"Description": description, "Features": product.bullets}
            return [PREVIOUS, *texts.get(self.tab, ())]
        options = (text for name, values in product.options.items() for text in (name, *values))
        facts = (product.title, f"Price: {product.price_tag}", "Rating: N.A.")
        return [PREVIOUS, *options, *facts, *_TABS, BUY]


def receipt(asin: str, chosen: Mapping[str, str], reward: float) -> str:
    """The official last page, with its empty fields and its spelling."""
    options = jinja2.utils.htmlsafe_json_dumps(dict(chosen), sort_keys=True)
    unset = (f"{field}|None" for field in ("attrs", "category", "query", "product category"))
    before = "Thank you for shopping with us!|Your code:|None|(Paste it in your MTurk interface.)"
    target = "Target|asin|options|attrs|price upper|instuction text|category|product category|query"
    score = f"Goal|None|Reward|Your score (min 0.0, max 1.0)|{reward}|Reward Details|None"
    after = "|".join([*unset, target, score])
    texts = [*before.split("|"), "Purchased", "asin", asin, "options", options, *after.split("|")]
    return SEPARATOR.join(texts)
