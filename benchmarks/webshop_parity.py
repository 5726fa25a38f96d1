"""How far our search and the approximate reward are from episodes of the official WebShop.

    python -m benchmarks.webshop_parity EPISODES --data-dir DIR

A row of EPISODES has `goal_index`, `goal`, `purchase`, `reward` and `steps`. A step that searched
has its `action` and the ids of its `results`.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Sequence

from jaxplan.core.rows import Row, read_rows
from jaxplan.envs.downloads import default_folder
from jaxplan.envs.webshop import nouns
from jaxplan.envs.webshop.products import Product
from jaxplan.envs.webshop.reward import purchase_reward
from jaxplan.envs.webshop.shop import Shop, open_shop


def ranking_agreement(shop: Shop, episodes: Sequence[Row]) -> dict[str, float]:
    searches = {s["action"]: s["results"] for e in episodes for s in e["steps"] if "results" in s}
    pairs = [
        ([product.asin for product in shop.search(action[len("search[") : -1])], official)
        for action, official in searches.items()
        if official
    ]

    def shared(count: int) -> float:
        return statistics.fmean(len({*a[:count]} & {*b[:count]}) / len(b[:count]) for a, b in pairs)

    return {
        "searches": len(pairs),
        "same first result": shared(1),
        "shared of the first 10": shared(10),
        "shared of the 50": shared(50),
        "first page in the same order": statistics.fmean(a[:10] == b[:10] for a, b in pairs),
    }


def recorded_purchase(shop: Shop, episode: Row, tagger: nouns.Tagger) -> tuple[float, Row]:
    """Our reward and its parts, with the prices that the official shop drew."""
    goal, bought = shop.goals[episode["goal_index"]], episode["purchase"]
    goal = dataclasses.replace(goal, price_limit=episode["goal"]["price_upper"])
    product = Product(**shop.products.find(bought["asin"]) or {})
    return purchase_reward(goal, product, bought["options"].values(), bought["price"], tagger)


def reward_error(shop: Shop, episodes: Sequence[Row], tagger: nouns.Tagger) -> dict[str, float]:
    errors = [recorded_purchase(shop, e, tagger)[0] - e["reward"] for e in episodes]
    return {
        "episodes": len(errors),
        "rewards that differ": sum(abs(error) > 1e-9 for error in errors),
        "mean absolute error": statistics.fmean(map(abs, errors)),
        "mean error": statistics.fmean(errors),
        "largest error": max(map(abs, errors)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes")
    parser.add_argument("--data-dir")
    options = parser.parse_args()
    shop = open_shop(default_folder("webshop", options.data_dir), full=False)
    episodes = [row for _, row in read_rows(options.episodes)]
    tables = {"Search": ranking_agreement(shop, episodes)}
    for tagger in map(nouns.load_tagger, {nouns.APPROXIMATE, nouns.chosen_tagger()}):
        tables[tagger.name] = reward_error(shop, episodes, tagger)
    for name, figures in tables.items():
        print(f"{name}: {'; '.join(f'{key} {value:.4g}' for key, value in figures.items())}")


if __name__ == "__main__":
    main()
