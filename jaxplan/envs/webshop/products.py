"""A product, as the official loader makes it from a row of the official file."""

import dataclasses
import random
import re
from typing import Any

from jaxplan.core.errors import if_malformed

_PRICE_WHEN_NONE = 100.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Product:
    """One of the shop's products. `prices` holds its price, or the two ends of a range."""

    asin: str
    title: str
    description: str
    bullets: list[str]
    prices: list[float]
    options: dict[str, list[str]]
    attributes: list[str]
    query: str
    categories: list[str]

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def price(self) -> float:
        """What it costs. In a range that is drawn at random, and always the same for a product."""
        return random.Random(f"price {self.asin}").uniform(self.prices[0], self.prices[-1])

    @property
    def searched_text(self) -> str:
        options = (f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], ", and ".join(options)])


def parse_product(row: dict[str, Any], attributes: list[str], where: str) -> Product:
    with if_malformed(f"{where}: not a product in WebShop's layout", "Mend or remove it."):
        bullets, prices = row["small_description"], (row.get("pricing") or "").split("$")[1:3]
        return Product(
            asin=row["asin"],
            title=row["name"],
            description=row["full_description"] or "",
            bullets=bullets if isinstance(bullets, list) else [bullets or ""],
            prices=[float(re.sub(r"[^\d.]", "", text)) for text in prices] or [_PRICE_WHEN_NONE],
            options={
                name.lower(): [c["value"].strip().replace("/", " | ").lower() for c in choices]
                for name, choices in (row["customization_options"] or {}).items()
                if choices is not None
            },
            attributes=attributes,
            query=row["query"].lower().strip(),
            categories=[part.strip() for part in row["product_category"].split("\u203a")],
        )
