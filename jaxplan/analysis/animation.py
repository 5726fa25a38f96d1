"""An episode as a GIF: the real world on the left, and each request for help beside it."""

import dataclasses
import io
import textwrap
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

from jaxplan.core import images, turns
from jaxplan.core.help import Help, WorldModelCall
from jaxplan.core.records import Episode, Step
from jaxplan.core.terminal import printable
from jaxplan.envs.grids import picture as boards

_SIDE, _GAP, _LINE, _CAPTION_LINES, _LINE_LENGTH, _COLUMNS = 256, 12, 16, 6, 40, 5
_INK, _GREY = "#222222", "#888888"
_COLOURS = {"won": "#009E73", "lost": "#D55E00", "open": "#0072B2"}
_MILLISECONDS, _LAST_MILLISECONDS = 1100, 3000


@dataclasses.dataclass(frozen=True)
class _Panel:
    title: str
    picture: Image.Image | None
    caption: str
    colour: str = _INK


def gif(episode: Episode) -> bytes:
    scenes = list(_scenes(episode))
    first, *rest = (_frame(scene, max(map(len, scenes))) for scene in scenes)
    times = [*[_MILLISECONDS] * len(rest), _LAST_MILLISECONDS]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=times, loop=0)
    return file.getvalue()


def _scenes(episode: Episode) -> Iterator[list[_Panel]]:
    """Yields each frame's panels. An observation with no picture keeps the one before."""
    picture = None
    for number, step in enumerate(episode.steps, 1):
        picture, words = _shown(step.observation, picture)
        real = _Panel(f"Step {number}", picture, words)
        shown = (request for request in step.help if request.query or request.answer)
        branches = [_branch(n, request, step) for n, request in enumerate(shown, 1)]
        yield from ([real, *branches[:count]] for count in range(1, len(branches) + 1))
        said = turns.without_asides(step.text).strip()
        action = f"Action: {step.action}" if step.action else f"No action: {said}"
        yield [dataclasses.replace(real, caption=f"{action}\n{words}"), *branches]
    picture, words = _shown(episode.last_observation, picture)
    if episode.ending == "error":
        yield [_Panel("Ended by an error", picture, episode.error or words, _GREY)]
        return
    verdict = "won" if episode.success else "lost"
    yield [_Panel(f"{verdict.title()} ({episode.ending})", picture, words, _COLOURS[verdict])]


def _branch(number: int, request: Help, step: Step) -> _Panel:
    title, colour, trail = f"{request.kind.capitalize()} {number}", _INK, None
    if isinstance(request, WorldModelCall):
        # Where a prediction is only words, the board shows the moves that were asked about.
        title, colour = f"{title}: {request.forecast}", _COLOURS.get(request.forecast, _GREY)
        trail = boards.board_in(step.observation, request.actions[: request.taken], colour)[0]
    picture, words = _shown(request.answer or "", trail)
    return _Panel(title, picture, f"{request.query}\n{words}", colour)


def _shown(text: str, otherwise: Image.Image | None) -> tuple[Image.Image | None, str]:
    board, words = boards.board_in(images.without(text, ""))
    if own := images.pictures(text):
        board = Image.new("RGB", (sum(p.width for p in own), max(p.height for p in own)), "white")
        for count, picture in enumerate(own):
            board.paste(picture, (sum(p.width for p in own[:count]), 0))
    return board or otherwise, words.strip()


def _frame(panels: Sequence[_Panel], most: int) -> Image.Image:
    width, height = _SIDE + _GAP, _SIDE + (_CAPTION_LINES + 2) * _LINE + _GAP
    size = (min(most, _COLUMNS) * width + _GAP, -(-most // _COLUMNS) * height)
    frame, font = Image.new("RGB", size, "white"), ImageFont.load_default(_LINE - 3)
    pen = ImageDraw.Draw(frame)
    for number, panel in enumerate(panels):
        left, top = _GAP + number % _COLUMNS * width, number // _COLUMNS * height + 2 * _LINE
        pen.text((left, top - _LINE - 6), panel.title, panel.colour, font)
        room = _CAPTION_LINES if panel.picture else _CAPTION_LINES + _SIDE // _LINE
        if panel.picture:
            frame.paste(ImageOps.pad(panel.picture, (_SIDE, _SIDE), color="white"), (left, top))
            pen.rectangle((left, top, left + _SIDE, top + _SIDE), outline=panel.colour, width=2)
            top += _SIDE + 4
        for row, line in enumerate(_lines(panel.caption, room)):
            pen.text((left, top + row * _LINE), line, _INK, font)
    return frame


def _lines(text: str, room: int) -> list[str]:
    lines = [
        line for part in printable(text).splitlines() for line in textwrap.wrap(part, _LINE_LENGTH)
    ]
    return lines if len(lines) <= room else [*lines[: room - 1], "[...]"]
