"""Fetches HotpotQA's official files, and KnowAgent's choice of questions from them."""

import json
import pathlib
import re

from jaxplan.core.errors import JaxplanError
from jaxplan.core.rows import read_rows
from jaxplan.envs.downloads import default_folder, install_files
from jaxplan.envs.hotpotqa.questions import FILES, LEVELS

_OFFICIAL = "http://curtis.ml.cmu.edu/datasets/hotpot"
_KNOWAGENT = (
    "https://raw.githubusercontent.com/zjunlp/KnowAgent/82bc535f1ef2426ec883a548cb38961f9d1720ee"
    "/Path_Generation/hotpotqa_run/data"
)
_OFFICIAL_FILES = (*FILES["train_full"], *FILES["dev"])
_URLS = {
    "hotpot_train.json": f"{_KNOWAGENT}/train/hotpot_train.json",
    **{f"{level}.joblib": f"{_KNOWAGENT}/test/{level}.joblib" for level in LEVELS},
    **{name: f"{_OFFICIAL}/{name}" for name in _OFFICIAL_FILES},
}


def download(data_dir: str | None, *, mirror: str | None) -> str:
    return install_files(_URLS, default_folder("hotpotqa", data_dir), mirror, _write_test_sets)


def ids_in_pickle(content: bytes) -> list[str]:
    """Found in the bytes, because loading a pickle can run code."""
    return list(dict.fromkeys(key.decode() for key in re.findall(rb"5a[0-9a-f]{22}", content)))


def _write_test_sets(folder: pathlib.Path) -> None:
    ids = {level: ids_in_pickle((folder / f"{level}.joblib").read_bytes()) for level in LEVELS}
    wanted = {key for keys in ids.values() for key in keys}
    rows = (row for name in _OFFICIAL_FILES for _, row in read_rows(folder / name))
    found = {row["_id"]: row for row in rows if row.get("_id") in wanted}
    for level, keys in ids.items():
        if not keys or any(key not in found for key in keys):
            (folder / f"{level}.joblib").unlink()
            raise JaxplanError(
                f"{level}.joblib does not list official questions. Run the command again."
            )
        (folder / f"{level}.json").write_text(json.dumps([found[key] for key in keys]))
