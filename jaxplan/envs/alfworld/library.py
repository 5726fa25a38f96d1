"""The official games in a data folder, and their download."""

from etils import epath

from jaxplan.core.errors import InputError, require_known
from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import Progress, warn_once
from jaxplan.envs.alfworld.game import Game
from jaxplan.envs.alfworld.game_file import read_game
from jaxplan.envs.downloads import default_folder, install_archives, not_fetched

RELEASE_FOLDER = "json_2.1.1"
GAME_FILE = "game.tw-pddl"
# The releases differ by one training game.
_OFFICIAL_COUNTS = {"train": (3553, 3554), "valid_seen": (140,), "valid_unseen": (134,)}
_RELEASES = "https://github.com/alfworld/alfworld/releases/download"
# The official package needs these two beside the games, so one folder serves both engines.
_DESCRIPTIONS = ("0.2.2/json_2.1.1_json.zip", "0.2.2/json_2.1.1_pddl.zip")
_GAMES = {"put": "0.2.2/json_2.1.1_tw-pddl.zip", "move": "0.4.0/json_2.1.2_tw-pddl.zip"}


def data_folder(data_dir: str | None) -> epath.Path:
    """The folder that was asked for, or else the one that the official package would use."""
    return epath.Path(data_dir or default_folder("alfworld", None)).expanduser()


class Library:
    """The games of one release, which all episodes share."""

    def __init__(self, folder: epath.Path) -> None:
        self.root = folder / RELEASE_FOLDER
        if not self.root.is_dir():
            raise not_fetched("alfworld", f"{folder} has no folder {RELEASE_FOLDER}")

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
        raise not_fetched("alfworld", f"{root / split} holds no solvable games")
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


def download(data_dir: str | None, *, mirror: str | None, grammar: str = "put") -> str:
    """Returns the folder to give as --data-dir. The papers used the `put` grammar."""
    require_known("grammar", grammar, _GAMES)
    base = (mirror or _RELEASES).rstrip("/")
    folder = data_folder(data_dir)
    urls = [f"{base}/{name}" for name in (*_DESCRIPTIONS, _GAMES[grammar])]
    install_archives(urls, folder, RELEASE_FOLDER)
    return str(folder)
