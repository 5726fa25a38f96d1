"""World models behind an OpenAI-compatible service that edits an image or makes a video of it."""

import abc
import asyncio
import base64
import collections
import io
import urllib.parse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxplan.core import images
from jaxplan.core.errors import InputError, JaxplanError, NoReplyError, unknown
from jaxplan.core.extras import import_extra
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Query
from jaxplan.core.records import Outcome
from jaxplan.inference.remote.catalogue import ServedModel
from jaxplan.inference.remote.config import ClientConfig
from jaxplan.inference.remote.connection import (
    Connection,
    Json,
    RefusedError,
    UnavailableError,
    Upload,
)

if TYPE_CHECKING:
    from PIL.Image import Image

_BAD_FORM = (400, 422)
_FIRST_PAUSE, _LONGEST_PAUSE, _SECONDS_TO_DELETE = 0.05, 2.0, 3.0


class _Service(abc.ABC):
    """Error messages name the keys of `config` as those of its `section`."""

    route: str

    def __init__(self, config: ClientConfig, section: str) -> None:
        self._connection = Connection(config, section)
        self._model, self._timeout, self._takes_seed = config.model, config.timeout, True
        self.served = ServedModel(self._connection)

    @abc.abstractmethod
    async def _picture_after(self, plan: str, image: Upload, seed: int) -> "Image": ...

    async def check(self) -> None:
        """Fails on a wrong address, key or model name. Nothing is generated."""
        try:
            catalogue = await self.served.read_catalogue()
            await self._check_route()
        except UnavailableError as error:
            raise RefusedError(str(error)) from None
        if catalogue.names and catalogue.model not in catalogue.names:
            raise unknown(f"{self._connection.section}.model", catalogue.model, catalogue.names)

    async def predict(self, query: Query) -> Sequence[Outcome]:
        """Starts from the last of the observation's images."""
        if not (files := images.files(query.observation)):
            raise InputError(
                f"{self._connection.url} predicts from an image, and this environment shows none. "
                f"Use one that does, or set another {self._connection.section}.kind."
            )
        data, media_type = files[-1]
        image = (media_type.replace("/", "."), data, media_type)
        try:
            picture = await self._picture_after(", then ".join(query.actions), image, query.seed)
        except (UnavailableError, InputError) as error:
            raise NoReplyError(str(error)) from None
        await self.served.confirm()
        return [Outcome(f"The view:\n{images.from_photograph(picture)}")]

    async def _check_route(self) -> None:
        """A server that has the route, and takes the key, finds fault with an empty form."""
        try:
            found = await self._connection.post_form(self.route, {}, {})
        except RefusedError as error:
            if error.status in _BAD_FORM:
                return
            if error.status == 401:
                raise
            found = f"HTTP {error.status}, {error.words}"
        url, section = self._connection.url, self._connection.section
        raise InputError(
            f"{url} doesn't serve /{self.route} ({self._connection.quote(found)}). Check that "
            f"{section}.url ends in /v1, and that {section}.kind suits the server."
        )

    async def _post(self, fields: Json, files: dict[str, Upload], seed: int) -> Any:
        """The open servers take a seed, and OpenAI refuses one."""
        fields = fields | ({"model": self._model} if self._model else {})
        if self._takes_seed:
            try:
                return await self._connection.post_form(self.route, fields | {"seed": seed}, files)
            except RefusedError as error:
                if error.status not in _BAD_FORM or "seed" not in error.words:
                    raise
        answer = await self._connection.post_form(self.route, fields, files)
        self._takes_seed = False
        warn_once(f"{self._connection.url} takes no `seed`. Its views will differ from run to run.")
        return answer

    def _failure(self, fault: str, content: Any) -> NoReplyError:
        return NoReplyError(f"{self._connection.url} {fault}: {self._connection.quote(content)}")


class ImageService(_Service):
    route = "images/edits"

    async def _picture_after(self, plan: str, image: Upload, seed: int) -> "Image":
        prompt = f"Show the same scene after these moves: {plan}. Change nothing else."
        match answer := await self._post({"prompt": prompt}, {"image": image}, seed):
            case {"data": [{"b64_json": str(encoded)}, *_]}:
                try:
                    data = base64.b64decode(encoded)
                except ValueError:
                    raise self._failure("sent an image that is not base64", encoded) from None
                return images.opened(data, f"What {self._connection.url} sent")
        raise self._failure("sent no image in b64_json, but", answer)


class VideoService(_Service):
    route = "videos"

    async def check(self) -> None:
        import_extra("av", "video")
        await super().check()

    async def _picture_after(self, plan: str, image: Upload, seed: int) -> "Image":
        prompt = f"One continuous shot of this scene, with these moves: {plan}. Nothing else moves."
        # With no length given, vLLM-Omni may make a single frame.
        job = await self._post({"prompt": prompt, "seconds": 4}, {"input_reference": image}, seed)
        if not (isinstance(job, dict) and isinstance(job.get("id"), str) and job["id"]):
            raise self._failure("started no video job, but sent", job)
        path = f"{self.route}/{urllib.parse.quote(job['id'], safe='')}"
        try:
            await self._wait_until_completed(path, job)
            video = await self._connection.send("get", f"{path}/content", cast_to=bytes)
        finally:
            await self._delete(path)
        return await asyncio.to_thread(self._last_frame, video)

    async def _wait_until_completed(self, path: str, job: Any) -> None:
        pause = _FIRST_PAUSE
        try:
            async with asyncio.timeout(self._timeout):
                while isinstance(job, dict) and job.get("status") in ("queued", "in_progress"):
                    await asyncio.sleep(pause)
                    job = await self._connection.request(path)
                    pause = min(2 * pause, _LONGEST_PAUSE)
        except TimeoutError:
            fix = f"raise {self._connection.section}.timeout"
            raise self._failure(f"made no video in {self._timeout:g} s", fix) from None
        match job:
            case {"status": "completed"}:
                return
            case {"error": cause} if cause:
                raise self._failure("failed to make a video", cause)
        raise self._failure("gave a video job no known status", job)

    async def _delete(self, path: str) -> None:
        """Otherwise the server keeps every video, and works on at those that nobody waits for."""
        try:
            async with asyncio.timeout(_SECONDS_TO_DELETE):
                await self._connection.send("delete", path, retry=False)
        except (JaxplanError, TimeoutError):
            warn_once(f"{self._connection.url} did not delete a video job. They may pile up there.")

    def _last_frame(self, video: bytes) -> "Image":
        import av

        try:
            # Left to guess the format, FFmpeg would follow the addresses in a playlist.
            with av.open(io.BytesIO(video), format="mp4") as file:
                return collections.deque(file.decode(video=0), maxlen=1)[0].to_image()
        except (av.FFmpegError, IndexError) as error:
            raise self._failure("sent no readable MP4 video", repr(error)) from None
