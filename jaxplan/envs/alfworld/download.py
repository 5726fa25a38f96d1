"""Fetches the official ALFWorld release."""

from jaxplan.core.errors import require_known
from jaxplan.envs.alfworld.library import RELEASE_FOLDER, data_folder
from jaxplan.envs.downloads import install_archives

_RELEASES = "https://github.com/alfworld/alfworld/releases/download"
# The official package needs these two beside the games, so one folder serves both engines.
_DESCRIPTIONS = ("0.2.2/json_2.1.1_json.zip", "0.2.2/json_2.1.1_pddl.zip")
_GAMES = {"put": "0.2.2/json_2.1.1_tw-pddl.zip", "move": "0.4.0/json_2.1.2_tw-pddl.zip"}


def download(data_dir: str | None, *, mirror: str | None, grammar: str = "put") -> str:
    """Returns the folder to give as --data-dir. The papers used the `put` grammar."""
    require_known("grammar", grammar, _GAMES)
    base = (mirror or _RELEASES).rstrip("/")
    folder = data_folder(data_dir)
    urls = [f"{base}/{name}" for name in (*_DESCRIPTIONS, _GAMES[grammar])]
    install_archives(urls, folder, RELEASE_FOLDER)
    return str(folder)
