"""Images on their way to a model: on mocks, and on a real llama.cpp."""

import asyncio

import pytest
from PIL import Image, ImageDraw

from jaxplan.core import images
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Sampling
from tests.chat_mocks import endpoint_at
from tests.helpers import chat, local_server
from tests.llama_server import KEY, KEY_VARIABLE, MODEL_NAME, require_llama_server, serving

QUESTION = "What color is the circle? Answer with one word."


@pytest.fixture(autouse=True)
def key(monkeypatch, tmp_path):
    # Each client would otherwise load all the system's certificates, for plain HTTP.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv(KEY_VARIABLE, KEY)


def circle(colour, embed=images.from_picture):
    picture = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(picture).ellipse((40, 40, 216, 216), colour)
    return embed(picture)


def answers(url, *prompts):
    endpoint = endpoint_at(url, MODEL_NAME, key_variable=KEY_VARIABLE, retries=0)

    async def ask():
        return [(await endpoint.generate(chat(p), Sampling(max_tokens=2))).text for p in prompts]

    return asyncio.run(ask())


def mock(contents, tokens_for_images):
    def respond(path, body):
        if not body:
            return 404, {}
        contents.append(content := body["messages"][0]["content"])
        read = 9 + tokens_for_images * isinstance(content, list)
        usage = {"prompt_tokens": read, "completion_tokens": 1}
        return 200, {"choices": [{"message": {"content": "Yes"}}], "usage": usage}

    return local_server(respond)


def test_images_are_parts_in_their_places_and_the_server_is_probed_once():
    red, blue = circle("red"), circle("blue", images.from_photograph)
    with mock(contents := [], tokens_for_images=64) as url:
        answers(f"{url}/v1", "Plain", f"{red} or {blue}", f"{red}?")
    first, second = (
        {"type": "image_url", "image_url": {"url": each[7:-8]}} for each in (red, blue)
    )
    assert (len(contents), contents[0]) == (5, "Plain")
    assert contents[3] == [first, {"type": "text", "text": " or "}, second]


def test_a_server_that_drops_images_is_found_out():
    with mock([], tokens_for_images=0) as url, pytest.raises(InputError, match="drops images"):
        answers(f"{url}/v1", circle("red") + QUESTION)


@pytest.mark.slow
def test_a_real_text_model_says_that_it_takes_no_images(llama_server):
    with pytest.raises(InputError, match=r"takes no images .* Serve a vision model .*--mmproj"):
        answers(llama_server, circle("red") + QUESTION)


@pytest.mark.slow
def test_a_real_vision_model_sees_a_png_and_a_jpeg(tmp_path):
    require_llama_server()
    from tests import smolvlm

    model, projector = smolvlm.write(tmp_path, tile=256)  # A fifth of a whole tile's time.
    shown = (circle("red"), circle("blue", images.from_photograph))
    with serving(model, "--mmproj", projector) as url:
        assert answers(url, *(image + QUESTION for image in shown)) == [" Red.", " Blue."]
