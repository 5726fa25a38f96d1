"""Recorded trajectories never teach the tasks that a run is tested on."""

import hashlib
import json
import os

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core.records import Conversation
from jaxplan.data.overlap import overlaps, row_task
from jaxplan.data.readers import read_examples
from jaxplan.envs.alfworld.env import AlfWorld, Households
from jaxplan.pipeline.config import RecipeConfig
from jaxplan.pipeline.expert_data import demonstration_source
from jaxplan.pipeline.sections import DataConfig
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes
from tests.helpers import chat, write_rows


class Sums(jaxplan.Environment):
    """One test task opens as a training task does, and one differs only in its sign."""

    name, splits = "sums", ("train", "valid", "test")
    openings = (
        *(("train/a/1", "1+1"), ("train/a/2", "2+2"), ("train/b/3", "3+3"), ("7", "7+7")),
        *(("valid/c/1", "4+4"), ("test/a/1", "1+1"), ("test/d/1", "5*5"), ("test/d/2", "6+6")),
    )

    def tasks(self, split):
        return [t for t, _ in self.openings if t.startswith(split) or (t, split) == ("7", "train")]

    def reset(self, task):
        return dict(self.openings)[task]

    def step(self, action):
        return jaxplan.Outcome("")

    def instruction(self):
        return "Add."


def row(opening, **more):
    return Conversation(chat(opening, "Action: answer")).to_json() | more


def taught(path, *rows, env=Sums, **overrides):
    """The openings of the episodes that a recipe would learn from, beside two that are sound."""
    write_rows(path, [row("2+2"), row("3+3"), *rows])
    config = RecipeConfig().changed({"eval.splits": "valid"} | overrides)
    recorded = demonstration_source(str(path), config.data, env, config.eval.splits).make_env()
    return [recorded.reset(task) for task in recorded.tasks("train")][2:]


@pytest.mark.parametrize(
    ("leak", "task"),
    [
        (row("reworded", task="valid/c/1"), "valid/c/1"),
        (row("1+1", task="test/a/1"), "test/a/1"),
        (row("reworded", game_file="/data/d/2/game.tw-pddl"), "test/d/2"),
        (row("Observation:  6+6\n"), "test/d/2"),
        (row("6+6", task="my own name"), "test/d/2"),
        (row("6+6", task=7), "test/d/2"),
        (row("Question: 6+6"), "test/d/2"),
        (row("Add.\nBe brief.\n\nTask: 6+6"), "test/d/2"),
    ],
)
def test_an_episode_of_a_held_out_task_is_refused_or_on_request_left_out(tmp_path, leak, task):
    with pytest.raises(jaxplan.InputError, match=f"line 3: .* task {task}, .* 1 episode may"):
        taught(tmp_path / "a", leak)
    assert taught(tmp_path / "a", leak, **{"data.skip_bad_rows": True}) == []


@pytest.mark.parametrize(
    "sound", [row("1+1"), row("1+1", task="train/a/1"), row("1+1", task="x/a/1"), row("5+5")]
)
def test_an_episode_that_only_resembles_one_is_learned(tmp_path, sound):
    assert taught(tmp_path / "a", sound) == [sound["messages"][0]["content"]]


def test_beside_a_held_out_episode_one_that_may_be_another_is_left_out_too(tmp_path):
    rows = row("1+1"), row("1+1", task="train/a/1"), row("6+6")
    assert taught(tmp_path / "a", *rows, **{"data.skip_bad_rows": True}) == ["1+1"]


def test_an_opening_that_every_task_has_raises_no_alarm(tmp_path):
    class Riddles(Sums):
        splits = ("valid", "test")

        def reset(self, task):
            return "Guess."

    assert taught(tmp_path / "a", row("Guess."), env=Riddles) == ["Guess."]


@pytest.mark.parametrize("said", ["Action: sql SELECT 1\nFROM t", "Action:\nsql SELECT 1\nFROM t"])
def test_an_action_of_several_lines_is_taught_whole(tmp_path, said):
    data = write_rows(tmp_path / "a", [Conversation(chat("2+2", said)).to_json()] * 2)
    source = demonstration_source(str(data), DataConfig(), Sums, ["test"])
    (talk,) = demonstrate(source.make_env, [DemonstrationSpec("row 1")]).values()
    assert talk.messages[-1].content.endswith("Action: sql SELECT 1\nFROM t")


def test_field_names_the_messages_and_is_refused_where_no_rows_are_read(tmp_path):
    rows = [{"dialogue_v2": row(opening)["messages"]} for opening in ("2+2", "3+3")]
    config = DataConfig(field="dialogue_v2")
    with pytest.raises(jaxplan.InputError, match=r"expert\.data"):
        demonstration_source(None, config, Sums, ["test"])
    readable, writable = os.pipe()
    with open(writable, "wb") as pipe, open(readable, "rb"):
        pipe.write(content := json.dumps(rows).encode())
        pipe.close()
        taught_by = demonstration_source(f"/dev/fd/{readable}", config, Sums, ["test"])
    assert len(taught_by.make_env().tasks("train")) == 2
    assert taught_by.fingerprint == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("recipe", ["quickstart", "eto_tiny", "wkm_tiny", "knowagent_tiny"])
def test_no_recipe_starts_on_a_runs_own_test_episodes(tmp_path, capsys, recipe):
    async def agent(history):
        return jaxplan.Turn("Action: look")

    tasks = {"valid_unseen": Households().tasks("valid_unseen")[-3:]}
    episodes = play_episodes(Households, agent, tasks, max_steps=1)
    data = write_rows(tmp_path / "a", [e.to_json() | {"success": True} for e in episodes])
    command = ["run", recipe, "--workdir", str(tmp_path / "run"), "--config.env=households"]
    assert main([*command, f"--config.expert.data={data}"]) == 2
    assert "which households holds out in valid_unseen" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_real_trajectories_are_told_from_test_games_by_their_openings_alone(real_data):
    env = AlfWorld(str(real_data / "alfworld"))
    logs = "knowagent/Self-Learning/trajs/datas/KnowAgentALFWorld_llama-2-13b_D0.jsonl"
    rows = {row_task(talk)._replace(name=None) for talk in read_examples(real_data / logs)}
    assert {leak.sign for leak in overlaps(rows, env, env.splits[1:]).values()} == {
        "shared opening"
    }
    games = {row_task(Conversation(chat(env.reset(task)))) for task in env.tasks("valid_unseen")}
    assert overlaps(games, env, ["valid_unseen"]).keys() == games
