"""Indexes, opens and searches a generated shop as large as the official one. It needs Linux.

    python -m benchmarks.webshop_scale [--products 1181430]

Each listing gets a description drawn by Zipf's law, so that its searched text is about as long as
a real one's, and its commonest words are in nearly every listing.
"""

import argparse
import json
import os
import pathlib
import tempfile
import time

import numpy as np

from benchmarks.apart import apart
from benchmarks.peers.job import peak_bytes
from jaxplan.core.progress import Progress, show_progress
from jaxplan.envs.webshop.generated import listing
from jaxplan.envs.webshop.shop import SMALL_FILES, open_shop

_WORDS = [f"w{rank}" for rank in range(1_000_000)]
_DESCRIPTION_WORDS = 170


def filler(rng: np.random.Generator, count: int) -> str:
    return " ".join(
        _WORDS[rank] for rank in (len(_WORDS) ** rng.random(count)).astype(int).tolist()
    )


def write_shop(folder: pathlib.Path, products: int) -> None:
    rng, entries, progress = np.random.default_rng(0), {}, Progress("listings", products)
    with (folder / SMALL_FILES[0]).open("w") as file:
        for number in range(products):
            row, entry = listing(number)
            row["full_description"] += f" {filler(rng, _DESCRIPTION_WORDS)}"
            entries[row["asin"]] = entry if number < 2000 else {"attributes": entry["attributes"]}
            file.write(f"{',' if number else '['}{json.dumps(row)}")
            progress.advance()
        file.write("]")
    (folder / SMALL_FILES[1]).write_text(json.dumps(entries))


def open_and_search(folder: pathlib.Path) -> str:
    show_progress()
    started = time.perf_counter()
    shop = open_shop(folder, full=False)
    opened, rng, times = time.perf_counter() - started, np.random.default_rng(1), []
    for goal in shop.goals[:200]:
        started = time.perf_counter()
        shop.search(f"{goal.text} {filler(rng, 5)}")
        times.append(1000 * (time.perf_counter() - started))
    return (
        f"{len(shop.products):,} products in {opened:.1f} s and {peak_bytes() / 1e9:.2f} GB. "
        f"A search takes {np.median(times):.0f} ms; the slowest, {max(times):.0f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=1_181_430)
    products = parser.parse_args().products
    show_progress()
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = pathlib.Path(name).resolve()
        os.environ["XDG_CACHE_HOME"] = str(folder)
        write_shop(folder, products)
        for when in ("Indexed", "Opened"):
            print(when, apart(open_and_search, folder), flush=True)


if __name__ == "__main__":
    main()
