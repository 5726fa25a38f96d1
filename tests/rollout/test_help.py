"""A kind of help that the package has never heard of is stored, counted, priced and shown."""

import dataclasses
import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxplan
from jaxplan import Episode, Help, InputError, Step, Turn
from jaxplan.analysis import help_plots
from jaxplan.analysis.animation import gif
from jaxplan.cli.main import main
from jaxplan.cli.tables import print_results
from jaxplan.core import files
from jaxplan.methods.rl.rewards import Reward
from jaxplan.rollout.metrics import summarise
from tests.helpers import chat_server
from tests.lakes import WINS, Pond, played, saying
from tests.stored_runs import stored

SEARCHES = Help("search", "where is the goal?", "To the right.", 2), Help("search", "ice", "", 0.5)


def searcher(setup=None):
    """It searches twice before the first of the two steps that cross the pond."""

    async def act(history):
        return Turn("Action: right", SEARCHES if len(history) == 3 else ())

    return act


def with_help(*requests):
    """A won episode with a step for each request."""
    steps = tuple(Step("seen", "Action: up", "up", help=[request]) for request in requests)
    return Episode("rooms", "test", "task", "type", 1.0, True, steps, "done")


def test_a_users_kind_goes_from_the_turn_to_the_workdir_the_terminal_and_the_report(
    tmp_path, capsys
):
    words = f"eval --method {__name__}:searcher --env tests.lakes:Pond --split test"
    with chat_server(lambda _: "Action: up") as url:
        more = ["--endpoint", f"{url}/v1", "--config.eval.episodes=2", "--workdir", str(tmp_path)]
        assert main([*words.split(), *more]) == 0
    heading, _, line, *_ = map(str.split, capsys.readouterr().out.splitlines())
    assert line[heading.index("search") - len(heading)] == "50.0%"

    (path,) = tmp_path.glob("episodes/*")
    first, second = files.read_jsonl(path)[0]["steps"]
    assert [(each["query"], each["answer"], each["cost"]) for each in first["help"]] == [
        *(("where is the goal?", "To the right.", 2), ("ice", "", 0.5))
    ]
    assert (first["situation"], first["rule"], second["help"]) == ("fast", None, [])
    (row,) = files.read_json(tmp_path / "results.json")["runs"]
    assert row["help"]["search"] == {"rate": 0.5, "interval": [0.5, 0.5], "calls": 2, "cost": 2.5}
    assert row["knowledge_rate"] == row["simulations"] == 0
    assert jaxplan.compare(tmp_path)["results"].search.tolist() == [0.5]
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "r.html")]) == 0
    assert '["search"]' in (tmp_path / "r.html").read_text()


def sampling_searcher(setup):
    """RL needs tokens that the policy drew."""

    async def act(history):
        await setup.model.generate([jaxplan.Message("user", "go")], jaxplan.Sampling(max_tokens=2))
        return await searcher()(history)

    return act


@pytest.mark.slow
def test_rl_charges_for_a_users_kind_that_the_config_names(model, tmp_path):
    jaxplan.save_model(model, tmp_path / "model")
    config = {"model.source": str(tmp_path / "model"), "env": "tests.lakes:Pond"}
    config |= {"mesh.data": 1, "mesh.fsdp": 1, "eval.episodes": 1}
    config |= {"rl.method": f"{__name__}:sampling_searcher", "rl.priced": "search"}
    config |= {"rl.prices": "0.1", "rl.rounds": 1, "rl.tasks": 1, "rl.group": 2, "rl.updates": 1}
    jaxplan.run("foresight_rl_tiny", tmp_path / "w", config=config)
    rollouts = files.read_jsonl(tmp_path / "w/data/rl/round_1.jsonl")
    assert [each["reward"] for each in rollouts] == pytest.approx([1 - 0.1 * 2.5] * 2)


def test_a_users_kind_is_priced_by_its_cost_and_only_if_it_is_named():
    episode, priced = played(searcher(), Pond), ["search"]
    assert Reward(price=0.1, priced=priced)(episode) == pytest.approx(1 - 0.25)
    assert Reward(price=0.1)(episode) == 1
    row = {"name": "rl", "env": "pond", "price": 0.1} | summarise([episode])
    assert list(help_plots.price_figure([row], priced).axes[0].lines[0].get_xdata()) == [2]
    assert Reward(variety=1, priced=priced)(with_help(*SEARCHES, *SEARCHES)) == 1 + 2 / 4


