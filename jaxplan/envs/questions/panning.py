"""A camera over a flat picture. It pans and zooms, and so shows nothing that was hidden."""

from collections.abc import Sequence

from jaxplan.core import images

_PAN, _ZOOM = 0.25, 1.5
_NARROWEST, _WIDEST = 1 / 16, 4.0
_BEYOND_THE_EDGE = (128, 128, 128)
# The shift to the right and downwards, as a share of the view, and the factor on the view's width.
MOVES = {
    **{"turn left": (-_PAN, 0, 1), "turn right": (_PAN, 0, 1)},
    **{"move left": (-_PAN, 0, 1), "move right": (_PAN, 0, 1)},
    **{"look up": (0, -_PAN, 1), "look down": (0, _PAN, 1)},
    **{"move forward": (0, 0, 1 / _ZOOM), "move back": (0, 0, _ZOOM)},
}


def panned(image: str, moves: Sequence[str]) -> str:
    from PIL import Image

    x, y, span = 0.5, 0.5, 1.0
    for right, down, factor in map(MOVES.__getitem__, moves):
        x, y = x + right * span, y + down * span
        span = min(max(span * factor, _NARROWEST), _WIDEST)
    (picture,) = images.pictures(image)
    (width, height), half = picture.size, span / 2
    box = ((x - half) * width, (y - half) * height, (x + half) * width, (y + half) * height)
    view = picture.transform(
        picture.size,
        Image.Transform.EXTENT,
        box,
        Image.Resampling.BILINEAR,
        fillcolor=_BEYOND_THE_EDGE,
    )
    return images.from_photograph(view)
