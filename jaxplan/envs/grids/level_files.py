"""Reads and checks files of Sokoban levels in Boxoban's layout."""

import pathlib
import re

from jaxplan.core.errors import InputError
from jaxplan.core.file_cache import file_cache
from jaxplan.envs.grids.moves import MOVES, Board, cells, moved, routes


@file_cache(maxsize=32)
def blocks_in(file: pathlib.Path) -> dict[str, tuple[int, Board]]:
    """Reads a file's levels. Each one's number maps to its first line and its rows."""
    blocks: dict[str, tuple[int, list[str]]] = {}
    rows: list[str] | None = None
    for number, line in enumerate(file.read_text(errors="replace").splitlines(), start=1):
        if header := re.fullmatch(r";\s*(\d+)\s*", line):
            if header[1] in blocks:
                raise InputError(f"{file}, line {number}: level {header[1]} is there twice.")
            rows = []
            blocks[header[1]] = (number + 1, rows)
        elif not line.strip():
            rows = None
        elif rows is None:
            raise InputError(f'{file}, line {number}: a level must start with a line like "; 0".')
        else:
            rows.append(line.rstrip())
    return {name: (first, tuple(rows)) for name, (first, rows) in blocks.items()}


def checked_level(file: pathlib.Path, first: int, written: Board) -> Board:
    for number, row in enumerate(written, start=first):
        if odd := re.search(r"[^#@+$*. ]", row):
            raise InputError(
                f"{file}, line {number}: {odd[0]!r} is none of # @ + $ * . or a space."
            )
    where, width = f"{file}, line {first}", max(map(len, written), default=0)
    rows = tuple(row.ljust(width).replace(" ", "_") for row in written)
    players, boxes, targets = (cells(rows, signs) for signs in ("@+", "$*", ".*+"))
    if len(players) != 1:
        raise InputError(f"{where}: the level has {len(players)} players. Give it one @.")
    if len(boxes) != len(targets) or boxes == targets:
        raise InputError(
            f"{where}: the level has {len(boxes)} boxes and {len(targets)} targets. Give it as "
            "many of each, with a box that is on no target."
        )
    floor = set(cells(rows, "_@+$*."))
    edge = {moved(cell, move) for cell in routes(players[0], floor.__contains__) for move in MOVES}
    if any(not (0 <= y < len(rows) and 0 <= x < width) for y, x in edge):
        raise InputError(f"{where}: the level's wall has a gap. Close it with #.")
    return rows
