"""Cells, and the moves between them."""

from collections.abc import Callable, Sequence

Cell = tuple[int, int]
Board = tuple[str, ...]

MOVES: dict[str, Cell] = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def moved(cell: Cell, move: str, times: int = 1) -> Cell:
    return cell[0] + times * MOVES[move][0], cell[1] + times * MOVES[move][1]


def cells(rows: Sequence[str], signs: str) -> list[Cell]:
    return [(y, x) for y, row in enumerate(rows) for x, sign in enumerate(row) if sign in signs]


def routes(start: Cell, is_free: Callable[[Cell], bool]) -> dict[Cell, tuple[str, ...]]:
    """A shortest route to each cell in reach."""
    found: dict[Cell, tuple[str, ...]] = {start: ()}
    for cell in (queue := [start]):
        for move, (down, right) in MOVES.items():
            if (near := (cell[0] + down, cell[1] + right)) not in found and is_free(near):
                found[near] = (*found[cell], move)
                queue.append(near)
    return found


def pushed(
    floor: frozenset[Cell], player: Cell, boxes: frozenset[Cell], move: str
) -> tuple[Cell, frozenset[Cell]]:
    """The player and the boxes after a move. A wall stops it, as does a box with no room behind."""
    ahead, beyond = moved(player, move), moved(player, move, 2)
    if ahead in boxes and beyond in floor - boxes:
        boxes = boxes - {ahead} | {beyond}
    return ahead if ahead in floor - boxes else player, boxes
