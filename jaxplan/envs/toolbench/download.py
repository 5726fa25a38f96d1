"""Fetches StableToolBench's solvable queries."""

from jaxplan.envs.downloads import default_folder, install_files
from jaxplan.envs.toolbench.env import FILES

_REPOSITORY = (
    "https://raw.githubusercontent.com/THUNLP-MT/StableToolBench"
    "/aa4ed9f4737ad98bd706663f01d63623c3427812"
)


def download(data_dir: str | None, *, mirror: str | None) -> str:
    urls = {name: f"{_REPOSITORY}/{name}" for name in FILES.values()}
    return install_files(urls, default_folder("toolbench", data_dir), mirror)
