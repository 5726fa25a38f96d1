"""Made-up listings in the layout of the official files (model-written)."""

import random
import string
from typing import Any

PRODUCTS = 400

_KINDS = {
    "clothing": ("shirts", "jackets", "socks", "scarves", "shorts", "sweaters"),
    "home": ("lamps", "rugs", "curtains", "pillows", "shelves", "towels"),
    "outdoors": ("tents", "backpacks", "bottles", "hammocks", "lanterns", "gloves"),
}
_QUALITIES = (
    *("light weight", "easy care", "water resistant", "hand made", "extra soft", "heavy duty"),
    *("quick dry", "fade resistant", "travel ready", "double stitched", "fair trade"),
)
_USES = ("daily wear", "cold weather", "small rooms", "long trips", "gift giving", "rainy days")
_OPTIONS = {
    "Color": ("black", "white", "navy", "red", "olive", "grey", "teal", "ivory", "plum", "khaki"),
    "Size": ("small", "medium", "large", "x-large", "compact", "oversize"),
}
_SYLLABLES = ("bra", "del", "fen", "gor", "lin", "mar", "nor", "pel", "tor", "vex")


def listing(number: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """A row of the file of products, and its entry in the file of attributes."""
    rng = random.Random(f"listing {number}")
    department = rng.choice(list(_KINDS))
    kind, use = rng.choice(_KINDS[department]), rng.choice(_USES)
    qualities, brand = rng.sample(_QUALITIES, 3), "".join(rng.choices(_SYLLABLES, k=2)).title()
    options = {
        name: [{"value": value} for value in rng.sample(values, rng.randint(2, 4))]
        for name, values in _OPTIONS.items()
        if rng.random() < 0.7
    }
    row = {
        "asin": "B0" + "".join(rng.choices(string.ascii_uppercase + string.digits, k=8)),
        "name": f"{brand} {qualities[0].title()} {kind.title()} for {use.title()}",
        "full_description": f"These {kind} are {qualities[1]} and {qualities[2]}.",
        "small_description": [f"Made for {use}", qualities[2].capitalize()],
        "pricing": f"${rng.randint(4, 120)}.99",
        "customization_options": options,
        "query": kind,
        "product_category": f"Goods \u203a {department.title()} \u203a {kind.title()}",
    }
    return row, {
        "attributes": [*qualities, use],
        "instruction": f"Find me {', '.join(qualities[:2])} {kind} for {use}",
        "instruction_attributes": [*qualities[:2], use],
    }
