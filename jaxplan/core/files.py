"""Reading JSON with errors that name the line, and writing files whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath

from jaxplan.core.errors import InputError

FORMAT_VERSION = 1
TEMPORARY_SUFFIX = ".writing"


def write_bytes(path: epath.PathLike, content: bytes) -> None:
    path = epath.Path(path)
    temporary = path.with_name(f".{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: epath.PathLike, record: dict[str, Any]) -> None:
    """Writes one record, stamped with the format version."""
    write_bytes(path, (json.dumps({"version": FORMAT_VERSION} | record, indent=2) + "\n").encode())


def write_jsonl(path: epath.PathLike, rows: Iterable[dict[str, Any]]) -> None:
    """Writes one record a line, each stamped with the format version."""
    lines = (json.dumps(row | {"version": FORMAT_VERSION}) + "\n" for row in rows)
    write_bytes(path, "".join(lines).encode())


def read_bytes(path: epath.PathLike) -> bytes:
    return _existing(path).read_bytes()


def read_json(path: epath.PathLike) -> dict[str, Any]:
    """Reads a record that `write_json` wrote."""
    return without_version(_parse(read_bytes(path), str(path)), str(path))


def read_jsonl(path: epath.PathLike) -> list[dict[str, Any]]:
    """Reads the records that `write_jsonl` wrote."""
    return [without_version(row, where) for where, row in json_lines(path)]


def json_lines(path: epath.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of anyone's JSON Lines file, after its place as "file, line n"."""
    with _existing(path).open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                where = f"{path}, line {number}"
                yield where, _parse(line, where)


def sha256(path: epath.PathLike) -> str:
    digest = hashlib.sha256()
    with _existing(path).open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _existing(path: epath.PathLike) -> epath.Path:
    path = epath.Path(path)
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {path}. Check the path.")
    return path


def _parse(content: bytes, where: str) -> dict[str, Any]:
    try:
        record = json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{where}: not valid JSON ({cause}). Mend or remove it.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected a JSON object, but found a {type(record).__name__}.")
    return record


def without_version(record: dict[str, Any], where: str) -> dict[str, Any]:
    version = record.pop("version", None)
    if version is None:
        raise InputError(f"{where} has no format version, so jaxplan did not write it.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version}, and this jaxplan reads {FORMAT_VERSION}. "
            "Upgrade jaxplan."
        )
    return record
