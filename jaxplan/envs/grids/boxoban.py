"""Sokoban on DeepMind's Boxoban levels (Guez et al. 2018), or on any files in their layout."""

import functools
import hashlib
import pathlib
import re
import shutil
from collections.abc import Sequence

from jaxplan.core.errors import InputError, unknown
from jaxplan.envs.downloads import default_folder, install_archives
from jaxplan.envs.grids.moves import MOVES, Rows, cells, moved, routes
from jaxplan.envs.grids.sokoban import Sokoban

_FOLDERS = {
    **{"train": "unfiltered/train", "valid": "unfiltered/valid"},
    **{"medium_train": "medium/train", "medium": "medium/valid", "hard": "hard"},
    "test": "unfiltered/test",
}
_COMMIT = "78011d8c86ad423bfb2e1005012393b4c3c24409"
_REPOSITORY = "https://github.com/google-deepmind/boxoban-levels/archive"


class Boxoban(Sokoban):
    """A task is SPLIT/FILE/NUMBER, as in test/000/7."""

    name, max_steps = "boxoban", 120
    splits, other_tests = tuple(_FOLDERS), ("medium", "hard")

    def __init__(self, data_dir: str | None = None) -> None:
        self._folder = default_folder("boxoban", data_dir)

    def tasks(self, split: str) -> Sequence[str]:
        files = self._files(split)
        return [f"{split}/{file.stem}/{number}" for file in files for number in _blocks(file)]

    def level(self, task: str) -> Rows:
        split, stem, number = [*task.split("/", 2), "", ""][:3]
        file = self._folder / _FOLDERS.get(split, "") / f"{stem}.txt"
        if split not in _FOLDERS or not file.is_file() or number not in _blocks(file):
            raise InputError(f"{self._folder} has no level {task!r}. One is named like test/000/7.")
        return _level(file, *_blocks(file)[number])

    def fingerprint(self, split: str) -> str:
        """A run asks for this before it starts, so a malformed level is found then."""
        digest = hashlib.sha256()
        for file in self._files(split):
            digest.update(repr([_level(file, *block) for block in _blocks(file).values()]).encode())
        return digest.hexdigest()

    def origin(self, split: str) -> str:
        return f"Boxoban's {_FOLDERS[split]} levels"

    def _files(self, split: str) -> list[pathlib.Path]:
        if split not in _FOLDERS:
            raise unknown("split", split, _FOLDERS)
        if not (files := sorted((folder := self._folder / _FOLDERS[split]).glob("*.txt"))):
            raise InputError(
                f"{folder} holds no levels. Run `jaxplan data get boxoban`, or give --data-dir."
            )
        return files


class BoxobanInPictures(Boxoban):
    name, shows_images = "boxoban-image", True


def download(data_dir: str | None, *, mirror: str | None) -> str:
    folder, member = default_folder("boxoban", data_dir), f"boxoban-levels-{_COMMIT}"
    if taken := [name for name in _FOLDERS.values() if (folder / name.split("/")[0]).exists()]:
        raise InputError(f"{folder} has {taken[0]} already. Use it, or give another --data-dir.")
    install_archives([f"{(mirror or _REPOSITORY).rstrip('/')}/{_COMMIT}.zip"], folder, member)
    for entry in (folder / member).iterdir():
        if not (folder / entry.name).exists():
            entry.rename(folder / entry.name)
    shutil.rmtree(folder / member)
    return str(folder)


def _blocks(file: pathlib.Path) -> dict[str, tuple[int, Rows]]:
    """Each level's first line and its rows, by its number."""
    return _read_blocks(file, file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=32)
def _read_blocks(file: pathlib.Path, changed: int) -> dict[str, tuple[int, Rows]]:
    blocks: dict[str, tuple[int, list[str]]] = {}
    rows: list[str] | None = None
    for number, line in enumerate(file.read_text(errors="replace").splitlines(), start=1):
        if header := re.fullmatch(r";\s*(\d+)\s*", line):
            if header[1] in blocks:
                raise InputError(f"{file}, line {number}: level {header[1]} is there twice.")
            rows = []
            blocks[header[1]] = (number + 1, rows)
        elif not line.strip():
            rows = None
        elif rows is None:
            raise InputError(f'{file}, line {number}: a level must start with a line like "; 0".')
        else:
            rows.append(line.rstrip())
    return {name: (first, tuple(rows)) for name, (first, rows) in blocks.items()}


def _level(file: pathlib.Path, first: int, written: Rows) -> Rows:
    for number, row in enumerate(written, start=first):
        if odd := re.search(r"[^#@+$*. ]", row):
            raise InputError(
                f"{file}, line {number}: {odd[0]!r} is none of # @ + $ * . or a space."
            )
    where, width = f"{file}, line {first}", max(map(len, written), default=0)
    rows = tuple(row.ljust(width).replace(" ", "_") for row in written)
    players, boxes, targets = (cells(rows, signs) for signs in ("@+", "$*", ".*+"))
    if len(players) != 1:
        raise InputError(f"{where}: the level has {len(players)} players. Give it one @.")
    if len(boxes) != len(targets) or boxes == targets:
        raise InputError(
            f"{where}: the level has {len(boxes)} boxes and {len(targets)} targets. Give it as "
            "many of each, with a box that is on no target."
        )
    floor = set(cells(rows, "_@+$*."))
    edge = {moved(cell, move) for cell in routes(players[0], floor.__contains__) for move in MOVES}
    if any(not (0 <= y < len(rows) and 0 <= x < width) for y, x in edge):
        raise InputError(f"{where}: the level's wall has a gap. Close it with #.")
    return rows
