"""The search tree. A node is one version of the manual, kept as its edit of its parent's."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Self

from etils import epath

from jaxplan.core import files
from jaxplan.knowledge.manual import Edit, Manual

TREE_FILE = "tree.json"


@dataclasses.dataclass
class Node:
    """One version of the manual. `gains` sums the changes in score over its `visits`."""

    parent: int | None
    edit: Edit
    score: float | None = None
    rollouts: int = 0
    visits: int = 0
    gains: float = 0.0


@dataclasses.dataclass
class Tree:
    """The search tree. Node n is made in iteration n, and node 0 is the original manual."""

    nodes: list[Node] = dataclasses.field(default_factory=lambda: [Node(None, Edit())])

    def select(self, width: int, exploration: float) -> int:
        """Goes down by UCB while a node has all its children. A tie goes to the elder."""
        index = 0
        while len(children := self.children(index)) >= width:
            index = max(children, key=lambda child: self.ucb(child, exploration))
        return index

    def ucb(self, index: int, exploration: float) -> float:
        node = self.nodes[index]
        bonus = math.sqrt(math.log(self.nodes[node.parent or 0].visits) / node.visits)
        return node.gains / node.visits + exploration * bonus

    def backpropagate(self, index: int, score: float) -> None:
        """The node and all its ancestors get its score less its parent's."""
        self.nodes[index].score = score
        for ancestor in self.path(index):
            self.nodes[ancestor].visits += 1
            self.nodes[ancestor].gains += self.gain(index)

    def score(self, index: int) -> float:
        return self.nodes[index].score or 0.0

    def gain(self, index: int) -> float:
        return self.score(index) - self.score(self.nodes[index].parent or 0)

    def best(self, iterations: int | None = None) -> int:
        """Of the nodes made by then, the first with the top score."""
        made = len(self.nodes) if iterations is None else min(len(self.nodes), iterations + 1)
        return max(range(made), key=self.score)

    def children(self, index: int) -> list[int]:
        return [n for n, node in enumerate(self.nodes) if node.parent == index]

    def path(self, index: int) -> list[int]:
        """The indices of the nodes from the root to this one."""
        path = [index]
        while (parent := self.nodes[path[-1]].parent) is not None:
            path.append(parent)
        return path[::-1]

    def walk(self) -> Iterator[int]:
        """Yields the nodes' indices, depth first."""
        pending = [0]
        while pending:
            yield (index := pending.pop())
            pending += reversed(self.children(index))

    def manual(self, index: int, original: Manual) -> Manual:
        for ancestor in self.path(index):
            original = original.edited(self.nodes[ancestor].edit)
        return original

    def save(self, folder: epath.Path) -> None:
        files.write_json(folder / TREE_FILE, dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: epath.Path) -> Self:
        rows = files.read_json(folder / TREE_FILE, nodes=list)["nodes"]
        return cls([Node(**row | {"edit": Edit(**row["edit"])}) for row in rows])
