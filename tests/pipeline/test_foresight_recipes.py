"""The study on a scripted server, and the two recipes that train, on a lake learned in seconds."""

import pytest
from PIL import Image, ImageSequence

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.errors import JaxplanError
from jaxplan.methods.rl.explorer import Explorer
from tests.helpers import chat_server, flags, logged, undeclared_files
from tests.lakes import FALLS, WINS

POND, PUDDLES = "tests.lakes:Pond", "tests.lakes:Puddles"
SMALL = {"mesh.data": 1, "mesh.fsdp": 1, "eval.max_tokens": 24, "eval.concurrency": 8}
SMALL |= {"env": PUDDLES, "train.row_tokens": 256, "world.calls": 2}


def drowns_unless_it_simulates(request):
    last, chat = request["messages"][-1]["content"], str(request["messages"][2:])
    if "main cause" in last:
        return "reading"
    if last.endswith('"[Simulation]".') and "You reach the goal" not in chat:
        return f"[Simulation] {WINS}"
    if last.endswith('"[Simulation]".'):
        return f"[Simulation] left; {FALLS}"
    if "you may try" in request["messages"][0]["content"] and "Prediction" not in chat:
        return "[Simulation] up"
    return "Action: right" if "You reach the goal" in chat else "Action: down"


def study(workdir, url, *more):
    settings = [f"--config.env={POND}", "--config.eval.episodes=3", *more]
    return main(["run", "foresight_study", "--endpoint", url, "--workdir", str(workdir), *settings])


def test_the_study_counts_calls_help_and_causes_and_an_episode_can_be_watched(tmp_path, capsys):
    with chat_server(drowns_unless_it_simulates) as url:
        assert study(tmp_path / "w", f"{url}/v1", f"--config.teacher.url={url}/v1") == 0
    runs = {row["name"]: row for row in files.read_json(tmp_path / "w/results.json")["runs"]}
    figures = {name: (row["success"], row["simulation_rate"]) for name, row in runs.items()}
    assert figures == {"invisible": (0, 0), "normal": (0, 1)} | dict.fromkeys(
        ("forced", "loop", "hypotheses"), (1, 1)
    )
    assert runs["forced"]["against"]["invisible"]["helped"] == 3
    assert "lost to reading 3 (model-labelled)" in capsys.readouterr().out

    out = tmp_path / "episode.gif"
    assert main(["watch", str(tmp_path / "w/episodes/forced.jsonl"), "--out", str(out)]) == 0
    with Image.open(out) as gif:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 2 * 2 + 1
    # The branch's frame is green where the plan won, and red where it lost.
    (red, green, _), (more_red, less_green, _) = (frames[n].getpixel((280, 100)) for n in (0, 2))
    assert green > red
    assert more_red > less_green
    assert main(["watch", str(tmp_path / "w/results.json")]) == 2


