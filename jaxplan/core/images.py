"""Images travel inside text, so records, files and caches hold them with no field of their own."""

import base64
import io
import re
from typing import TYPE_CHECKING

from jaxplan.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

_EMBEDDED = re.compile(r"<image>(data:image/(?:png|jpeg);base64,[A-Za-z0-9+/=]+)</image>")


def from_picture(picture: "Image | np.ndarray") -> str:
    """The text that stands for a PIL image, or for an array of RGB bytes."""
    from PIL import Image

    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, "PNG")
    return _embedded(file.getvalue(), "png")


def from_bytes(data: bytes, source: str) -> str:
    """The same for a file's bytes. PNG and JPEG stay as they are, which every server reads."""
    picture = _opened(data, source)
    if picture.format in ("PNG", "JPEG"):
        return _embedded(data, picture.format.lower())
    return from_picture(picture.convert("RGB"))


def split(text: str) -> list[str]:
    """Text at the even places, and the images' data URLs at the odd ones."""
    return _EMBEDDED.split(text)


def urls(text: str) -> list[str]:
    return _EMBEDDED.findall(text)


def pictures(text: str) -> "list[Image]":
    files = (base64.b64decode(url.partition(",")[2]) for url in urls(text))
    return [_opened(file, "An image in a text").convert("RGB") for file in files]


def without(text: str, mark: str = "[image]") -> str:
    return _EMBEDDED.sub(mark, text)


def _embedded(data: bytes, kind: str) -> str:
    return f"<image>data:image/{kind};base64,{base64.b64encode(data).decode()}</image>"


def _opened(data: bytes, source: str) -> "Image":
    from PIL import Image, UnidentifiedImageError

    try:
        picture = Image.open(io.BytesIO(data))
        picture.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{source} can't be read as an image: {cause}. Replace it.") from None
    return picture
