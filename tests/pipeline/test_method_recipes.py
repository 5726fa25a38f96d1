"""WKM, KnowAgent and ETO from start to end, on an environment that is learned in seconds."""

import json
import math

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files, turns
from jaxplan.data.readers import read_examples
from jaxplan.pipeline.config_files import recipe_config
from tests.helpers import chat_server, recipe_of, undeclared_files, write_rows

ENV = "tests.errands:Errands"
PLAY = {"mesh.data": 1, "mesh.fsdp": 1, "eval.max_tokens": 32, "eval.concurrency": 8}
SMALL = PLAY | {
    **{"env": ENV, "eval.splits": "seen,unseen", "eval.tuning_split": "seen"},
    **{"tiny.width": 32, "tiny.layers": 2, "tiny.heads": 2, "tiny.head_dim": 16},
    **{"tiny.mlp_width": 32, "model.context": 256, "train.row_tokens": 256},
    **{"warm.steps": 120, "warm.learning_rate": 0.02, "train.learning_rate": 0.01},
}


def run(recipe, workdir, **changes):
    rows = jaxplan.run(recipe, workdir, config=SMALL | changes)
    assert undeclared_files(workdir) == []
    return {row["name"]: row for row in rows}  # Of two splits, the unseen one.


def stage(workdir, name):
    return [row for row in files.read_jsonl(workdir / "metrics.jsonl") if row["stage"] == name]


def replays(workdir, method, name):
    agent = jaxplan.load_agent(workdir, method=method, env=ENV, config=PLAY)
    stored = files.read_jsonl(workdir / f"episodes/{name}.jsonl")[12:]
    return jaxplan.play(agent, ENV, "unseen") == [*map(jaxplan.Episode.from_json, stored)]


def has_equal_terms(runs, name):
    return 0 <= runs["base"]["training_tokens"] - runs[name]["training_tokens"] < 600


