import pathlib
import re

import pytest
from etils import epath

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core.errors import InputError
from jaxplan.methods import REGISTRY
from jaxplan.pipeline.config import require_used
from jaxplan.pipeline.config_files import built_in_recipes, recipe_config
from jaxplan.pipeline.identity import require_same
from jaxplan.pipeline.studies.cells import cells_of

pytestmark = pytest.mark.quick

URL = "http://localhost:1/v1"
ROOT = pathlib.Path(__file__).parents[2]
RECIPES = sorted(built_in_recipes())


def checked(what, overrides, **options):
    if what in RECIPES:
        return REGISTRY.recipe_config(what, overrides)
    return REGISTRY.command_config(what, overrides, **options)


@pytest.mark.parametrize(
    ("what", "key", "value", "reason", "cure"),
    [
        ("sft", "lora.alpha", 8, "Set lora.rank", {"lora.rank": 4}),
        ("rpo", "lora.targets", "up", "Set lora.rank", {"lora.rank": 4}),
        ("rpo", "rpo.beta", 0.2, "train.loss", {"train.loss": None}),
        ("eval", "teacher.model", "m", "Set teacher.url", {"teacher.url": URL}),
        ("eval", "world.calls", 2, "world.mode", {"world.mode": "normal"}),
        ("quickstart", "teacher.budget", 9, "Set teacher.url", {"teacher.url": URL}),
        ("alfworld_llama8b", "tiny.width", 64, "Llama-3.1", {"model.source": "tiny"}),
        ("synworld", "train.steps", 2, "trains no model", {"model.source": "tiny"}),
        ("synworld", "endpoint.model", "m", "Give --endpoint", {"endpoint.url": URL}),
    ],
)
def test_a_key_is_refused_until_what_it_needs_is_set(what, key, value, reason, cure):
    overrides = {key: value} | ({"train.loss": "mine:loss"} if "train.loss" in cure else {})
    with pytest.raises(InputError, match=f"^{key} would have no effect: .*{reason}"):
        checked(what, overrides)
    checked(what, overrides | cure)


@pytest.mark.parametrize(
    ("key", "value", "ignores", "reads"),
    [
        ("rpo.beta", 0.2, "sft", "rpo"),
        ("train.observation_weight", 0.2, "rpo", "sft"),
        ("train.steps", 2, "eval", "sft"),
        ("lora.rank", 2, "score", "sft"),
        ("eval.max_tokens", 9, "export", "eval"),
        ("teacher.url", URL, "sft", "eval"),
        ("rpo.alpha", 0, "wkm_tiny", "eto_tiny"),
        ("tools.source", "mine.py", "quickstart", "synworld"),
        ("agent.gamma", 0.5, "quickstart", "wkm_tiny"),
        ("agent.knowledge_bias", 2, "foresight_rl_tiny", "alfworld_rl_tiny"),
        ("agent.prefill", False, "eto_tiny", "foresight_study"),
        ("world.calls", 2, "quickstart", "foresight_tiny"),
        ("train.epochs", 5, "alfworld_rl_tiny", "knowself_tiny"),
        ("agent.examples", 1, "quickstart", "knowagent_tiny"),
        ("eval.knowledge", "manual.json", "synworld", "eval"),
    ],
)
def test_a_key_is_refused_by_a_command_that_does_not_read_it(key, value, ignores, reads):
    with pytest.raises(InputError, match=f"^{key} would have no effect"):
        checked(ignores, {key: value})
    checked(reads, {key: value})


def test_eval_refuses_tools_for_an_environment_that_calls_none(tmp_path, capsys):
    words = "eval --model m --method plain --env households --split train --config.tools.safe=all"
    assert main([*words.split(), "--workdir", str(tmp_path / "run")]) == 2
    assert "households calls no tools" in capsys.readouterr().err


def test_a_commands_options_decide_too():
    checked("sft", {"tiny.layers": 2}, model="tiny")
    checked("eval", {"endpoint.budget": 2}, endpoint=URL)
    with pytest.raises(InputError, match="the model is runs/first"):
        checked("sft", {"tiny.layers": 2}, model="runs/first")
    with pytest.raises(InputError, match="Give --endpoint"):
        checked("eval", {"endpoint.budget": 2}, model="runs/first")


@pytest.mark.parametrize(
    ("key", "value", "ignores", "reads"),
    [
        ("agent.knowledge_bias", 2, "plain", "knowself"),
        ("agent.knowledge_rate", 0.5, "knowself_prompted", "knowself"),
        ("agent.gamma", 0.5, "knowself", "wkm_state"),
        ("agent.simulation_rate", 0.5, "react", "foresight"),
        ("eval.knowledge", "rules.md", "react", "knowself_prompted"),
        ("eval.knowledge", "rules.md", "plain", "tests.releases.programs:best_of_three"),
    ],
)
def test_an_option_is_refused_by_a_method_that_does_not_read_it(key, value, ignores, reads):
    with pytest.raises(InputError, match=f"^{key} would have no effect: .* the method {ignores} "):
        checked("eval", {key: value}, method=ignores)
    checked("eval", {key: value}, method=reads)


