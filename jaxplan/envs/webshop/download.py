"""Fetches WebShop's files, and the papers' lists of goals."""

from jaxplan.core.errors import require_known
from jaxplan.envs.downloads import default_folder, hub_url, install_files
from jaxplan.envs.webshop.shop import FULL_FILES, PAPER_SPLITS, SMALL_FILES

# A third party's copy, because the authors' files on Google Drive are gone.
_COPY = ("YWZBrandon/webshop-data", "ce990fff5aee388db2706f07820c578ab68e0453")
SHA256 = {
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
}
_KNOWSELF = (
    "https://raw.githubusercontent.com/zjunlp/KnowSelf/a13d98bb4cfa02616d535c55d1ba8f635442eadf"
)
_FILES = {"small": SMALL_FILES, "full": FULL_FILES}


def download(data_dir: str | None, *, mirror: str | None, size: str = "small") -> str:
    require_known("size", size, _FILES)
    urls = {name: hub_url(*_COPY, name) for name in _FILES[size]}
    if size == "full":
        urls |= {name: f"{_KNOWSELF}/{name}" for name in PAPER_SPLITS.values()}
    return install_files(urls, default_folder("webshop", data_dir), mirror, sha256=SHA256)
