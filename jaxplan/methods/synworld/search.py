"""Monte Carlo tree search over manuals. The tree is stored after each half of an iteration."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from typing import Protocol

from etils import epath

from jaxplan import Episode
from jaxplan.core import hosts
from jaxplan.core.progress import logger
from jaxplan.core.waiting import wait_for
from jaxplan.knowledge.manual import Edit, Manual
from jaxplan.methods.synworld.tree import TREE_FILE, Node, Tree
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.metrics import scored

# Plays the scenarios with a manual, and stores the episodes at the path as they end.
Play = Callable[[Manual, epath.Path], Sequence[Episode]]


@dataclasses.dataclass(frozen=True)
class Tried:
    """An earlier edit: one that led to the manual in hand, or one that was made of it."""

    edit: Edit
    before: float
    after: float
    led_here: bool


class Editor(Protocol):
    """Proposes an edit of a manual from episodes and scores. It never gets the environment."""

    async def __call__(
        self, manual: Manual, episodes: Sequence[Episode], tried: Sequence[Tried], seed: int
    ) -> Edit: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """Searches for a better manual. With a `width` of 1 and no `memory`, it is Self-Refine."""

    iterations: int = 15
    width: int = 3
    exploration: float = 0.1
    memory: bool = True
    seed: int = 0

    def __call__(self, original: Manual, play: Play, editor: Editor, folder: epath.Path) -> Tree:
        tree = Tree.load(folder) if (folder / TREE_FILE).exists() else Tree()
        while True:
            if tree.nodes[-1].score is None:
                self._evaluate(tree, original, play, folder)
            elif len(tree.nodes) <= self.iterations:
                self._expand(tree, original, editor, folder)
            else:
                return tree
            tree.save(folder)

    def _expand(self, tree: Tree, original: Manual, editor: Editor, folder: epath.Path) -> None:
        parent = tree.select(self.width, self.exploration)
        path, manual = tree.path(parent), tree.manual(parent, original)
        played = next(index for index in reversed(path) if tree.nodes[index].rollouts)
        episodes = scored(read_episodes(_episodes(folder, played)))
        tried = [
            Tried(node.edit, tree.score(node.parent or 0), tree.score(index), index in path)
            for index in ([*path, *tree.children(parent)] if self.memory else ())
            if (node := tree.nodes[index]).edit
        ]
        seed = self.seed * 1000 + len(tree.nodes)
        edit = hosts.on_lead(lambda: wait_for(editor(manual, episodes, tried, seed)))
        tree.nodes.append(Node(parent, edit))

    def _evaluate(self, tree: Tree, original: Manual, play: Play, folder: epath.Path) -> None:
        index, node = len(tree.nodes) - 1, tree.nodes[-1]
        if node.parent is not None and not node.edit:
            logger.warning(f"  node {index} is node {node.parent} again: the editor made no edit")
            return tree.backpropagate(index, tree.score(node.parent))
        episodes = play(tree.manual(index, original), _episodes(folder, index))
        node.rollouts = len(episodes)
        tree.backpropagate(index, statistics.fmean(episode.reward for episode in episodes))
        origin = f", from node {node.parent}: {tree.gain(index):+.3f}" if index else ""
        logger.info(f"  node {index}/{self.iterations} scores {node.score:.3f}{origin}")


def _episodes(folder: epath.Path, index: int) -> epath.Path:
    return folder / f"node_{index}.jsonl"
