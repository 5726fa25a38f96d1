"""The official games in a data folder."""

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import Progress, warn_once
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
    """The games of one release, which all episodes share."""

    def __init__(self, folder: epath.Path) -> None:
        self.root = folder / RELEASE_FOLDER
        if not self.root.is_dir():
            raise InputError(f"{folder} has no folder {RELEASE_FOLDER}. {_FIX}")

    def tasks(self, split: str) -> list[str]:
        """Reads every game of the split, so that a damaged one is found before any work starts."""
        return _scan(self.root, split)

    def game(self, task: str) -> Game:
        if (game := _read(self.root / task / GAME_FILE)) is None:
            raise InputError(
                f"The game {task} is not marked solvable, so it is not an ALFWorld task."
            )
        return game


@file_cache(maxsize=8)
def _scan(root: epath.Path, split: str) -> list[str]:
    files = (root / split).glob(f"*/*/{GAME_FILE}") if (root / split).is_dir() else ()
    folders = sorted("/".join(path.parts[-4:-1]) for path in files)
    # The official loader leaves out the task types that need slicing or carrying a container.
    folders = [name for name in folders if "Sliced" not in name and "movable" not in name]
    progress = Progress(f"reading {split}", len(folders))
    tasks = []
    for task in folders:
        tasks += [task] if _read(root / task / GAME_FILE) else []
        progress.advance()
    if not tasks:
        raise InputError(f"{root / split} holds no solvable games. {_FIX}")
    if len(tasks) not in _OFFICIAL_COUNTS[split]:
        warn_once(
            f"{root / split} holds {len(tasks)} solvable games, and the official split "
            f"{_OFFICIAL_COUNTS[split][-1]}. Results won't compare with published ones."
        )
    return tasks


@file_cache(maxsize=1 << 13)
def _read(path: epath.Path) -> Game | None:
    if not path.exists():
        raise InputError(
            f"There is no game {path}. Name a task as <split>/<task folder>/<trial folder>."
        )
    return read_game(path)


@file_cache(maxsize=2)
def open_library(folder: epath.Path) -> Library:
    return Library(folder)
