"""The official games in a data folder."""

import functools

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress, logger
from jaxplan.envs.alfworld.game import Game
from jaxplan.envs.alfworld.game_file import read_game
from jaxplan.envs.downloads import default_folder

RELEASE_FOLDER = "json_2.1.1"
GAME_FILE = "game.tw-pddl"
# The releases differ by one training game.
_OFFICIAL_COUNTS = {"train": (3553, 3554), "valid_seen": (140,), "valid_unseen": (134,)}
_FIX = "Fetch the games with `jaxplan data get alfworld`, or give --data-dir or $ALFWORLD_DATA."


def data_folder(data_dir: str | None) -> epath.Path:
    """The folder that was asked for, or else the one that the official package would use."""
    return epath.Path(data_dir or default_folder("alfworld", None)).expanduser()


class Library:
    """Each file is parsed once, however many episodes play it."""

    def __init__(self, folder: epath.Path) -> None:
        self.root = folder / RELEASE_FOLDER
        if not self.root.is_dir():
            raise InputError(f"{folder} has no folder {RELEASE_FOLDER}. {_FIX}")
        self._games: dict[str, Game | None] = {}
        self._tasks: dict[str, list[str]] = {}

    def tasks(self, split: str) -> list[str]:
        """Reads every game of the split, so that a damaged one is found before any work starts."""
        if split not in self._tasks:
            self._tasks[split] = self._scan(split)
        return self._tasks[split]

    def game(self, task: str) -> Game:
        if (game := self._read(task)) is None:
            raise InputError(
                f"The game {task} is not marked solvable, so it is not an ALFWorld task."
            )
        return game

    def _read(self, task: str) -> Game | None:
        if task not in self._games:
            path = self.root / task / GAME_FILE
            if not path.exists():
                raise InputError(
                    f"There is no game {path}. Name a task as <split>/<task folder>/<trial folder>."
                )
            self._games[task] = read_game(path)
        return self._games[task]

    def _scan(self, split: str) -> list[str]:
        files = (self.root / split).glob(f"*/*/{GAME_FILE}") if (self.root / split).is_dir() else ()
        folders = sorted("/".join(path.parts[-4:-1]) for path in files)
        # The official loader leaves out the task types that need slicing or carrying a container.
        folders = [name for name in folders if "Sliced" not in name and "movable" not in name]
        progress = Progress(f"reading {split}", len(folders))
        tasks = []
        for task in folders:
            tasks += [task] if self._read(task) else []
            progress.advance()
        if not tasks:
            raise InputError(f"{self.root / split} holds no solvable games. {_FIX}")
        if len(tasks) not in _OFFICIAL_COUNTS[split]:
            logger.warning(
                f"{self.root / split} holds {len(tasks)} solvable games, and the official split "
                f"{_OFFICIAL_COUNTS[split][-1]}. Results won't compare with published ones."
            )
        return tasks


@functools.cache
def open_library(folder: epath.Path) -> Library:
    return Library(folder)
