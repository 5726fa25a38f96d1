"""What release 2d3ce93 stored still opens, and the programs in its manual still run."""

import json
import pathlib
import tarfile

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.metrics import help_figure, summarise
from tests.helpers import logged
from tests.releases import programs
from tests.releases.commands import ERRANDS, GUESS, PLAY, TRAIN, command, halving_server

PAIRS = ["--data", "knowself/data/pairs.jsonl", "--config.mesh.fsdp=1"]


@pytest.fixture(autouse=True)
def _in_the_unpacked_folder(tmp_path, monkeypatch):
    with tarfile.open(pathlib.Path(__file__).with_name("format_1.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    # An adapter names its base by an absolute path, which was another when it was packed.
    adapter = pathlib.Path("lora/checkpoints/sft/model.json")
    base = json.loads(adapter.read_text())["base"]["location"]
    adapter.write_text(adapter.read_text().replace(base, str(tmp_path / "exported")))


def rows(path):
    return [json.loads(line) for line in pathlib.Path(path).read_text().splitlines()]


def results(workdir):
    return json.loads(pathlib.Path(workdir, "results.json").read_text())["runs"]


def work(workdir):
    kept = (path for name in ("checkpoints", "episodes") for path in workdir.glob(f"{name}/**/*"))
    return {path: path.read_bytes() for path in kept if path.is_file()}


def scores(lines):
    pairs = map(json.loads, lines.splitlines())
    return [n for pair in pairs for side in ("chosen", "rejected") for n in pair[side].values()]


def assert_scores_as_it_did(model, name, capsys):
    capsys.readouterr()
    assert main(["score", "--model", model, *PAIRS]) == 0
    stored = scores(pathlib.Path(f"{name}.scores").read_text())
    assert scores(capsys.readouterr().out) == pytest.approx(stored, abs=1e-3)


@pytest.mark.parametrize("name", ["knowself", "wkm", "knowagent", "sft", "rpo", "lora", "eval"])
def test_a_finished_workdir_resumes_with_nothing_done_again(name):
    before = work(pathlib.Path(name))
    assert main(command(name)) == 0
    assert before
    assert work(pathlib.Path(name)) == before


def test_training_that_was_stopped_goes_on_with_the_losses_of_an_unbroken_run():
    assert 0 < len(logged(stopped := pathlib.Path("sft_stopped"))) < 60
    assert main(command("sft", "sft_stopped")) == 0
    assert logged(stopped) == pytest.approx(logged(pathlib.Path("sft")), abs=1e-3)


@pytest.mark.slow
def test_a_recipe_that_was_stopped_makes_the_data_and_the_results_of_an_unbroken_one():
    assert main(command("knowself", "knowself_stopped")) == 0

    def figures(workdir):
        turns = [row["messages"] for row in rows(f"{workdir}/data/turns.jsonl")]
        return turns, [(row["name"], row["episodes"], row["success"]) for row in results(workdir)]

    assert figures("knowself_stopped") == figures("knowself")


def test_episodes_that_an_outage_ended_are_reported_as_errors_and_played_again():
    assert main(["report", "served", "--out", "report.html"]) == 0
    (table,) = jaxplan.compare("served")["results"].to_dict("records")
    assert table["errors"] == 4
    with halving_server(asked := []) as url:
        assert main([*command("served"), "--endpoint", url]) == 0
    (row,) = results("served")
    assert (row["episodes"], row["success"], row["errors"]) == (19, 1, 0)
    # Only the games over 75 were lost, and the replies that led there are stored.
    games = [text for request in asked if "my number" in (text := str(request["messages"]))]
    assert min(game.count("Higher") for game in games) == 2


@pytest.mark.parametrize("name", ["knowself", "sft", "rpo", "lora"])
def test_a_model_scores_as_it_did(name, capsys):
    assert_scores_as_it_did(name, name, capsys)


@pytest.mark.parametrize("name", ["knowself", "lora"])
def test_an_export_scores_as_its_workdir_did(name, capsys):
    assert main(["export", name, "out"]) == 0
    assert_scores_as_it_did("out", name, capsys)


@pytest.mark.parametrize(
    ("method", "env", "split"),
    [("knowself", GUESS, "test"), ("wkm", ERRANDS, "unseen"), ("knowagent", ERRANDS, "unseen")],
)
def test_an_agent_and_its_knowledge_play_their_stored_episodes_again(method, env, split):
    stored = [row for row in rows(f"{method}/episodes/{method}.jsonl") if row["split"] == split]
    agent = jaxplan.load_agent(method, method=method, env=env, config=PLAY)
    played = jaxplan.play(agent, env, split, episodes=4)
    assert [(e.task, e.steps[0].text, e.steps[0].rule) for e in played] == [
        (row["task"], row["steps"][0]["text"], row["steps"][0]["rule"]) for row in stored
    ]


@pytest.mark.parametrize("name", ["knowself", "wkm", "knowagent", "eval"])
def test_episodes_keep_every_key_of_a_step_and_give_their_stored_rates_of_help(name):
    for row in results(name):
        episodes = read_episodes(path := f"{name}/episodes/{row['name']}.jsonl")
        for episode, stored in zip(episodes, rows(path), strict=True):
            steps = json.loads(json.dumps(episode.to_json()))["steps"]
            assert all(a.items() >= b.items() for a, b in zip(steps, stored["steps"], strict=True))
        now = summarise([episode for episode in episodes if episode.split == row["split"]])
        for kind in ("knowledge", "reflection", "simulation"):
            assert now[f"{kind}_rate"] == row[f"{kind}_rate"] == help_figure(row, kind, "rate")
            assert help_figure(row, kind, "calls") == pytest.approx(now["help"][kind]["calls"])


def test_workdirs_are_reported_and_their_episodes_replayed(capsys):
    assert main(["report", "knowself", "wkm", "knowagent", "eval", "--out", "report.html"]) == 0
    assert "knowself_sft" in pathlib.Path("report.html").read_text()
    assert main(["lens", "knowself"]) == 0
    capsys.readouterr()
    assert main(["replay", "--env", GUESS, "eval/episodes/knowself.jsonl"]) == 0
    assert [*map(json.loads, capsys.readouterr().out.splitlines())] == rows("replayed.jsonl")


def test_the_manuals_environment_and_config_file():
    jaxplan.check_environment(programs.Guess)
    config = jaxplan.recipe_config(programs.__file__)
    assert (config.env, config.lora.rank) == ("alfworld", 16)


def test_the_manuals_method():
    words = f"eval --model knowself --method {programs.__name__}:best_of_three --env {GUESS}"
    flags = [f"--config.{key}={value}" for key, value in (PLAY | {"eval.episodes": 2}).items()]
    assert main([*words.split(), "--split", "test", "--workdir", "own", *flags]) == 0
    assert [row["episodes"] for row in results("own")] == [2]


def test_the_manuals_loss_starts_at_its_margin():
    flags = [f"--config.{key}={value}" for key, value in TRAIN.items()]
    own = ["--workdir", "own", f"--config.train.loss={programs.__name__}:hinge"]
    assert main(["rpo", "--model", "knowself", *PAIRS[:2], *own, *flags]) == 0
    assert logged(pathlib.Path("own"))[0] == pytest.approx(1, abs=1e-3)
