"""The papers' lists of variations and their step limits, which are ETO's."""

import pathlib
import re
from typing import NamedTuple

from jaxplan.core import files
from jaxplan.core.errors import if_malformed
from jaxplan.core.file_cache import file_cache
from jaxplan.envs.downloads import default_folder, install_files, not_fetched

FOLDER = "eval_agent/data/sciworld"
SPLITS = ("train", "dev", "test")
FILES = (*(f"{split}_indices.json" for split in SPLITS), "max_steps.json")
_ETO = (
    "https://raw.githubusercontent.com/Yifan-Song793/ETO/a2fc5da38f8d00cfaf3f9b6370d586eebaf72904"
)


class Splits(NamedTuple):
    tasks: dict[str, list[str]]
    step_limits: dict[str, int]


def task_name(name: str) -> str:
    """Today's name for one in the older style: "boil" for "task-1-boil"."""
    return re.sub(r"^task-\d+[ab]?-|[()]", "", name)


@file_cache(maxsize=2)
def read_splits(folder: pathlib.Path) -> Splits:
    """Reads the lists in a folder, which may be laid out as their authors' repository is."""
    folder = folder / FOLDER if (folder / FOLDER).is_dir() else folder
    for name in FILES:
        if not (folder / name).is_file():
            raise not_fetched("scienceworld", f"{folder} has no {name}")
    *lists, limits = (files.read_foreign_value(folder / name) for name in FILES)
    with if_malformed(f"The lists in {folder} are not in ETO's layout", "Fetch them again."):
        return Splits(
            {
                split: list(dict.fromkeys(f"{task_name(name)}/{int(n)}" for name, n in pairs))
                for split, pairs in zip(SPLITS, lists, strict=True)
            },
            {task_name(name): int(limit) for name, limit in limits.items()},
        )


def download(data_dir: str | None, *, mirror: str | None) -> str:
    """Fetches the lists. The simulator comes with the `scienceworld` package."""
    urls = {f"{FOLDER}/{name}": f"{_ETO}/{FOLDER}/{name}" for name in FILES}
    return install_files(urls, default_folder("scienceworld", data_dir), mirror)
