"""Draws a board."""

import re
from collections.abc import Sequence

from PIL import Image, ImageDraw

from jaxplan.envs.grids.moves import MOVES, Cell, cells, pushed

_CELL = 32
_GROUND = {"#": "#5b5b66", "H": "#111111", "G": "#1fa055"}
_BOARD = re.compile(r"The board:((?:\n(?: [#HG_@+$*.])+$)+)", re.MULTILINE)


def drawn(rows: Sequence[str]) -> Image.Image:
    picture = Image.new("RGB", (len(rows[0]) * _CELL, len(rows) * _CELL))
    pen = ImageDraw.Draw(picture)
    for y, row in enumerate(rows):
        for x, sign in enumerate(row):
            pen.rectangle(_square(y, x, 0), _GROUND.get(sign, "#e8f1f8"), outline="#b7c4cf")
            if sign in "$*":
                pen.rectangle(_square(y, x, 4), "#e69f00", outline="#7a5400", width=2)
            if sign in "@+":
                pen.ellipse(_square(y, x, 4), "#0072b2")
            if sign in ".*+":
                pen.ellipse(_square(y, x, 9), outline="#d62020", width=3)
    return picture


def board_in(
    text: str, moves: Sequence[str] = (), colour: str = "black"
) -> tuple[Image.Image | None, str]:
    """The picture of a text's board, if it has a whole one, with a trail of moves, and the rest."""
    found = _BOARD.search(text)
    rows = found[1].replace(" ", "").split() if found else []
    if not found or len(set(map(len, rows))) > 1:
        return None, text
    picture = drawn(rows)
    if len(trail := _trail(rows, moves)) > 1:
        centres = [((x + 0.5) * _CELL, (y + 0.5) * _CELL) for y, x in trail]
        ImageDraw.Draw(picture).line(centres, colour, width=4, joint="curve")
        ImageDraw.Draw(picture).ellipse(_square(*trail[-1], 10), colour, outline="white")
    return picture, text.replace(found[0], "")


def _trail(rows: Sequence[str], moves: Sequence[str]) -> list[Cell]:
    trail, boxes = cells(rows, "@+")[:1], frozenset(cells(rows, "$*"))
    floor = frozenset(cells(rows, "HG_@+$*."))
    for move in filter(MOVES.__contains__, moves if trail else ()):
        player, boxes = pushed(floor, trail[-1], boxes, move)
        trail.append(player)
    return trail


def _square(y: int, x: int, margin: int) -> tuple[int, int, int, int]:
    left, top, size = x * _CELL + margin, y * _CELL + margin, _CELL - 2 * margin - 1
    return left, top, left + size, top + size
