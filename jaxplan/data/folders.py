"""Finds the data files in a folder and its subfolders, and the split that each is in."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.data import datasets, splits

_ROWS = re.compile(r"(.+)\.(jsonl?|ndjson|parquet|arrow)(\.gz)?", re.IGNORECASE)
_TABLE = re.compile(r"(.+)\.[ct]sv(\.gz)?", re.IGNORECASE)
_PACKED = re.compile(r".+\.(zip|tar|tar\.gz|tgz|zstd?|xz|bz2|xlsx?|ods)", re.IGNORECASE)
_METADATA = re.compile(
    r"(.*[-_.])?(infos?|dict|meta(data)?|state|stats|statistics|config|manifest|schema|summary|"
    r"croissant)\.(json|[ct]sv)",
    re.IGNORECASE,
)
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}\b.*")
_NAMES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class DataFile:
    """A file of rows. Its split is `declared` by a layout of Hugging Face's, or by its name."""

    path: epath.PathLike
    split: str = splits.TRAIN
    declared: bool = False


def files_in(
    folder: epath.Path, holds_examples: Callable[[epath.Path], bool]
) -> tuple[list[DataFile], list[epath.Path]]:
    """The files to read, in order, and whatever else someone might take for data."""
    found = list(_walk(folder, {os.path.realpath(folder)}))
    found = [file for file in found if not _METADATA.fullmatch(file.name) or holds_examples(file)]
    stems = {file.parent / match[1] for file in found if (match := _ROWS.fullmatch(file.name))}

    def is_data(file: epath.Path) -> bool:
        if not (table := _TABLE.fullmatch(file.name)):
            return bool(_ROWS.fullmatch(file.name))
        # Beside other forms, a table may be the same rows again, or a summary of them.
        return not stems or (file.parent / table[1] not in stems and holds_examples(file))

    data, others = [], []
    for file in found:
        if is_data(file):
            data.append(_with_split(file, folder))
        elif _TABLE.fullmatch(file.name) or _PACKED.fullmatch(file.name) or file.is_dir():
            others.append(file)
    if not data:
        inner = next(filter(datasets.locate, others), None)
        fix = f"a data set, such as {inner}" if inner else "a file"
        raise InputError(
            f"The folder {folder} holds no JSON, CSV, Parquet or Arrow file. Give {fix}."
        )
    return data, others


def default_split(folder: epath.Path, found: Sequence[DataFile]) -> str | None:
    """The split to read when none is asked for, or None if all the files belong together."""
    names = sorted({file.split for file in found})
    declared = all(file.declared for file in found) and any(map(splits.split_in, names))
    if len(names) == 1 or not (declared or any(map(splits.is_held_out, names))):
        return None
    if declared and splits.TRAIN in names:
        return splits.TRAIN
    lines = [f"The folder {folder} mixes {' and '.join(names)} files."]
    for name in names:
        lines.append(f"  {name}: {listed(folder, [f.path for f in found if f.split == name])}")
    raise splits.choose_one(folder, "\n".join(lines), names)


def listed(folder: epath.PathLike, paths: Sequence[epath.PathLike]) -> str:
    """The first few paths, as seen from the folder."""
    shown = ", ".join(str(epath.Path(path).relative_to(folder)) for path in paths[:_NAMES_SHOWN])
    return shown + (f" and {len(paths) - _NAMES_SHOWN} more" if paths[_NAMES_SHOWN:] else "")


def _walk(folder: epath.Path, above: set[str]) -> Iterator[epath.Path]:
    """Each file, and each subfolder that is not entered."""
    state = folder / "state.json"
    if state.exists() and (folder / datasets.INFO_FILE).exists():
        # `save_to_disk` lists its shards. Any other Arrow file there is a cache of `datasets`.
        match files.read_foreign_json(state).get("_data_files"):
            case [{"filename": str()}, *_] as shards:
                yield from (folder / shard["filename"] for shard in shards)
                return
    for child in sorted(folder.iterdir()):
        if child.name.startswith((".", "__MACOSX")):
            continue
        if not child.is_dir() or _is_an_output(child):
            yield child
        elif (real := os.path.realpath(child)) not in above:  # A link may lead back.
            yield from _walk(child, above | {real})


def _is_an_output(folder: epath.Path) -> bool:
    """Whether it is a workdir, a study, a model or a TFDS data set."""
    config = folder / "config.json"
    if config.exists() and re.search(rb'"(command|model_type)":', files.read_bytes(config)):
        return True
    marks = ("study.json", "features.json", "*.*.*/features.json")
    return any(file for mark in marks for file in folder.glob(mark))


def _with_split(file: epath.Path, folder: epath.Path) -> DataFile:
    inside = file.relative_to(folder)
    if len(inside.parts) > 1 and (file.parent.parent / "dataset_dict.json").exists():
        declared, within = file.parent.name, inside.parent.parent
    else:  # The Arrow shards of `save_to_disk` are all named "data", whatever their split.
        shard = None if file.suffix == ".arrow" else _HUB_SHARD.fullmatch(file.name)
        declared, within = shard[1] if shard else "", inside.parent
    # A folder named for a split outranks whatever is declared inside it.
    if declared and not splits.split_in(str(within)):
        return DataFile(file, declared, declared=True)
    return DataFile(file, splits.split_in(str(inside)) or splits.TRAIN)
