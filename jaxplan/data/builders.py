"""TFDS builders for trajectories, situation-labelled turns and pairs. None needs TensorFlow."""

import contextlib
import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from jaxplan.core import files, turns
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.core.records import SITUATIONS, Conversation, History, Message, Pair
from jaxplan.core.rows import Row
from jaxplan.data.datasets import INFO_FILE, VERSION
from jaxplan.data.layouts import Record

_TEXTS = ("role", "content", "reasoning_content", "tool_call_id", "name")
_TURN = {key: tfds.features.Text() for key in (*_TEXTS, "tool_calls", "unscored")}
_SPLIT_NAME = re.compile(r"\w+", re.ASCII)


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a data set whose rows keep their order, so that it trains just as its file does."""

    VERSION = tfds.core.Version(VERSION)
    holds: type[Record] = Conversation

    def __init__(self, *, sources: Mapping[str, Iterable[Record]] | None = None, **options: Any):
        self._sources = sources or {}
        super().__init__(**options | {"file_format": "array_record"})

    def _info(self) -> Any:
        texts = {key: tfds.features.Text() for key in ("task", "tools")}
        features = tfds.features.FeaturesDict(self._features() | texts)
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=features, disable_shuffling=True
        )

    def _split_generators(self, dl_manager: object) -> dict[str, Iterator[tuple[int, Row]]]:
        return {split: self._generate_examples(split) for split in self._sources}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, Row]]:
        progress = Progress(f"{split}, rows", None)
        for number, record in enumerate(self._sources[split]):
            if not isinstance(record, self.holds):
                raise InputError(
                    f"{record.source}: {self.name} can't hold a {type(record).__name__.lower()}."
                )
            texts = {"task": record.task or "", "tools": _as_json(record.tools)}
            yield number, self._example(record) | texts
            progress.advance()

    def _features(self) -> dict[str, Any]:
        return {"messages": tfds.features.Sequence(_TURN), "success": np.int64}

    def _example(self, record: Any) -> Row:
        success = -1 if record.success is None else int(record.success)
        return {"messages": _turns(record.messages), "success": success}


class JaxplanTrajectories(_Builder):
    """An agent's episodes as chats. `success` is 1, 0, or -1 if it is not known."""


class JaxplanTurns(_Builder):
    """Episodes as chats, with the situation of each of the agent's steps."""

    def _features(self) -> dict[str, Any]:
        labels = tfds.features.Sequence(tfds.features.ClassLabel(names=SITUATIONS))
        return super()._features() | {"situations": labels}

    def _example(self, record: Any) -> Row:
        return super()._example(record) | {"situations": turns.situations(record.messages)}


class JaxplanPairs(_Builder):
    """Two ways to go on from one prompt, of which `chosen` is the better."""

    holds = Pair

    def _features(self) -> dict[str, Any]:
        return {part: tfds.features.Sequence(_TURN) for part in ("prompt", "chosen", "rejected")}

    def _example(self, record: Any) -> Row:
        return {part: _turns(getattr(record, part)) for part in ("prompt", "chosen", "rejected")}


_BUILDERS = {"trajectories": JaxplanTrajectories, "turns": JaxplanTurns, "pairs": JaxplanPairs}


def dataset_folder(kind: str, data_dir: epath.PathLike) -> epath.Path:
    return epath.Path(data_dir) / _BUILDERS[kind].name / VERSION


def build(
    kind: str, sources: Mapping[str, Iterable[Record]], data_dir: epath.PathLike
) -> epath.Path:
    """Writes a split for each source. The data set is there once its `dataset_info.json` is."""
    if ((folder := dataset_folder(kind, data_dir)) / INFO_FILE).exists():
        raise InputError(f"{folder} already exists. Delete it, or give another folder.")
    for split in sources:
        if not _SPLIT_NAME.fullmatch(split) or split == "all":
            raise InputError(f"TFDS can't name a split {split!r}. Use letters, digits and _.")
    tfds.disable_progress_bar()
    with (
        tempfile.TemporaryDirectory(dir=files.cache_folder("spool")) as staging,
        files.naming_a_full_disk(folder),
    ):
        # TFDS prints as it works, and would ask its own bucket whether it has the data set.
        with contextlib.redirect_stdout(io.StringIO()), _offline():
            builder = _BUILDERS[kind](sources=sources, data_dir=staging)
            try:
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
            except Exception as error:  # TFDS wraps what a generator raises.
                raise next(
                    (e for e in _causes(error) if isinstance(e, InputError)), error
                ) from None
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(builder.data_path.iterdir(), key=lambda file: file.name == INFO_FILE):
            file.copy(folder / file.name, overwrite=True)
    return folder


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    gcs = tfds.core.utils.gcs_utils
    before, gcs._is_gcs_disabled = gcs._is_gcs_disabled, True
    try:
        yield
    finally:
        gcs._is_gcs_disabled = before


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _turns(messages: History) -> list[Row]:
    """Flattens turns for TFDS, which nests no lists: calls are JSON, and ranges "0-12 30-41"."""
    return [
        {key: turn.get(key, "") for key in _TEXTS}
        | {
            "tool_calls": _as_json(turn.get("tool_calls", ())),
            "unscored": " ".join(f"{start}-{end}" for start, end in turn.get("unscored", ())),
        }
        for turn in map(Message.to_json, messages)
    ]


def _as_json(items: Sequence[Any]) -> str:
    return json.dumps(items, ensure_ascii=False) if items else ""