@pytest.mark.parametrize(
    ("env", "world", "cause"),
    [
        ("tests.errands:Errands", {}, "can't be cloned"),
        ("office", {}, "calls tools"),
        (POND, {"kind": "image", "url": "http://127.0.0.1:1/v1"}, "needs images"),
        (POND, {"kind": "learned"}, "needs a server in world.url"),
        (POND, {"kind": "learned", "noise": 0.1}, "world.noise is for a clone"),
        (POND, {"kind": "learned", "model": "./nowhere"}, "nowhere"),
        (POND, {"noise": 2}, "from 0 to 1"),
        (POND, {"mode": "forced"}, "world.mode would have no effect"),
    ],
)
def test_a_world_model_that_wont_do_leaves_no_workdir(tmp_path, capsys, env, world, cause):
    with chat_server(drowns_unless_it_simulates) as url:
        assert study(tmp_path / "w", f"{url}/v1", f"--config.env={env}", *flags(world=world)) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "w").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run foresight_tiny --config.env=sokoban-image", "sokoban-image shows images"),
        (
            f"eval --endpoint URL --env {POND} --split test --method plain --config.world.noise=1",
            "Set world.mode",
        ),
    ],
)
def test_images_to_train_on_and_a_world_model_with_no_mode_are_refused(
    tmp_path, capsys, command, cause
):
    with chat_server(drowns_unless_it_simulates) as url:
        words = command.replace("URL", f"{url}/v1").split()
        assert main([*words, "--workdir", str(tmp_path / "w")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "w").exists()


def test_a_local_model_is_shown_no_image(model):
    seen = jaxplan.make_env("sokoban-image").reset("test/0")
    with pytest.raises(jaxplan.InputError, match="reads no images"):
        model.chat.prompt([jaxplan.Message("user", seen)])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("foresight")
    config = SMALL | {
        **{"tiny.width": 32, "tiny.layers": 2, "tiny.heads": 2, "tiny.head_dim": 16},
        **{"tiny.mlp_width": 32, "model.context": 512, "expert.tasks": 64},
        **{"expert.warm_share": 0.5, "foresight.whole_share": 1, "foresight.noises": "1"},
        **{"warm.steps": 25, "warm.learning_rate": 0.02, "warm.batch_size": 8},
        **{"train.steps": 60, "train.learning_rate": 0.01, "train.batch_size": 8},
        **{"stage2.steps": 2, "foresight.world_tasks": 8, "foresight.tries": 2},
    }
    return workdir, {
        row["name"]: row for row in jaxplan.run("foresight_tiny", workdir, config=config)
    }


@pytest.mark.slow
def test_the_recipe_gives_each_agent_as_many_tokens_and_each_mode_its_rate(trained):
    workdir, runs = trained
    assert undeclared_files(workdir) == []
    for control in ("invisible", "normal"):
        assert 0 <= runs[control]["training_tokens"] - runs["learned"]["training_tokens"] < 600
    assert (runs["invisible"]["simulation_rate"], runs["forced"]["simulation_rate"]) == (0, 1)
    assert 0 < runs["learned"]["simulation_rate"] < 1
    assert runs["learned"]["against"].keys() == {"invisible", "random", "random_level"}
    assert runs["noise_1"]["forecasts"].get("won", 0) < runs["learned"]["forecasts"]["won"]
    assert (workdir / "plots/noise.png").exists()
    config = {key: value for key, value in SMALL.items() if key != "env"} | {"world.mode": "normal"}
    agent = jaxplan.load_agent(workdir, method="foresight", config=config)
    stored = map(jaxplan.Episode.from_json, files.read_jsonl(workdir / "episodes/learned.jsonl"))
    assert jaxplan.play(agent, PUDDLES, "test", config=config) == list(stored)


def simulations_in(rollouts):
    episodes = (jaxplan.Episode.from_json(row["episode"]) for row in rollouts)
    return sum(len(step.simulations) for episode in episodes for step in episode.steps)


@pytest.mark.slow
def test_rl_at_a_high_price_lessens_the_calls_and_resumes_as_if_never_stopped(
    trained, tmp_path, monkeypatch
):
    config = SMALL | {"model.source": trained[0], "train.learning_rate": 3e-3, "rl.prices": "1"}
    config |= {"rl.rounds": 4, "rl.tasks": 4, "rl.group": 6, "rl.kl": 0.01, "rl.information": 0.01}
    start, priced = jaxplan.run("foresight_rl_tiny", tmp_path / "whole", config=config)
    # So few updates show in what it samples, and only on some CPUs in what it does greedily.
    first, last = (files.read_jsonl(tmp_path / f"whole/data/rl/round_{n}.jsonl") for n in (1, 4))
    assert simulations_in(last) < simulations_in(first)
    assert priced["simulations"] <= start["simulations"]
    assert (tmp_path / "whole/plots/price.png").exists()
    assert undeclared_files(tmp_path / "whole") == []

    tracing = Explorer.tracing

    def failing(explorer, seed):
        if "(10, 3)" in seed:
            raise JaxplanError("killed")
        return tracing(explorer, seed)

    monkeypatch.setattr(Explorer, "tracing", failing)
    with pytest.raises(JaxplanError, match="killed"):
        jaxplan.run("foresight_rl_tiny", tmp_path / "cut", config=config)
    monkeypatch.undo()
    jaxplan.run("foresight_rl_tiny", tmp_path / "cut", config=config)
    assert logged(tmp_path / "cut") == pytest.approx(logged(tmp_path / "whole"), abs=1e-5)
