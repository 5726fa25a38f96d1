"""The methods that only prompt, through `jaxplan eval`, on a local model and on a real server."""

import dataclasses

import pytest
from etils import epath

from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.generate.engine import Engine
from jaxplan.methods.wkm import storage
from jaxplan.methods.wkm.state_base import Transition
from jaxplan.recipes import models
from tests.helpers import chat_server, flags
from tests.llama_server import KEY, KEY_VARIABLE

PROMPTING = flags(
    eval={"episodes": 1, "max_steps": 2, "max_tokens": 12, "concurrency": 2},
    agent={"attempts": 2, "practice_tasks": 1, "examples": 1},
)
WHERE = ["--env", "tests.errands:Errands", "--split", "unseen", *PROMPTING]


def evaluate(workdir, method, *source):
    return main(["eval", "--method", method, "--workdir", str(workdir), *WHERE, *map(str, source)])


def check_run(workdir, method):
    (run,) = files.read_json(workdir / "results.json")["runs"]
    assert (run["name"], run["episodes"]) == (method, 1)
    assert run["counts"]["tokens_read"] > run["counts"]["tokens_written"] > 0
    assert run["knowledge_rate"] == (method == "expel")
    assert (workdir / "knowledge/expel.json").exists() == (method == "expel")
    return run


@pytest.mark.parametrize("method", ["react", "reflexion", "expel"])
def test_a_method_runs_on_a_local_model(tmp_path, monkeypatch, model, method):
    roomy = dataclasses.replace(model, network=model.network.changed(context=2048))
    monkeypatch.setattr(models, "open_engine", lambda *_: Engine(roomy, slots=2))
    monkeypatch.setattr(models, "fingerprints", lambda location, role="model": {role: location})
    assert evaluate(tmp_path, method, "--model", "random") == 0
    check_run(tmp_path, method)


@pytest.mark.parametrize("method", ["react", "reflexion", "expel"])
def test_a_method_runs_on_llama_cpp_and_a_second_run_pays_nothing(tmp_path, llama_server, method):
    served = ["--endpoint", llama_server, f"--config.endpoint.key_variable={KEY_VARIABLE}"]
    # The teacher's part is scripted, as SmolLM2 would write at length.
    with chat_server(lambda _: "ADD: Wash what must be clean.") as teacher:
        served += [f"--config.teacher.url={teacher}"]
        assert evaluate(tmp_path, method, *served) == 0
        run = check_run(tmp_path, method)
        assert run["attempts"] == (2 if method == "reflexion" else 1)
        for made in ("stages/eval.json", f"episodes/{method}.jsonl", "results.json"):
            (tmp_path / made).unlink()
        assert evaluate(tmp_path, method, *served, "--config.endpoint.budget=1") == 0
    assert check_run(tmp_path, method) == run
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("react", "endpoint.key_variable=JAXPLAN_TEST_WRONG_KEY", "a key that it refuses"),
        ("react", "endpoint.model=gpt", "endpoint.model"),
        ("wkm", "agent.gamma=0.5", "use --method wkm_task"),
    ],
)
def test_what_the_server_cannot_do_fails_before_any_workdir(
    tmp_path, capsys, monkeypatch, llama_server, method, change, message
):
    monkeypatch.setenv("JAXPLAN_TEST_WRONG_KEY", "not-the-key")
    storage.save_states(knowledge := epath.Path(tmp_path / "knowledge"), [Transition(*"abc")])
    storage.save_settings(knowledge, retrieved=1, gamma=None)
    command = ["eval", "--method", method, "--workdir", str(tmp_path / "run"), *WHERE[:4]]
    command += ["--endpoint", llama_server, *flags(endpoint={"key_variable": KEY_VARIABLE})]
    command += flags(eval={"knowledge": knowledge}) if method == "wkm" else []
    assert main([*command, f"--config.{change}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
