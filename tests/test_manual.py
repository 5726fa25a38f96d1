"""The manual's examples run, and its tables name every config key."""

import pathlib
import re

import jax.numpy as jnp
import pytest

import jaxplan
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.inference.engine import Engine
from jaxplan.model.sharding import make_mesh
from jaxplan.pipeline.config_files import recipe_config
from jaxplan.pipeline.overrides import configured, flatten
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes
from tests.helpers import branching_examples

DOCS = pathlib.Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def examples():
    names = {"jaxplan": jaxplan}
    pages = "".join((DOCS / name).read_text() for name in ("python.md", "new-environment.md"))
    for block in re.findall(r"```python\n(.*?)```", pages, re.S)[1:]:
        exec(block, names)
    return names


def test_the_example_environments_expert_wins_every_task(examples):
    scripts = [DemonstrationSpec(task) for task in examples["Guess"]().tasks("train")]
    assert len(demonstrate(examples["Guess"], scripts)) == 80


def test_the_example_method_plays_the_example_environment(examples, model):
    async def always_50(history):
        return jaxplan.Turn("Action: 50")

    sampler = examples["best_of_three"](
        jaxplan.AgentSetup(model=Engine(model, slots=3), max_tokens=4)
    )
    for agent, wins in ((always_50, [False, True]), (sampler, [False, False])):
        episodes = play_episodes(examples["Guess"], agent, {"test": ["45", "50"]}, max_steps=1)
        assert [(len(e.steps), e.success) for e in episodes] == [(1, won) for won in wins]


def test_the_example_loss(examples):
    pairs = branching_examples(0, count=3, sides=2, longest=9)
    rows = forest_batch(pairs, PackingConfig(), mesh=make_mesh(data=1), slots=5).micro_batch(0)
    sums = examples["hinge"](jnp.zeros_like(rows.weights), rows)
    expected = sum(max(0, 1 + pair.reference[0] - pair.reference[1]) for pair in pairs)
    assert (float(sums.loss), int(sums.divisor)) == (pytest.approx(expected, rel=1e-5), 3)


def test_the_example_config_file(tmp_path):
    (block,) = re.findall(r"```python\n(.*?)```", (DOCS / "commands.md").read_text(), re.S)
    (tmp_path / "mine.py").write_text(block)
    config = jaxplan.recipe_config(tmp_path / "mine.py")
    assert (config.env, config.lora.rank) == ("alfworld", 16)


def test_every_public_name_and_config_key_is_documented():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    for name in jaxplan.__all__:
        assert getattr(jaxplan, name).__name__ == name
        assert name in manual
    for path in (DOCS.parent / "configs").glob("*.py"):
        for key, _ in flatten(configured(recipe_config(path.stem), {}).to_dict()):
            assert re.search(rf"[`.]{key.rpartition('.')[2]}`", manual), key