def test_a_priced_kind_that_nobody_asked_for_is_warned_of(caplog):
    episodes = [with_help(*SEARCHES)]
    Reward(priced=["search", "knowledge"]).warn_of_unknown_kinds(episodes)
    assert not caplog.text
    Reward(priced=["serch"]).warn_of_unknown_kinds(episodes)
    assert "'serch'. Did you mean 'search'?" in caplog.text


def test_the_animation_has_a_frame_for_each_request():
    with Image.open(io.BytesIO(gif(played(searcher(), Pond)))) as animation:
        assert animation.n_frames == len(SEARCHES) + 2 + 1


def test_a_step_holds_the_world_models_calls_and_the_searches_of_all_its_turns():
    script = saying(f"[Simulation] {WINS}", "Action: right")

    async def act(history):
        return Turn((await script(history)).text, [SEARCHES[0], Help("knowledge")])

    (step,) = played(act, steps=1).steps
    assert [each.kind for each in step.help] == ["simulation", "search", "search", "knowledge"]
    assert (step.help[0].query, step.help[0].answer) == (WINS, step.consultations[0].reply)
    text = json.dumps(step.to_json())
    assert text.count("Prediction after") == 1
    assert Step.from_json(json.loads(text)) == step == dataclasses.replace(step)


def test_a_free_request_is_counted_and_an_unused_one_is_only_stored():
    episode = with_help(Help("search", cost=np.float32(0)), Help("knowledge", "", "Go", used=False))
    again = Episode.from_json(json.loads(json.dumps(episode.to_json())))
    help = summarise([again])["help"]
    assert (help["search"]["rate"], help["knowledge"]["rate"]) == (0.5, 0)
    assert Reward(price=1, priced=["search", "knowledge"])(again) == 1
    table = pd.DataFrame(map(vars, again.steps))
    assert table[["situation", "rule"]].iloc[1].tolist() == ["fast", "Go"]


def test_a_kind_that_is_named_like_a_column_takes_no_figure_away(tmp_path, capsys):
    runs = {"base": [with_help(Help("knowledge"))], "own": [with_help(*[Help("steps")] * 2)]}
    results = jaxplan.compare(stored(tmp_path, runs))["results"]
    assert results[["steps", "steps (help)"]].to_numpy().tolist() == [[1, 0], [2, 1]]
    print_results([{"name": name, "env": "rooms"} | summarise(own) for name, own in runs.items()])
    assert capsys.readouterr().out.split()[-4:] == ["100.0%", "0.0%", "2.0", "-"]


@pytest.mark.parametrize(
    ("situation", "rule", "help"),
    [
        ("fast", None, []),
        ("knowledgeable", "Look.", [Help("knowledge", answer="Look.")]),
        ("knowledgeable", None, [Help("knowledge")]),
        ("knowledgeable", "", [Help("knowledge", answer="")]),
        ("slow", None, [Help("reflection")]),
        ("slow", "Look.", [Help("reflection", answer="Look.")]),
        ("fast", "Look.", [Help("knowledge", answer="Look.", used=False)]),
    ],
)
def test_a_step_of_format_version_1_opens_whole(situation, rule, help):
    call = {"actions": ["up", "up"], "result": "Prediction: no.", "forecast": "lost", "taken": 1}
    row = {"observation": "seen", "text": "Look.", "action": None, "valid": False, "rule": rule}
    row |= {"situation": situation, "consultations": [{"text": "?", "calls": [call], "note": ""}]}
    step = Step.from_json(row)
    assert json.loads(json.dumps(step.to_json())).items() >= row.items()
    assert (step.help[0].query, list(step.help[1:])) == ("up; up", help)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Help("web search"), "one word"),
        (lambda: Help("search", answer=["a", "b"]), "must be strings"),
        (lambda: Help("search", cost=-1), "at least 0"),
        (lambda: Help("search", cost=float("nan")), "finite"),
        (lambda: Turn("text", "slow"), "list of jaxplan.Help"),
        (lambda: Turn("text", Help("search")), "list of jaxplan.Help"),
    ],
)
def test_a_malformed_request_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
