"""`jaxplan recipes`, `jaxplan config`, and the keys in a command's help."""

import pathlib
import re

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.methods import REGISTRY
from jaxplan.pipeline.config_files import built_in_recipes

CONFIGS = pathlib.Path(__file__).parents[2] / "configs"


def test_the_list_has_every_file_with_what_it_needs(capsys):
    assert main(["recipes"]) == 0
    assert re.search(r"alfworld_llama8b .*teacher\.url", capsys.readouterr().out)
    listed = {about["config"].partition(":")[0] for about in built_in_recipes().values()}
    assert listed == {path.name for path in CONFIGS.glob("*.py")}


def test_built_in_config_files_use_only_public_names():
    for path in CONFIGS.rglob("*.py"):
        assert "from jaxplan" not in (text := path.read_text())
        assert set(re.findall(r"jaxplan\.(\w+)", text)) <= set(jaxplan.__all__)


def test_a_file_takes_an_argument_that_no_built_in_name_has():
    config = jaxplan.recipe_config(f"{CONFIGS}/papers.py:eto,webshop,gemma2b")
    assert (config.eto.rounds, config.eval.splits) == (3, ("test",))


@pytest.mark.parametrize("name", ["quickstart", "wkm_webshop_llama8b", "foresight_rl_tiny"])
def test_what_config_prints_can_be_typed_back(name, capsys):
    assert main(["config", name]) == 0
    printed = dict(re.findall(r"^([\w.]+)=(.*)", capsys.readouterr().out, re.M))
    config = REGISTRY.recipe_config(name, {})
    assert "train.learning_rate" in printed
    assert not any(key.startswith("tools.") for key in printed)
    assert config.changed(printed) == config


def test_a_commands_help_has_the_keys_that_it_reads(capsys):
    with pytest.raises(SystemExit):
        main(["rpo", "--help"])
    printed = capsys.readouterr().out
    assert "train.learning_rate=5e-07\n      The peak learning rate. (a number from 0)" in printed
    assert "rpo.beta=0.5" in printed
    assert "eval.episodes" not in printed


def test_every_key_has_its_help():
    for recipe in (name for method in REGISTRY.methods for name in method.recipes):
        keys = REGISTRY.typed({"recipe": recipe}).described()
        assert [name for name, key in keys.items() if not key.help.endswith(".")] == []
