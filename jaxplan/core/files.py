"""Reading JSON with errors that name the line, and writing files whole or not at all."""

import contextlib
import errno
import hashlib
import io
import json
import os
import pathlib
import time
import types
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

import fsspec.config
from etils import epath

from jaxplan.core import hosts
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.run_state import run_state

FORMAT_VERSION = 2
TEMPORARY_SUFFIX = ".writing"

_NO_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
# NFS may go on saying for a minute that a new file is not there.
_SECONDS_TO_APPEAR = 75

# A bucket's listings would be kept for good, and hide what Orbax and other hosts write.
for protocol in ("gs", "gcs"):
    fsspec.config.conf.setdefault(protocol, {}).setdefault("use_listings_cache", False)


def in_bucket(path: epath.PathLike) -> bool:
    return "://" in str(path)


def opened(path: epath.PathLike) -> IO[bytes]:
    """Opens a file to read. A pipe gives its bytes only once, so they are kept for the run."""
    if not pathlib.Path(path).is_fifo():
        return existing(path).open("rb")
    status, piped = os.stat(path), run_state().piped
    if (key := (status.st_dev, status.st_ino)) not in piped:  # A pipe may have several names.
        piped[key] = pathlib.Path(path).read_bytes()
    return io.BytesIO(piped[key])


def given(path: epath.PathLike) -> epath.Path:
    """Checks a path that the user gave, which may be local or in a gs:// bucket."""
    if in_bucket(path) and not str(path).startswith("gs://"):
        raise InputError(f"Can't open {path}. Give a path on this machine, or in a gs:// bucket.")
    return epath.Path(path)


def absolute(path: epath.PathLike) -> epath.Path:
    return given(path) if in_bucket(path) else epath.Path(path).expanduser().resolve()


def unused_folder(path: epath.PathLike) -> epath.Path:
    folder = absolute(path)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{path} exists, and is not an empty folder. Give a new one.")
    return folder


def cache_folder(name: str) -> pathlib.Path | None:
    """A private folder in the user's cache, or None if the user has no home to write in."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache"
        folder = pathlib.Path(home, "jaxplan", name)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def write_bytes(path: epath.PathLike, content: bytes) -> None:
    """Writes a file atomically. All hosts call this: the lead writes, and the others wait."""
    file = epath.Path(path)
    hosts.on_lead(lambda: _write(file, content))
    if hosts.current().count > 1:
        hosts.on_each(lambda: _wait_until_visible(file))


@contextlib.contextmanager
def naming_a_full_disk(path: epath.PathLike) -> Iterator[None]:
    """Turns any library's error about a full disk into one that names the path and the fix."""
    try:
        yield
    except Exception as error:
        if any(words in str(error) for words in _NO_SPACE):
            raise JaxplanError(
                f"Can't write {path}: the disk is full. Free some space, and repeat the command. "
                "What was saved before is kept."
            ) from None
        raise


def sizes_under(folder: epath.Path) -> dict[str, int]:
    """Each file's size, by its path from `folder`.

    epath's `walk` loses a bucket's scheme, and its `stat` fails on a file whose owner is unknown.
    """
    sizes: dict[str, int] = {}
    for child in folder.iterdir():
        if child == folder:  # A bucket lists a folder's placeholder in the folder.
            continue
        if child.is_dir():
            sizes |= {f"{child.name}/{name}": size for name, size in sizes_under(child).items()}
        else:
            sizes[child.name] = child.stat().length if in_bucket(child) else os.path.getsize(child)
    return sizes


def copy(source: epath.Path, target: epath.Path) -> None:
    """Copies a file or folder over `target`, by hard links, since stored files never change."""
    if target.exists():
        target.rmtree() if target.is_dir() else target.unlink()
    names = sizes_under(source) if source.is_dir() else [""]
    with naming_a_full_disk(target):
        for old, new in ((source / name, target / name) for name in names):
            new.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(old, new)
            except OSError:  # A bucket, or a file system without links.
                old.copy(new)


def temporary_name(path: epath.Path) -> epath.Path:
    return path.with_name(f".{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}")


def _write(path: epath.Path, content: bytes) -> None:
    if in_bucket(path):  # There an object appears whole or not at all.
        path.write_bytes(content)
        return
    temporary = temporary_name(path)
    with naming_a_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _wait_until_visible(path: epath.Path) -> None:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not path.exists():
        if time.monotonic() > deadline:
            raise InputError(
                f"This host can't see {path}, which host 0 wrote. Put the workdir in a bucket, or "
                "on a file system that all hosts share."
            )
        time.sleep(0.5)


def write_json(path: epath.PathLike, record: dict[str, Any]) -> None:
    """Writes one record, stamped with the format version."""
    write_bytes(path, (json.dumps({"version": FORMAT_VERSION} | record, indent=2) + "\n").encode())


def write_jsonl(path: epath.PathLike, rows: Iterable[dict[str, Any]]) -> None:
    """Writes one record a line, each stamped with the format version."""
    lines = (json.dumps(row | {"version": FORMAT_VERSION}) + "\n" for row in rows)
    write_bytes(path, "".join(lines).encode())


def read_bytes(path: epath.PathLike) -> bytes:
    with opened(path) as file:
        return file.read()


def read_json(path: epath.PathLike, **kinds: type | types.UnionType) -> dict[str, Any]:
    """Reads a record that `write_json` wrote. `kinds` are for keys that a user may have edited."""
    record = without_version(read_foreign_json(path), str(path))
    for key, kind in kinds.items():
        if key not in record or not isinstance(record[key], kind):
            raise InputError(f'{path} must have "{key}", as {getattr(kind, "__name__", kind)}.')
    return record


def read_foreign_json(path: epath.PathLike) -> dict[str, Any]:
    """Reads a JSON object that has no format version, because jaxplan did not write it."""
    return _parse(read_bytes(path), str(path))


def read_foreign_value(path: epath.PathLike) -> Any:
    """Reads a JSON value of any type that jaxplan did not write."""
    return _decode(read_bytes(path), str(path))


def read_jsonl(path: epath.PathLike) -> list[dict[str, Any]]:
    """Reads the records that `write_jsonl` wrote."""
    with opened(path) as lines:
        placed = ((f"{path}, line {n}", line) for n, line in enumerate(lines, 1) if line.strip())
        return [without_version(_parse(line, where), where) for where, line in placed]


def sha256(path: epath.PathLike) -> str:
    with opened(path) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def existing(path: epath.PathLike) -> epath.Path:
    path = epath.Path(path)
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {path}. Check the path.")
    return path


def _decode(content: bytes, where: str) -> Any:
    try:
        return json.loads(content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError:
        raise InputError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        if b"\n" in content.strip() and (line := getattr(error, "lineno", None)):
            cause = f"{cause}, at line {line}"
        raise InputError(f"{where}: not valid JSON ({cause}). Mend or remove it.") from None


def _parse(content: bytes, where: str) -> dict[str, Any]:
    if not isinstance(record := _decode(content, where), dict):
        raise InputError(f"{where}: expected a JSON object, but found a {type(record).__name__}.")
    return record


def without_version(record: dict[str, Any], where: str, *, needed: bool = True) -> dict[str, Any]:
    """Checks a record's format version and removes it. Users' own files have none `needed`."""
    version = record.pop("version", None if needed else FORMAT_VERSION)
    if version is None:
        raise InputError(f"{where} has no format version, so jaxplan did not write it.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{where} has format version {version}, and this jaxplan reads 1 to {FORMAT_VERSION}. "
            "Upgrade jaxplan."
        )
    return record
