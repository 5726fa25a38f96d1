"""The mistakes that the author of a new method makes are met with their fix."""

import pytest

import jaxplan
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.pipeline.config_files import recipe_config
from jaxplan.pipeline.workdir import Workdir
from tests.helpers import recipe_of


class Empty(jaxplan.Recipe):
    def stages(self):
        return []


@pytest.fixture
def recipe(tmp_path):
    return Empty(jaxplan.RecipeConfig(), Workdir(tmp_path))


def test_one_stage_s_name_counts_its_tokens(recipe):
    files.write_jsonl(
        recipe.workdir.path / "metrics.jsonl", [{"stage": "warm", "step": 1, "tokens": 7}]
    )
    assert recipe.tokens("warm") == recipe.tokens(["warm"]) == 7


def test_fit_refuses_plain_rows_and_a_section_that_it_would_ignore(recipe):
    with pytest.raises(InputError, match=r"self\.examples"):
        recipe.fit("warm", None, [{"messages": []}])
    with pytest.raises(InputError, match="StageTrainConfig, not Section"):
        recipe.fit("warm", None, [], jaxplan.Section())


def test_rows_are_refused_as_the_name_of_a_data_set(recipe):
    with pytest.raises(InputError, match="name of a data set, not a list"):
        recipe.examples(None, [{"messages": []}])


def test_a_record_refuses_a_bare_function_as_an_agent():
    with pytest.raises(InputError, match="AgentSpec"):
        jaxplan.Method(agents={"mine": jaxplan.plain_agent})


@pytest.mark.parametrize("line", ["config.expert.task = 8", "config.expert.update(task=8)"])
def test_a_misspelt_key_in_a_config_file_gets_the_nearest(tmp_path, line):
    (path := tmp_path / "mine.py").write_text(
        f"import jaxplan\ndef get_config(): config = jaxplan.recipe_config('quickstart'); {line}"
    )
    with pytest.raises(InputError, match=r"config key 'task'\. Did you mean 'tasks'\?$"):
        recipe_config(str(path))


def test_a_misspelt_option_of_an_agent_gets_the_nearest():
    with pytest.raises(InputError, match=r"'knowledge_rat'.*'knowledge_rate'"):
        recipe_of("quickstart", {}).setup(None, knowledge_rat=1)