def test_a_workdir_resumes_without_an_option_that_its_method_ignored():
    def resume(method):
        stored = {"config": checked("eval", {"agent.knowledge_bias": 2}).model_dump()}
        require_same(stored, checked("eval", {}, method=method), epath.Path("run/config.json"))

    resume("plain")
    with pytest.raises(InputError, match=r"knowledge_bias: was 2\.0, now 0\.0"):
        resume("knowself")


def recipe_file(folder, start, *lines):
    body = (f'config = jaxplan.recipe_config("{start}")', *lines, "return config")
    (path := folder / "mine.py").write_text("import jaxplan\ndef get_config(): " + "; ".join(body))
    return str(path)


@pytest.mark.parametrize(
    ("start", "key", "value"),
    [
        ("alfworld_llama8b", "lora.alpha", 8.0),
        ("alfworld_llama8b", "lora.targets", ("query", "value")),  # as WKM's recipes have it
        ("alfworld_llama8b", "tiny.width", 64),
        ("quickstart", "teacher.model", "m"),
        ("wkm_tiny", "rpo.beta", 0.2),
    ],
)
def test_a_config_file_is_refused_as_the_command_line_is(tmp_path, start, key, value):
    path = recipe_file(tmp_path, start, f"config.{key} = {value!r}")
    with pytest.raises(InputError, match=f"^{key} would have no effect"):
        jaxplan.run(path, tmp_path / "run")
    with pytest.raises(InputError, match=f"^{key} would have no effect"):
        cells_of(REGISTRY, "seeds", path, [0], {})


@pytest.mark.parametrize(
    ("start", "lines", "overrides", "command"),
    [
        ("wkm_tiny", ["config.lora.rank = None"], {}, "run"),
        ("webshop_tiny", ["config.model.source = 'some/model'"], {}, "run"),
        ("quickstart", ["config.teacher.model = 'm'"], {"teacher.url": URL}, "run"),
        ("quickstart", ["config.teacher.model = 'm'"], {}, "plan"),
        ("quickstart", ["config.lora.update(rank=4, alpha=2.0)"], {"lora.rank": None}, "run"),
    ],
)
def test_a_config_file_may_inherit_an_idle_key_or_leave_its_use_to_an_override(
    tmp_path, start, lines, overrides, command
):
    read = REGISTRY.recipe_config if command == "run" else REGISTRY.read_config
    assert read(recipe_file(tmp_path, start, *lines), overrides).env == recipe_config(start).env


def test_a_study_may_not_vary_a_key_that_its_cells_ignore(tmp_path):
    (path := tmp_path / "betas.py").write_text(
        "def get_cells(config): return {f'b{b}': {'config': {'rpo.beta': b}} for b in (1, 2)}"
    )
    assert [
        cell.config.rpo.beta for cell in cells_of(REGISTRY, str(path), "eto_tiny", [0], {})
    ] == [1, 2]
    with pytest.raises(InputError, match=r"^rpo\.beta would have no effect"):
        cells_of(REGISTRY, str(path), "wkm_tiny", [0], {})


def test_a_loaded_agent_refuses_another_methods_option():
    with pytest.raises(InputError, match="the method plain doesn't read it"):
        jaxplan.load_agent("runs/first", method="plain", config={"agent.knowledge_bias": 2})


def test_a_study_needs_only_one_cell_to_read_a_key():
    cells = [REGISTRY.recipe_config(name, {}) for name in ("wkm_tiny", "eto_tiny")]
    require_used(["rpo.beta"], cells)
    with pytest.raises(InputError, match=r"rpo\.beta"):
        require_used(["rpo.beta"], cells[:1])


@pytest.mark.parametrize("name", RECIPES)
def test_a_built_in_recipe_takes_another_model_and_may_drop_its_adapter(name):
    config = checked(name, {"model.source": "some/model", "lora.rank": None, "mesh.fsdp": 1})
    assert (config.model.source, config.lora.rank) == ("some/model", None)


def test_the_manuals_commands_set_no_key_in_vain():
    pages = "\n".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*/*.md")))
    shell = "".join(re.findall(r"```sh\n(.*?)```", pages, re.S)).replace("\\\n", " ")
    commands = re.findall(r"(?:jaxplan|--) +(?:run +)?(\w+) (.*--config\..*)", shell)
    known = [(what, rest) for what, rest in commands if what in (*RECIPES, "sft", "rpo", "eval")]
    assert len(known) > 15
    for what, rest in known:
        overrides = dict(re.findall(r"--config\.([\w.]+)=([^\s;]+)", rest))
        options = dict(re.findall(r"--(model|endpoint|method) (\S+)", rest))
        if what in RECIPES and options:
            keys = {"endpoint": "endpoint.url", "model": "model.source"}
            overrides |= {keys[flag]: value for flag, value in options.items()}
        if options.get("method") == '"$@"':  # One command line serves all that only prompt.
            for method in ("react", "reflexion", "expel", "knowself_prompted"):
                checked(what, overrides, **options | {"method": method})
        else:
            checked(what, overrides, **options)
