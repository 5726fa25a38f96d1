"""The image and video services, against a mock on loopback."""

import asyncio
import base64
import contextlib
import email
import http.server
import io
import json
import socket
import sys
import threading
import types

import av
import openai
import pytest
from PIL import Image

from jaxplan.core import images
from jaxplan.core.errors import InputError, JaxplanError, OutsideFaultError
from jaxplan.core.protocols import Query
from jaxplan.inference.world_service import ImageService, VideoService
from jaxplan.pipeline.config import Config

KEY = "sk-0123456789abcdefghij"
EDIT, CREATE = "POST /v1/images/edits", "POST /v1/videos"
POLL, CONTENT, DELETE = "GET /v1/videos/v1", "GET /v1/videos/v1/content", "DELETE /v1/videos/v1"


def service_at(kind, url, **keys):
    return kind(Config().changed({"world": {"url": url} | keys}).world, "world")


def png(colour):
    Image.new("RGB", (32, 16), colour).save(file := io.BytesIO(), "png")
    return file.getvalue()


def mp4(*colours):
    with av.open(file := io.BytesIO(), "w", format="mp4") as video:
        stream = video.add_stream("h264", rate=16, width=32, height=16)
        for colour in colours:
            video.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 16), colour))))
        video.mux(stream.encode())
    return file.getvalue()


def edited(data):
    return 200, {"data": [{"b64_json": base64.b64encode(data).decode()}]}


def job(status, **more):
    return 200, {"id": "v1", "status": status, **more}


def fails(status, message="No."):
    return status, {"error": {"message": message}}


VIDEO = mp4("red", "red", "lime", "lime", "blue")
WORKING = {
    "GET /v1/models": [(200, {"data": [{"id": "wan"}]})],
    EDIT: [edited(png("blue"))],
    CREATE: [job("queued")],
    POLL: [job("completed")],
    CONTENT: [(200, VIDEO)],
    DELETE: [(200, {})],
}
SEEN = f"{images.from_bytes(png('lime'), '')}{images.from_bytes(png('red'), '')}Where?"
QUERY = Query(SEEN, ("turn left", "move forward"), 7, imagine=None)


@pytest.fixture(autouse=True)
def key(monkeypatch, tmp_path):
    # Each client would otherwise load all the system's certificates, for plain HTTP.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@contextlib.contextmanager
