"""The papers' lists of variations and their step limits, which are ETO's."""

import pathlib
import re
from typing import NamedTuple

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.file_cache import file_cache

FOLDER = "eval_agent/data/sciworld"
SPLITS = ("train", "dev", "test")
FILES = (*(f"{split}_indices.json" for split in SPLITS), "max_steps.json")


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
            raise InputError(
                f"{folder} has no {name}. Fetch it with `jaxplan data get scienceworld`, or give "
                "--data-dir or $SCIENCEWORLD_DATA."
            )
    *lists, limits = (files.read_foreign_value(folder / name) for name in FILES)
    try:
        return Splits(
            {
                split: list(dict.fromkeys(f"{task_name(name)}/{int(n)}" for name, n in pairs))
                for split, pairs in zip(SPLITS, lists, strict=True)
            },
            {task_name(name): int(limit) for name, limit in limits.items()},
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The lists in {folder} are not in ETO's layout ({error!r}). Fetch them again."
        ) from None
