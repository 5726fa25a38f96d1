"""Downloads an environment's data, which appears whole or not at all."""

import hashlib
import http.client
import os
import pathlib
import re
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import Progress

_MEGABYTE = 1 << 20


def default_folder(name: str, data_dir: str | None) -> pathlib.Path:
    """The folder that was asked for, or else `$<NAME>_DATA`, or else `~/.cache/<name>`."""
    folder = data_dir or os.environ.get(f"{name.upper()}_DATA") or f"~/.cache/{name}"
    return pathlib.Path(folder).expanduser()


def not_fetched(name: str, problem: str, flags: str = "") -> InputError:
    """The error for an environment's data that is not in its folder."""
    return InputError(
        f"{problem}. Fetch the data with `jaxplan data get {name}{flags}`, or give --data-dir or "
        f"${name.upper()}_DATA."
    )


def hub_url(dataset: str, revision: str, name: str) -> str:
    """A file of a data set on the Hugging Face Hub, or on the mirror that `$HF_ENDPOINT` names."""
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    return f"{hub.rstrip('/')}/datasets/{dataset}/resolve/{revision}/{name}"


def install_files(
    urls: Mapping[str, str],
    folder: pathlib.Path,
    mirror: str | None,
    *,
    sha256: Mapping[str, str] | None = None,
    convert: Callable[[pathlib.Path], None] | None = None,
    converted: Sequence[str] = (),
) -> str:
    """Fetches each file to its path in `folder`. A `mirror` has them under those same paths.

    Files that arrived whole wait in a staging folder, so a second try fetches only the rest.
    There `convert` makes the files that are `converted` from those that are not JSON. A download
    must match its entry in `sha256`. No file of the user's is overwritten.
    """
    if all((folder / name).exists() for name in (*urls, *converted) if name.endswith(".json")):
        raise _already_there(folder / next(iter(urls)))
    staging = folder / f".{hashlib.sha256(repr(list(urls)).encode()).hexdigest()[:8]}.download"
    for name, publisher in urls.items():
        url, file = f"{mirror.rstrip('/')}/{name}" if mirror else publisher, staging / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if (folder / name).exists() and not file.exists():  # The user fetched it.
            file.symlink_to((folder / name).resolve())
        if not file.exists():
            _fetch(url, file, name, (sha256 or {}).get(name))
        if name.endswith(".json") and not _looks_like_json(file):
            source = folder / name if file.is_symlink() else url
            file.unlink()
            raise JaxplanError(
                f"{source} gave something other than data, such as a page that refuses the "
                f"download. Try again later, or fetch it in a browser as {folder / name}."
            )
    if convert:
        convert(staging)
    for file in sorted(staging.rglob("*.json")):
        if not (target := folder / file.relative_to(staging)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)
    shutil.rmtree(staging)
    return str(folder)


def install_archives(urls: Sequence[str], folder: epath.PathLike, member: str) -> None:
    """Makes `folder/member` from the archives' folders of that name.

    Archives that arrived whole are kept until then, so a second try fetches only the rest.
    """
    target = pathlib.Path(folder, member)
    if target.exists():
        raise _already_there(target)
    staging = pathlib.Path(folder, f".{member}.download")
    unpacked = staging / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.mkdir(parents=True)
    for url in urls:
        archive = staging / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.zip"
        if not archive.exists():
            _fetch(url, archive, url.rpartition("/")[2])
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


def _already_there(path: pathlib.Path) -> InputError:
    return InputError(
        f"{path} already exists. Use it as it is, or delete it or give another --data-dir."
    )


def _looks_like_json(path: pathlib.Path) -> bool:
    """Whether a file starts and ends as JSON data does. It may be too long to parse."""
    with path.open("rb") as file:
        start = file.read(64).lstrip()
        file.seek(max(0, path.stat().st_size - 64))
        whole = start[:1] + file.read().rstrip()[-1:] in (b"[]", b"{}")
    return whole and not re.match(rb'\{\s*"(error|message|detail)s?"', start)


def _fetch(url: str, target: pathlib.Path, name: str, sha256: str | None = None) -> None:
    partial = target.with_suffix(".part")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            progress = Progress(f"{name}, MB", -(-size // _MEGABYTE) or None)
            while block := response.read(_MEGABYTE):
                file.write(block)
                progress.advance()
            if file.tell() < size:
                raise OSError(f"it ended after {file.tell()} of {size} bytes")
    except (OSError, ValueError, http.client.HTTPException) as error:
        partial.unlink(missing_ok=True)
        raise JaxplanError(
            f"Can't download {url}: {error}. Run the command again, or if the file is gone from "
            "there, give a --mirror that has it."
        ) from None
    if sha256 and (digest := files.sha256(partial)) != sha256:
        partial.unlink()
        raise JaxplanError(
            f"{url} is not the published {name}: its SHA-256 is {digest}, and should "
            f"be {sha256}. Nothing was installed. Run the command again, or give a --mirror that "
            "has the published file."
        )
    partial.rename(target)
