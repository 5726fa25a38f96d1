import pathlib
import re
import shlex
import sys
import tomllib

import pytest

from jaxplan.core.errors import InputError
from jaxplan.core.extras import import_extra

ROOT = pathlib.Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SOURCES = sorted((ROOT / "jaxplan").rglob("*.py"))


def advice(extra):
    with pytest.raises(InputError, match="No module named 'not_installed'") as caught:
        import_extra("not_installed", extra)
    return shlex.split(str(caught.value).rpartition("with: ")[2])


def test_each_extra_that_is_imported_is_installed_by_its_own_packages():
    code = "".join(path.read_text() for path in SOURCES)
    used = set(re.findall(r'import_extra\("[\w.]+", "(\w+)"\)', code))
    assert {"mcp", "mujoco", "alfworld", "scienceworld"} <= used
    for extra in used:
        command = advice(extra)
        assert sys.executable in command
        assert sorted(command[-len(EXTRAS[extra]) :]) == sorted(EXTRAS[extra])


def test_nothing_says_to_install_jaxplan_by_name():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    advised = re.compile(r"jaxplan\[|pip install (-\S+ )*jaxplan")
    assert [path.name for path in (*SOURCES, *pages) if advised.search(path.read_text())] == []


@pytest.mark.parametrize(
    ("installer", "start"),
    [
        ("pip", [sys.executable, "-m", "pip", "install"]),
        ("uv", ["uv", "pip", "install", "--python", sys.executable]),
    ],
)
def test_the_advice_uses_the_tool_that_installed_jaxplan(tmp_path, monkeypatch, installer, start):
    (record := tmp_path / "jaxplan-9.dist-info").mkdir()
    (record / "INSTALLER").write_text(f"{installer}\n")
    (record / "METADATA").write_text(
        'Name: jaxplan\nRequires-Dist: numpy\nRequires-Dist: av>=14; extra == "video"\n'
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert advice("video") == [*start, "av>=14"]
