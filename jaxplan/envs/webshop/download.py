"""Fetches WebShop's official files, and the papers' lists of goals."""

from jaxplan.core.errors import require_known
from jaxplan.envs.downloads import default_folder, install_files
from jaxplan.envs.webshop.shop import FULL_FILES, PAPER_SPLITS, SMALL_FILES

_DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
_KNOWSELF = (
    "https://raw.githubusercontent.com/zjunlp/KnowSelf/a13d98bb4cfa02616d535c55d1ba8f635442eadf"
)
_SMALL_IDS = ("1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib", "1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu")
_FULL_IDS = (
    "1A2whVgOO0euk5O13n2iYDM0bQRkkRduB",
    "1s2j6NgHljiZzQNL3veZaAiyW_qDEgBNi",
    "14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O",
)
_URLS = {
    "small": dict(zip(SMALL_FILES, map(_DRIVE.format, _SMALL_IDS), strict=True)),
    "full": dict(zip(FULL_FILES, map(_DRIVE.format, _FULL_IDS), strict=True))
    | {name: f"{_KNOWSELF}/{name}" for name in PAPER_SPLITS.values()},
}


def download(data_dir: str | None, *, mirror: str | None, size: str = "small") -> str:
    require_known("size", size, _URLS)
    return install_files(_URLS[size], default_folder("webshop", data_dir), mirror)
