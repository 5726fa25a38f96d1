"""Fetches ETO's splits and step limits. The simulator comes with the `scienceworld` package."""

from jaxplan.envs.downloads import default_folder, install_files
from jaxplan.envs.scienceworld.splits import FILES, FOLDER

_ETO = (
    "https://raw.githubusercontent.com/Yifan-Song793/ETO/a2fc5da38f8d00cfaf3f9b6370d586eebaf72904"
)


def download(data_dir: str | None, *, mirror: str | None) -> str:
    urls = {f"{FOLDER}/{name}": f"{_ETO}/{FOLDER}/{name}" for name in FILES}
    return install_files(urls, default_folder("scienceworld", data_dir), mirror)
