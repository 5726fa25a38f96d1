"""Embeds images in text, so that records, files and caches need no field for them."""

import base64
import io
import re
from typing import TYPE_CHECKING

from jaxplan.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

_EMBEDDED = re.compile(r"<image>(data:image/(?:png|jpeg);base64,[A-Za-z0-9+/=]+)</image>")
_ORIENTATION = 0x0112  # EXIF's tag, where 1 is upright.
_LONGEST_SIDE = 1024


def from_picture(picture: "Image | np.ndarray") -> str:
    """The text that stands for a PIL image, or for an array of RGB bytes."""
    from PIL import Image

    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, "PNG")
    return _embedded(file.getvalue(), "png")


def from_photograph(picture: "Image") -> str:
    """Embeds a picture as a JPEG of bounded size, because an episode's record keeps every view."""
    file, shrunk = io.BytesIO(), picture.convert("RGB")
    shrunk.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    shrunk.save(file, "JPEG", quality=90)
    return _embedded(file.getvalue(), "jpeg")


def from_bytes(data: bytes, source: str) -> str:
    """Embeds an image file. An upright PNG or JPEG stays as it is, since every server reads it."""
    from PIL import ImageOps

    picture = opened(data, source)
    # Only some servers turn an image as its EXIF says, so left and right would depend on them.
    if picture.format in ("PNG", "JPEG") and picture.getexif().get(_ORIENTATION, 1) == 1:
        return _embedded(data, picture.format.lower())
    return from_picture(ImageOps.exif_transpose(picture).convert("RGB"))


def split(text: str) -> list[str]:
    """Splits a text at its images. Their data URLs are at the odd places of the list."""
    return _EMBEDDED.split(text)


def urls(text: str) -> list[str]:
    return _EMBEDDED.findall(text)


def pictures(text: str) -> "list[Image]":
    return [opened(data, "An image in a text").convert("RGB") for data, _ in files(text)]


def files(text: str) -> list[tuple[bytes, str]]:
    """Each image's bytes and media type."""
    parts = (url.removeprefix("data:").split(";base64,") for url in urls(text))
    return [(base64.b64decode(data), media_type) for media_type, data in parts]


def without(text: str, mark: str = "[image]") -> str:
    return _EMBEDDED.sub(mark, text)


def opened(data: bytes, source: str) -> "Image":
    from PIL import Image, UnidentifiedImageError

    try:
        picture = Image.open(io.BytesIO(data))
        picture.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{source} can't be read as an image: {cause}. Replace it.") from None
    return picture


def _embedded(data: bytes, kind: str) -> str:
    return f"<image>data:image/{kind};base64,{base64.b64encode(data).decode()}</image>"