@pytest.fixture(scope="module")
def wkm(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("wkm")
    return workdir, run("wkm_tiny", workdir, **{"wkm.gammas": "0,0.9", "train.steps": 80})


@pytest.mark.slow
def test_wkm_trains_two_adapters_on_one_base_and_plans_with_the_best_gamma(wkm):
    workdir, runs = wkm
    for name in ("wkm", "knowledge_model", "base"):
        assert files.read_json(workdir / f"checkpoints/{name}/model.json")["base"]["location"] == (
            "../warm"
        )
    assert has_equal_terms(runs, "wkm")
    tuned = {gamma: runs[f"wkm_gamma_{gamma}"] for gamma in (0.0, 0.9)}
    assert {row["split"] for row in tuned.values()} == {"seen"}
    assert tuned[runs["wkm"]["gamma"]]["reward"] == max(row["reward"] for row in tuned.values())
    retrieved = {name: bool(row["counts"].get("retrieved")) for name, row in runs.items()}
    assert [retrieved[name] for name in ("wkm", "wkm_state", "wkm_task", "base")] == [1, 1, 0, 0]
    assert files.read_jsonl(workdir / "episodes/wkm.jsonl")[0]["steps"][0]["rule"].startswith(
        "The steps are: "
    )
    assert replays(workdir, "wkm", "wkm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "folder"),
    [("eval.knowledge", "knowledge"), ("agent.knowledge_model", "checkpoints/knowledge_model")],
)
def test_a_tiny_knowledge_model_guides_an_agent_behind_a_server(wkm, tmp_path, key, folder):
    def agent(request):
        asked.append(str(request["messages"]))
        return "Action: look"

    asked, (workdir, _) = [], wkm
    how = PLAY | {key: workdir / folder, "eval.episodes": 1, "eval.max_steps": 1}
    command = ["eval", "--method", "wkm_task", "--env", ENV, "--split", "unseen"]
    command += ["--workdir", str(tmp_path), *(f"--config.{k}={v}" for k, v in how.items())]
    with chat_server(agent) as url:
        assert main([*command, "--endpoint", url]) == 0
    plan = files.read_jsonl(workdir / "episodes/wkm.jsonl")[12]["steps"][0]["rule"]
    assert plan.startswith("The steps are: ")
    assert plan in asked[-1]


@pytest.mark.slow
def test_knowagent_learns_from_its_own_wins_and_stops_when_the_gain_is_small(tmp_path):
    runs = run("knowagent_tiny", tmp_path, **{"knowagent.min_gain": 1, "expert.tasks": 16})
    assert set(runs) == {"knowagent_0", "knowagent_1", "knowagent", "base"}
    explored = files.read_jsonl(tmp_path / "data/explored_1.jsonl")
    learned = read_examples(tmp_path / "data/knowagent_1.jsonl")
    assert len(explored) == 24
    assert {talk.task for talk in learned} <= {row["task"] for row in explored if row["success"]}
    assert "take: (wash, drop)" in learned[0].messages[0].content
    assert learned[0].messages[3].content.startswith("ActionPath: Start\n")
    assert has_equal_terms(runs, "knowagent")
    assert replays(tmp_path, "knowagent", "knowagent")


@pytest.mark.slow
def test_eto_runs_dpo_from_the_last_model_on_recorded_trajectories_and_keeps_its_best(tmp_path):
    env, rows = jaxplan.make_env(ENV), []
    for task in env.tasks("train"):
        steps = [{"observation": env.reset(task), "text": f"Action: {env.advise().action}"}]
        while not (outcome := env.step(turns.last_action(steps[-1]["text"]))).done:
            steps += [
                {"observation": outcome.observation, "text": f"Action: {env.advise().action}"}
            ]
        rows.append({"task": task, "steps": steps})
    how = {"expert.data": tmp_path / "data.jsonl", "eto.rounds": 2, "warm.steps": 12}
    write_rows(tmp_path / "data.jsonl", [rows[0] | {"task": "9 any mug"}, *rows[1:]])
    with pytest.raises(jaxplan.InputError, match=r"line 1: .* must name a training task"):
        run("eto_tiny", tmp_path / "run", **how)
    write_rows(tmp_path / "data.jsonl", rows)
    changes = SMALL | how | {"eval.tuning_split": "train"}
    recipe = recipe_of("eto_tiny", changes)
    taught = recipe.playable.values()
    assert sorted([*taught, *recipe.tuning_tasks["train"]]) == sorted(env.tasks("train"))
    runs = run("eto_tiny", workdir := tmp_path / "run", **how | {"dpo.steps": 3})
    for name, rate in (("eto_1", 2e-5), ("eto_2", 1e-5)):
        first = stage(workdir, name)[0]
        assert (first["loss"], first["learning_rate"]) == pytest.approx((math.log(2), rate), 1e-3)
    best = f"eto_{runs['eto']['round']}"
    assert runs[best]["reward"] == max(runs[name]["reward"] for name in ("eto_1", "eto_2"))
    assert json.loads((workdir / "config.json").read_text())["model"] == best
    assert has_equal_terms(runs, "eto")
    assert runs["sft"]["training_tokens"] < runs["eto"]["training_tokens"]


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        ("wkm_tiny", "wkm.gammas=0.5,1", "and below 1"),
        ("wkm_tiny", "agent.gamma=1", "no say"),
        ("wkm_tiny", "lora.rank=None", "Set lora.rank"),
        ("wkm_tiny", "wkm.writer=llm", "Set teacher.url"),
        ("eto_tiny", "eval.tuning_split=unseen", "is the test"),
        ("knowagent_tiny", "knowagent.knowledge=distiled", "distilled, induced, none or a file"),
        ("knowagent_tiny", "knowagent.knowledge=distilled", "Set teacher.url"),
        ("knowagent_tiny", "knowagent.warm_start=false", "knows nothing"),
    ],
)
def test_a_bad_config_is_refused_before_any_workdir(tmp_path, capsys, recipe, change, message):
    flags = [f"--config.{key}={value}" for key, value in SMALL.items()]
    command = ["run", recipe, "--workdir", str(tmp_path / "run"), *flags, f"--config.{change}"]
    assert main(command) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_tuning_on_the_train_split_holds_its_tasks_out_of_training():
    changes = SMALL | {"eval.tuning_split": "train"}
    recipe = recipe_of("knowagent_tiny", changes)
    held_out = set(recipe.tuning_tasks["train"])
    assert len(held_out) == 2
    assert len(trained := {*recipe.expert_tasks, *recipe.tasks_to_explore()}) == 22
    assert not trained & held_out


def test_the_compared_recipes_share_their_games_and_their_model():
    configs = [recipe_config(f"{name}_tiny") for name in ("knowself", "wkm", "knowagent", "eto")]
    configs[0].warm.epochs *= configs[0].expert.warm_share
    terms = ("env", "seed", "tiny", "warm", "expert.tasks", "expert.practice", "eval.splits")
    assert len({str([config[key] for key in terms]) for config in configs}) == 1
