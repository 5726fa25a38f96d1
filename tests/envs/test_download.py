import io
import zipfile

import pytest

from jaxplan.cli.main import main
from jaxplan.envs.alfworld.env import AlfWorld
from jaxplan.envs.downloads import install_files
from tests.helpers import local_server

GAMES = "/0.2.2/json_2.1.1_tw-pddl.zip"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def release(write_game):
    def games(grammar):
        content = write_game(f"source/{grammar}/x", grammar).read_bytes()
        return zipped({"json_2.1.1/train/a/b/game.tw-pddl": content, "../../../../escaped": "x"})

    return {
        "/0.2.2/json_2.1.1_json.zip": zipped({"json_2.1.1/train/a/b/traj_data.json": "{}"}),
        "/0.2.2/json_2.1.1_pddl.zip": zipped({"json_2.1.1/train/a/b/initial_state.pddl": ""}),
        GAMES: games("put"),
        "/0.4.0/json_2.1.2_tw-pddl.zip": games("move"),
    }


def get(url, folder, *options):
    return main(["data", "get", "alfworld", "--mirror", url, "--data-dir", str(folder), *options])


@pytest.mark.parametrize(("options", "grammar"), [((), "put"), (("--grammar", "move"), "move")])
def test_the_release_is_fetched_and_playable(release, tmp_path, options, grammar):
    folder = tmp_path / "one" / "two" / "my data"
    with local_server(lambda path, _: (200, release[path])) as url:
        assert get(url, folder, *options) == 0
        assert get(url, folder, *options) == 2
    assert f"{grammar} grammar" in AlfWorld(str(folder)).origin("train")
    assert len(list((folder / "json_2.1.1/train/a/b").iterdir())) == 3
    assert [path.name for path in folder.iterdir()] == ["json_2.1.1"]
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("failure", [(404, b""), (200, b"not a zip"), (200, b"PK", 5000)])
def test_a_broken_download_installs_nothing_and_a_retry_fetches_only_the_rest(
    release, tmp_path, capsys, failure
):
    asked, broken = [], {GAMES: failure}

    def respond(path, _):
        asked.append(path)
        return broken.pop(path, (200, release[path]))

    with local_server(respond) as url:
        assert get(url, tmp_path / "data") == 1
        assert GAMES in capsys.readouterr().err
        assert not (tmp_path / "data" / "json_2.1.1").exists()
        assert get(url, tmp_path / "data") == 0
    assert asked[3:] == [GAMES]


def test_a_file_that_was_fetched_in_a_browser_is_not_asked_for_again(tmp_path):
    (tmp_path / "refused.json").write_text("[1]")
    with local_server(lambda path, _: (200, b"<html>" if "refused" in path else b"[2]")) as url:
        install_files(dict.fromkeys(("refused.json", "given.json"), ""), tmp_path, url)
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == ["[2]", "[1]"]