def serving(changes=None):
    """Gives each route's answers in turn, and its last from then on."""
    answers, heard = WORKING | (changes or {}), types.SimpleNamespace(routes=[], forms=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, content = self.answer(f"{self.command} {self.path}", self.form())
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with contextlib.suppress(ConnectionError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Retry-After", "0.01")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_DELETE = do_GET

        def form(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            return {
                name: (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
                if part.get_filename()
                else part.get_payload()
                for part in email.message_from_bytes(head + body).walk()
                if (name := part.get_param("name", header="Content-Disposition"))
            }

        def answer(self, route, form):
            if self.headers["Authorization"] != f"Bearer {KEY}":
                return fails(401)
            if not answers.get(route):
                return fails(404, "Not Found")
            if self.command == "POST" and "prompt" not in form:
                return 422, {"detail": "prompt is required"}
            heard.routes.append(route)
            heard.forms += [form] if form else []
            return answers[route][min(heard.routes.count(route), len(answers[route])) - 1]

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        heard.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield heard
        finally:
            server.shutdown()


def assert_blue(outcomes):
    (outcome,) = outcomes
    (picture,) = images.pictures(outcome.observation)
    assert (outcome.valid, outcome.done, picture.size) == (True, False, (32, 16))
    assert picture.getpixel((5, 5)) == pytest.approx((0, 0, 255), abs=12)


def test_an_edit_is_asked_for_as_openais_client_does_and_a_5xx_is_retried():
    with serving({EDIT: [fails(503), *WORKING[EDIT]]}) as server:
        assert_blue(asyncio.run(service_at(ImageService, server.url, model="wan").predict(QUERY)))
        prompt, image = server.forms[0]["prompt"], ("image.png", png("red"), "image/png")
        with openai.OpenAI(base_url=server.url) as client:
            client.images.edit(image=image, prompt=prompt, model="wan", extra_body={"seed": 7})
    assert server.forms == [server.forms[-1]] * 3
    assert "turn left, then move forward" in prompt


def test_a_video_is_made_waited_for_fetched_and_deleted_and_gives_its_last_frame():
    with serving({POLL: [job("in_progress"), job("completed")]}) as server:
        assert_blue(asyncio.run(service_at(VideoService, server.url).predict(QUERY)))
    assert server.routes == [CREATE, POLL, POLL, CONTENT, DELETE]
    assert "turn left, then move forward" in server.forms[0].pop("prompt")
    image = ("image.png", "image/png", png("red"))
    assert server.forms == [{"input_reference": image, "seconds": "4", "seed": "7"}]


def test_a_refused_seed_is_left_out_from_then_on(caplog):
    with serving({EDIT: [fails(400, "Unknown parameter: 'seed'."), *WORKING[EDIT]]}) as server:
        service = service_at(ImageService, server.url)
        for _ in range(2):
            assert_blue(asyncio.run(service.predict(QUERY)))
    assert ["seed" in form for form in server.forms] == [True, False, False]
    assert "takes no `seed`" in caplog.text


def test_a_job_that_cannot_be_deleted_still_gives_its_view(caplog):
    with serving({CREATE: [job("completed")], DELETE: None}) as server:
        assert_blue(asyncio.run(service_at(VideoService, server.url).predict(QUERY)))
    assert "did not delete" in caplog.text


@pytest.mark.parametrize(
    ("route", "answer", "message"),
    [
        (EDIT, fails(500), "HTTP 500"),
        (EDIT, fails(429), r"HTTP 429 .* Check the server or raise world\.retries"),
        (EDIT, fails(400, f"Blocked by moderation for {KEY}"), r"moderation for \[key\]"),
        (EDIT, fails(401), "needs a key"),
        (EDIT, edited(b"<html>"), "can't be read as an image"),
        (EDIT, (200, {"data": [{"b64_json": "A"}]}), "not base64"),
        (EDIT, (200, {"data": [{"b64_json": None, "url": "/elsewhere"}]}), "no image in b64_json"),
        (CREATE, (200, b"<html>"), "started no video job"),
        (CREATE, job("failed", error={"message": "Out of memory"}), "failed .*Out of memory"),
        (CREATE, job("paused"), "no known status"),
        (POLL, fails(404), "HTTP 404"),
        (CONTENT, (200, VIDEO[:200]), "no readable MP4"),
        (CONTENT, (200, png("blue")), "no readable MP4"),
    ],
)
def test_a_fault_of_one_call_is_outside_the_agent(route, answer, message):
    with serving({route: [answer]}) as server:
        service = service_at(ImageService if route == EDIT else VideoService, server.url, retries=0)
        with pytest.raises(OutsideFaultError, match=message):
            asyncio.run(service.predict(QUERY))


def test_a_job_that_takes_too_long_is_deleted_whoever_gives_up():
    with serving({POLL: [job("in_progress")]}) as server:
        with pytest.raises(JaxplanError, match=r"no video in 0.4 s: raise world\.timeout"):
            asyncio.run(service_at(VideoService, server.url, timeout=0.4).predict(QUERY))

        async def give_up():
            call = asyncio.create_task(service_at(VideoService, server.url).predict(QUERY))
            while server.routes[-2:] != [CREATE, POLL] and not call.done():
                await asyncio.sleep(0.002)
            call.cancel()
            await asyncio.wait([call])

        asyncio.run(give_up())
    assert server.routes.count(DELETE) == 2


@pytest.mark.parametrize(("kind", "route"), [(ImageService, EDIT), (VideoService, CREATE)])
def test_the_check_finds_a_wrong_address_name_or_key_and_generates_nothing(
    kind, route, monkeypatch
):
    def refused(url, message, model="wan"):
        with pytest.raises(InputError, match=message):
            asyncio.run(service_at(kind, url, model=model).check())

    with serving({route: None}) as server:
        refused(server.url, r"doesn't serve .* world\.kind")
    with serving({"GET /v1/models": None}) as server:
        asyncio.run(service_at(kind, server.url, model="any").check())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refused(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", "Can't reach")
    with serving() as server:
        asyncio.run(service_at(kind, server.url).check())
        refused(server.url.removesuffix("/v1"), "ends in /v1")
        refused(server.url, r"world\.model 'wann'. Did you mean 'wan'", model="wann")
        monkeypatch.setenv("OPENAI_API_KEY", "wrong")
        refused(server.url, "holds a key that it refuses")
    assert not server.forms


def test_a_view_from_another_model_stops_the_run():
    listings = [(200, {"data": [{"id": name}]}) for name in ("wan", "wan", "flux")]
    with serving({"GET /v1/models": listings}) as server:
        asyncio.run((service := service_at(ImageService, server.url)).check())
        assert_blue(asyncio.run(service.predict(QUERY)))
        with pytest.raises(InputError, match="world_model: was 'wan', now 'flux'"):
            asyncio.run(service.predict(QUERY))


def test_the_users_own_mistakes_are_input_errors(monkeypatch):
    with serving() as server:
        with pytest.raises(InputError, match="shows none"):
            asyncio.run(
                service_at(ImageService, server.url).predict(Query("Text.", ("up",), 0, None))
            )
        with pytest.raises(InputError, match=r"world\.timeout must be"):
            service_at(ImageService, server.url, timeout=0)
        monkeypatch.setitem(sys.modules, "av", None)
        with pytest.raises(InputError, match=r"install .*'av>="):
            asyncio.run(service_at(VideoService, server.url).check())
    assert not server.routes
