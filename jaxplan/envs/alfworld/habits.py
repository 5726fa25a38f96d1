"""Where things usually are, counted over training games."""

import collections
from collections.abc import Iterable

from jaxplan.envs.alfworld.game import Game, kind


class Habits:
    def __init__(self, games: Iterable[Game]) -> None:
        self._finds: collections.Counter[tuple[str, str]] = collections.Counter()
        self._steps: collections.Counter[tuple[str, str]] = collections.Counter()
        self._fits: set[tuple[str, str]] = set()
        for game in games:
            self._fits |= game.fits
            steps_to_search: collections.Counter[str] = collections.Counter()
            finds = []
            for receptacle, contents in game.contents.items():
                steps_to_search[kind(receptacle)] += 1 + game.has("openable", receptacle)
                finds += [(item, kind(receptacle)) for item in set(map(kind, contents))]
            self._finds.update(finds)
            for item in {item for item, _ in finds}:
                for place, steps in steps_to_search.items():
                    self._steps[item, place] += steps
        self.receptacle_kinds = sorted({place for _, place in self._steps})

    def promise(self, item: str, receptacle: str) -> float:
        """How often a step spent on this kind of receptacle has turned up this kind of item."""
        key = (item, kind(receptacle))
        return self._finds[key] / (self._steps[key] + 10)

    def fits(self, receptacle: str, name: str) -> bool:
        """Whether training games let a player put such a thing in such a receptacle."""
        return (kind(receptacle), kind(name)) in self._fits
