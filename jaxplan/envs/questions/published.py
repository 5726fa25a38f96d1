"""Questions from a benchmark's files. Their text is read once for all of a process's episodes."""

import abc
import hashlib
import pathlib
from collections.abc import Callable, Iterator, Sequence

from jaxplan.core.errors import InputError, unknown
from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import Progress
from jaxplan.envs.downloads import default_folder
from jaxplan.envs.questions import panning
from jaxplan.envs.questions.entries import Entry
from jaxplan.envs.questions.env import Question, VisualQuestions


class PublishedQuestions(VisualQuestions):
    """A published benchmark. `layout` pairs its splits with files, which are from `home`."""

    camera_actions = tuple(panning.MOVES)
    title: str
    home: str
    folder_name: str
    layout: tuple[tuple[str, str], ...]

    def __init__(self, data_dir: str | None = None) -> None:
        folder = default_folder(self.folder_name, data_dir)
        self._files: dict[str, tuple[pathlib.Path, ...]] = {}
        for split, name in self.layout:
            self._files[split] = (*self._files.get(split, ()), folder / name)
        # Few fetch every split. But the last one is the test, which `train` must never be.
        present = [split for split, files in self._files.items() if files[0].is_file()]
        self.splits = tuple(present if set(present) - {"train"} else self._files)

    @staticmethod
    @abc.abstractmethod
    def read(file: pathlib.Path) -> Iterator[Entry]: ...

    def tasks(self, split: str) -> Sequence[str]:
        return [f"{split}/{number}" for number in range(len(self._entries(split)))]

    def question(self, task: str) -> Question:
        return self._entry(task).question()

    def view(self, moves: Sequence[str]) -> str:
        return panning.panned(self.asked.images[-1], moves)

    def task_type(self, task: str) -> str:
        return self._entry(task).kind

    def origin(self, split: str) -> str:
        return f"{self.title}'s {' and '.join(file.name for file in self._files[split])}"

    def fingerprint(self, split: str) -> str:
        """Hashes a split's rows and images, and so finds a bad one before a run starts."""
        entries, digest = self._entries(split), hashlib.sha256()
        hashes: dict[pathlib.Path, str] = {}
        progress = Progress(f"checking {self.title}'s images", len(entries))
        for entry in entries:
            for file in entry.image_files:
                if file not in hashes:
                    hashes[file] = hashlib.sha256(entry.image(file).encode()).hexdigest()
            shown = [hashes[file] for file in entry.image_files]
            digest.update(repr((entry.text, entry.options, entry.answer, shown)).encode())
            progress.advance()
        return digest.hexdigest()

    def _entry(self, task: str) -> Entry:
        split, _, number = task.partition("/")
        entries = self._entries(split) if split in self._files else ()
        if not number.isdecimal() or int(number) >= len(entries):
            raise InputError(
                f"{self.name} has no task {task!r}. One is named like {self.splits[-1]}/0."
            )
        return entries[int(number)]

    def _entries(self, split: str) -> tuple[Entry, ...]:
        if split not in self._files:
            raise unknown("split", split, self.splits)
        files = self._files[split]
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(
                f"There is no file {missing[0]}. Fetch it from {self.home}, or give --data-dir."
            )
        if not (entries := _read_once(self.read, *files)):
            raise InputError(f"{files[0]} holds no questions. Fetch it again from {self.home}.")
        return entries


@file_cache(maxsize=16)
def _read_once(
    read: Callable[[pathlib.Path], Iterator[Entry]], *files: pathlib.Path
) -> tuple[Entry, ...]:
    return tuple(entry for file in files for entry in read(file))
