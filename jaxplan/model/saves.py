"""The numbered saves in a checkpoint folder, and which of them are whole."""

import re

import orbax.checkpoint as ocp
from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once

_SAVE = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")
_SIZES_FILE = "sizes.json"
ORBAX_STAMP = "_CHECKPOINT_METADATA"


def record_sizes(folder: epath.Path, step: int) -> None:
    """Lists a save's files just before it is committed, so that a loss of any is noticed."""
    (save,) = (path for path in _all_saves(folder) if _step(path) == step)
    with hosts.alone():
        files.write_json(save / _SIZES_FILE, {"sizes": _sizes(save)})


def whole_steps(folder: epath.Path) -> list[int]:
    return sorted(_step(save) for save in _all_saves(folder) if _is_whole(save))


def cut_short(folder: epath.Path) -> list[epath.Path]:
    """Lists the saves that were never finished, and warns of each."""
    saves = [save for save in _all_saves(folder) if not _is_whole(save)]
    for save in saves:
        warn_once(f"{save} was cut short, and is passed over.")
    return saves


def unreadable(save: epath.Path, error: Exception) -> Exception:
    cause = str(error).partition("\n")[0][:200]
    if "RESOURCE_EXHAUSTED" in cause:
        return error
    return InputError(
        f"Can't read {save}: {cause}. Delete it and repeat the command that trained it, which "
        "goes on from the checkpoint before."
    )


def _all_saves(folder: epath.Path) -> list[epath.Path]:
    """Lists every save. Orbax names one `<step>.<suffix>` until it is done, but not in a bucket."""
    children = folder.iterdir() if folder.exists() else ()
    return [path for path in children if _SAVE.fullmatch(path.name)]


def _step(save: epath.Path) -> int:
    return int(save.name.partition(".")[0])


def _is_whole(save: epath.Path) -> bool:
    needed = (save / ORBAX_STAMP, save / "params" / "manifest.ocdbt")
    if not save.name.isdigit() or not all(path.exists() for path in needed):
        return False
    if not ocp.utils.is_checkpoint_finalized(save):
        return False
    if not (listed := save / _SIZES_FILE).exists():  # Orbax's own marks are then all there is.
        return True
    try:
        record = files.read_foreign_json(listed)
    except InputError:
        return False
    return files.without_version(record, str(listed))["sizes"].items() <= _sizes(save).items()


def _sizes(save: epath.Path) -> dict[str, int]:
    """The sizes of a save's files, but for the stamps that Orbax writes last and rewrites."""
    sizes = files.sizes_under(save)
    return {name: size for name, size in sizes.items() if name not in (ORBAX_STAMP, _SIZES_FILE)}
