"""The manual's examples run, its links lead somewhere, and it leaves out no public name."""

import pathlib
import re
import runpy

import jax.numpy as jnp
import pytest

import jaxplan
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.inference.engine import Engine
from jaxplan.model.sharding import make_mesh
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes
from tests.helpers import branching_examples

ROOT = pathlib.Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def python_block(page, defining):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    (block,) = (block for block in blocks if defining in block)
    return block


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    """Each relative link, as the file that it leads to and its anchor."""
    for target in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield ((page.parent / path).resolve() if path else page), anchor


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def examples():
    names = {"jaxplan": jaxplan, "jnp": jnp}
    exec(python_block("guides/own-agent.md", "class Guess"), names)
    exec(python_block("reference/python.md", "def best_of_three"), names)
    exec(python_block("reference/python.md", "def hinge"), names)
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
    sums = examples["focal"](jnp.full_like(rows.weights, jnp.log(0.5)), rows)
    assert float(sums.loss / sums.divisor) == pytest.approx(0.5 * 0.693147, rel=1e-5)


def test_the_example_config_file(tmp_path):
    (tmp_path / "mine.py").write_text(python_block("reference/commands.md", "def get_config"))
    config = jaxplan.recipe_config(tmp_path / "mine.py")
    assert (config.env, config.lora.rank) == ("alfworld", 16)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {path for path, _ in links(readme)}


def test_every_page_that_the_code_names_exists():
    patterns = (
        "jaxplan/**/*.py",
        "configs/**/*.py",
        "examples/**/*.py",
        "launch/*",
        "notebooks/*.ipynb",
    )
    code = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    named = set(re.findall(r"docs/[\w/-]+\.md", code))
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_public_name_is_in_the_reference():
    reference = (DOCS / "reference/python.md").read_text()
    for name in jaxplan.__all__:
        assert getattr(jaxplan, name)
        assert re.search(rf"`{name}\b", reference), name


def test_the_config_reference_is_current():
    page = runpy.run_path(str(DOCS / "make_config_reference.py"))["page"]()
    assert (DOCS / "reference/config.md").read_text() == page, "Run `make format`."
