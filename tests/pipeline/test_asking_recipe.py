"""KnowSelf with labels by outcome and all its baselines, where a tiny model learns when to ask."""

import logging

import pytest

import jaxplan
from jaxplan.core import files
from jaxplan.rollout.metrics import help_figure
from tests.helpers import undeclared_files

SMALL = {"env": "tests.vaults:Vaults", "eval.splits": "test", "expert.practice": 0}
SMALL |= {"tiny.width": 48, "tiny.layers": 2, "tiny.heads": 2, "tiny.kv_heads": 2}
SMALL |= {"tiny.head_dim": 16, "tiny.mlp_width": 64, "model.context": 256}
SMALL |= {"mesh.data": 1, "mesh.fsdp": 1, "train.row_tokens": 512, "train.learning_rate": 5e-3}
SMALL |= {"expert.warm_share": 0.5, "warm.steps": 300, "warm.learning_rate": 0.01}
SMALL |= {"train.table_rate": 1.0}
SMALL |= {"stage1.steps": 120, "eval.max_tokens": 24, "eval.concurrency": 16, "lens.episodes": 20}


def run(workdir, **changes):
    rows = jaxplan.run("textcraft_tiny", workdir, config=SMALL | changes)
    return {row["name"]: (row["success"], help_figure(row, "knowledge", "calls")) for row in rows}


@pytest.mark.slow
def test_the_agent_asks_at_locked_doors_alone_and_so_beats_its_baselines(tmp_path):
    runs = run(tmp_path)
    assert runs["knowself"] == (1, 0.5)
    assert runs["always"] == (1, 2)
    assert max(runs[name][0] for name in ("base", "random", "wrong")) < 0.9
    assert runs["base"][1] == 0
    assert runs["confidence"][1] == pytest.approx(0.5, abs=0.2)
    tokens = {
        r["name"]: r["training_tokens"] for r in files.read_json(tmp_path / "results.json")["runs"]
    }
    assert min(tokens["base"], tokens["always"]) >= tokens["knowself"]
    tasks = [
        {row["task"] for row in files.read_jsonl(tmp_path / f"data/{name}.jsonl")}
        for name in ("warm", "probes")
    ]
    assert tasks[0].isdisjoint(tasks[1])
    assert (tmp_path / "plots/lookups.png").read_bytes().startswith(b"\x89PNG")
    assert undeclared_files(tmp_path) == []


@pytest.mark.slow
def test_with_nothing_to_ask_for_the_run_says_so_and_its_agent_works(tmp_path, caplog):
    off = {
        f"knowself.{name}_control": False for name in ("always", "confidence", "random", "wrong")
    }
    with caplog.at_level(logging.WARNING):
        runs = run(tmp_path, env="tests.vaults:Unlocked", **off)
    assert "found no step that needs knowledge" in caplog.text
    assert runs["knowself"] == (1, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "tests.vaults:Bare"}, "knowledge base of vaults is empty"),
        ({"knowself.writer": "induced"}, "need knowledge from the start"),
        ({"knowself.selector": "trained"}, "Only written rules can train"),
        ({"knowself.selector": "embedding", "knowself.encoder": "/"}, "has no config.json"),
        ({"lens.split": "vaild"}, "vaild"),
    ],
)
def test_a_run_that_could_not_ask_is_refused_before_any_work(tmp_path, changes, message):
    with pytest.raises(jaxplan.InputError, match=message):
        run(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_rl_teaches_a_warm_start_to_ask(tmp_path):
    changes = SMALL | {"knowself.reading_share": 0.25}
    (first := tmp_path / "first.py").write_text(
        "import jaxplan\ndef get_config():\n"
        "    config = jaxplan.recipe_config('textcraft_tiny')\n"
        f"    config.update_from_flattened_dict({changes | {'eval.splits': ('test',)}})\n"
        "    return config"
    )
    config = {key: value for key, value in SMALL.items() if key.startswith(("env", "ev", "mesh"))}
    config |= {"rl.start": str(first), "rl.rounds": 16, "rl.tasks": 16, "train.learning_rate": 2e-3}
    with pytest.raises(jaxplan.InputError, match=r"rl\.start_stage: 'probe'"):
        jaxplan.run(
            "textcraft_rl_tiny", tmp_path / "rl", config=config | {"rl.start_stage": "probe"}
        )
    start, trained = jaxplan.run("textcraft_rl_tiny", tmp_path / "rl", config=config)
    assert start["success"] < 0.8 < trained["success"]
    assert not (tmp_path / "rl/start/data/probes.jsonl").exists()
