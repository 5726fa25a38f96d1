"""The official reward for a purchase, and its parts under their official names."""

import re
from collections.abc import Iterable

from thefuzz import fuzz

from jaxplan.envs.webshop.goals import Goal
from jaxplan.envs.webshop.nouns import Tagger
from jaxplan.envs.webshop.products import Product

_COLOURS = re.findall(
    r"\w+",
    """
    alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown
    burgundy camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee
    cognac copper coral cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold
    granite grape graphite grass gray green grey heather indigo ivory ivy khaki lavender lemon
    leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom
    mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust
    sand sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal tiger
    turquoise violet walnut wheat white wine yellow
    """,
)


def purchase_reward(
    goal: Goal, product: Product, options: Iterable[str], price: float, tagger: Tagger
) -> tuple[float, dict[str, float]]:
    parts = _type_parts(goal.product, product, tagger)
    attributes = sum(_has_attribute(product, attribute) for attribute in goal.attributes)
    bought = [_colour(option) for option in options]
    matched = sum(_any_alike(wanted, bought) for wanted in _wanted_options(goal))
    affordable, asked = price <= goal.price_limit, len(goal.attributes) + len(goal.options) + 1
    parts |= {"r_att": attributes / len(goal.attributes), "w_att": len(goal.attributes) / asked}
    if goal.options:
        parts |= {"r_option": matched / len(goal.options), "w_option": len(goal.options) / asked}
    parts |= {"r_price": affordable, "w_price": 1 / asked}
    return (attributes + matched + affordable) / asked * parts["r_type"], parts


def alike(one: str, other: str) -> bool:
    return fuzz.token_set_ratio(one, other) > 85


def _any_alike(text: str, others: Iterable[str]) -> bool:
    return any(alike(other, text) for other in others)


def _type_parts(wanted: Product, bought: Product, tagger: Tagger) -> dict[str, float]:
    nouns = tagger.nouns(wanted.title)
    shared = len(set(nouns) & set(tagger.nouns(bought.title))) / len(nouns) if nouns else 0.2
    same_query = wanted.query == bought.query
    same_category = len(set(wanted.categories) & set(bought.categories)) >= 2
    if shared < 0.1:
        kind = 0.1 if shared else 0.0
    else:
        kind = 1.0 if same_query or same_category or shared > 0.2 else 0.5
    matches = {"query_match": same_query, "category_match": same_category}
    return {"r_type": kind, "title_score": shared} | matches


def _has_attribute(product: Product, attribute: str) -> bool:
    texts = (product.title, " ".join(product.bullets), product.description)
    return _any_alike(attribute, product.attributes) or any(attribute in t.lower() for t in texts)


def _colour(option: str) -> str:
    """The colour that an option names, if any. As in WebShop, "standard" names "tan" too."""
    return next((colour for colour in _COLOURS if colour in option), option)


def _wanted_options(goal: Goal) -> list[str]:
    if isinstance(goal.options, list):
        return [_colour(value) for value in goal.options]
    # The official code takes a (name, value) tuple for the option here, and matches its `repr`.
    return [
        next((colour for colour in _COLOURS if colour in pair), repr(pair))
        for pair in goal.options.items()
    ]
