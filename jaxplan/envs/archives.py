"""Downloads zip files and unpacks them into a folder that appears whole or not at all."""

import hashlib
import http.client
import pathlib
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence

from etils import epath

from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import Progress

_MEGABYTE = 1 << 20


def install_archives(urls: Sequence[str], folder: epath.PathLike, member: str) -> None:
    """Makes `folder/member` from the archives' folders of that name.

    Archives that arrived whole are kept until then, so a second try fetches only the rest.
    """
    target = pathlib.Path(folder, member)
    if target.exists():
        raise InputError(
            f"{target} already exists. Use it as it is, or delete it or give another --data-dir."
        )
    staging = pathlib.Path(folder, f".{member}.download")
    unpacked = staging / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.mkdir(parents=True)
    for url in urls:
        archive = staging / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.zip"
        if not archive.exists():
            _fetch(url, archive)
        try:
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(unpacked)  # zipfile keeps every member inside `unpacked`
        except (zipfile.BadZipFile, zlib.error) as error:
            archive.unlink()
            raise JaxplanError(f"{url} is damaged: {error}. Run the command again.") from None
    if not (unpacked / member).is_dir():
        raise JaxplanError(f"The archives hold no folder {member}. Check the address {urls[0]}.")
    (unpacked / member).rename(target)
    shutil.rmtree(staging)


def _fetch(url: str, archive: pathlib.Path) -> None:
    partial = archive.with_suffix(".part")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            progress = Progress(f"{url.rpartition('/')[2]}, MB", -(-size // _MEGABYTE))
            while block := response.read(_MEGABYTE):
                file.write(block)
                if size:
                    progress.advance()
            if file.tell() < size:
                raise OSError(f"it ended after {file.tell()} of {size} bytes")
    except (OSError, ValueError, http.client.HTTPException) as error:
        partial.unlink(missing_ok=True)
        raise JaxplanError(f"Can't download {url}: {error}. Run the command again.") from None
    partial.rename(archive)
