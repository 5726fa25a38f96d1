"""Sokoban on DeepMind's Boxoban levels (Guez et al. 2018), or on any files in their layout."""

import hashlib
import pathlib
import shutil
from collections.abc import Sequence

from jaxplan.core.errors import InputError, require_known
from jaxplan.envs.downloads import default_folder, install_archives, not_fetched
from jaxplan.envs.grids.level_files import blocks_in, checked_level
from jaxplan.envs.grids.moves import Board
from jaxplan.envs.grids.sokoban import Sokoban

_FOLDERS = {
    **{"train": "unfiltered/train", "valid": "unfiltered/valid"},
    **{"medium_train": "medium/train", "medium": "medium/valid", "hard": "hard"},
    "test": "unfiltered/test",
}
_COMMIT = "78011d8c86ad423bfb2e1005012393b4c3c24409"
_REPOSITORY = "https://github.com/google-deepmind/boxoban-levels/archive"


class Boxoban(Sokoban):
    """Sokoban on levels from files. A task is SPLIT/FILE/NUMBER, as in test/000/7."""

    name, max_steps = "boxoban", 120
    splits, other_tests = tuple(_FOLDERS), ("medium", "hard")

    def __init__(self, data_dir: str | None = None) -> None:
        self._folder = default_folder("boxoban", data_dir)

    def tasks(self, split: str) -> Sequence[str]:
        files = self._files(split)
        return [f"{split}/{file.stem}/{number}" for file in files for number in blocks_in(file)]

    def level(self, task: str) -> Board:
        split, stem, number = [*task.split("/", 2), "", ""][:3]
        file = self._folder / _FOLDERS.get(split, "") / f"{stem}.txt"
        if split not in _FOLDERS or not file.is_file() or number not in blocks_in(file):
            raise InputError(f"{self._folder} has no level {task!r}. One is named like test/000/7.")
        return checked_level(file, *blocks_in(file)[number])

    def fingerprint(self, split: str) -> str:
        """Hashes a split's levels, and so finds a malformed one before a run starts."""
        digest = hashlib.sha256()
        for file in self._files(split):
            digest.update(
                repr([checked_level(file, *block) for block in blocks_in(file).values()]).encode()
            )
        return digest.hexdigest()

    def origin(self, split: str) -> str:
        return f"Boxoban's {_FOLDERS[split]} levels"

    def _files(self, split: str) -> list[pathlib.Path]:
        require_known("split", split, _FOLDERS)
        if not (files := sorted((folder := self._folder / _FOLDERS[split]).glob("*.txt"))):
            raise not_fetched("boxoban", f"{folder} holds no levels")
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
