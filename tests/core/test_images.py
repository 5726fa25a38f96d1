import io

import numpy as np
import pytest
from PIL import Image

from jaxplan.core import images
from jaxplan.core.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def saved(kind, **options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_images_come_back_out_of_a_text_in_order():
    text = f"a{images.from_picture(PIXELS)}<image>b{images.from_picture(PIXELS[::-1])}"
    np.testing.assert_array_equal(images.pictures(text), [PIXELS, PIXELS[::-1]])
    assert images.split(text)[::2] == ["a", "<image>b", ""]
    assert images.without(text) == "a[image]<image>b[image]"


def test_png_and_jpeg_keep_their_bytes_and_other_formats_become_png():
    for kind in ("png", "jpeg"):
        assert images.files(images.from_bytes(saved(kind), "")) == [(saved(kind), f"image/{kind}")]
    ((data, media_type),) = images.files(images.from_bytes(saved("bmp"), ""))
    assert (media_type, data[1:4]) == ("image/png", b"PNG")
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), PIXELS)


def test_a_photograph_that_was_taken_sideways_is_turned_upright():
    exif = Image.Exif()
    exif[274] = 6  # To be turned clockwise.
    data = saved("jpeg", exif=exif)
    ((sent, _),) = images.files(images.from_bytes(data, ""))
    upright = Image.open(io.BytesIO(sent))
    np.testing.assert_array_equal(upright, np.rot90(Image.open(io.BytesIO(data)), -1))
    assert 274 not in upright.getexif()


def test_a_large_photograph_shrinks_and_keeps_its_shape():
    large = Image.new("RGBA", (2048, 100))
    assert images.pictures(images.from_photograph(large))[0].size == (1024, 50)
    assert large.size == (2048, 100)


@pytest.mark.parametrize("data", [b"", b"<html>", saved("png")[:-40], saved("jpeg")[:-20]], ids=len)
def test_a_broken_image_is_an_error_that_names_it(data):
    with pytest.raises(InputError, match=r"^cat\.png can't be read as an image: .*Replace it"):
        images.from_bytes(data, "cat.png")
