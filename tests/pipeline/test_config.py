import pytest

import jaxplan
from jaxplan.core.errors import InputError
from jaxplan.methods import REGISTRY
from jaxplan.pipeline import training
from jaxplan.pipeline.config_files import recipe_config
from jaxplan.pipeline.workdir import Workdir
from tests.helpers import recipe_of

pytestmark = pytest.mark.quick


def test_overrides_take_their_keys_types():
    overrides = {"train.epochs": "2", "train.steps": "7", "rpo.length_normalise": "False"}
    config = REGISTRY.recipe_config("alfworld_tiny", overrides | {"eval.splits": "valid_seen"})
    assert (config.train.epochs, config.train.steps, config.rpo.length_normalise) == (2.0, 7, False)
    assert config.eval.splits == ("valid_seen",)


def test_a_stage_takes_from_train_what_it_does_not_set():
    config = REGISTRY.recipe_config("quickstart", {"train.steps": 7, "stage2.learning_rate": 0.5})
    settings = training.train_settings(config.train, 0, config.stage2)
    assert (settings.steps, settings.learning_rate) == (7, 0.5)


def test_an_optional_key_that_a_recipe_sets_can_be_unset():
    config = REGISTRY.recipe_config("quickstart", {"warm.learning_rate": None})
    assert (
        training.train_settings(config.train, 0, config.warm).learning_rate
        == config.train.learning_rate
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.batch_size", "None", "train.batch_size must be a whole number"),
        ("train.lerning_rate", "1", "Did you mean 'train.learning_rate'"),
        ("train", "1", "Unknown config key 'train'"),
        ("model", "x", "Choose from: .*model.source"),
        ("train.steps", "1.5", "train.steps must be a whole number"),
        ("train.batch_size", "0", "train.batch_size must be a whole number above 0, not '0'"),
        ("rpo.beta", "nan", "rpo.beta must be a number above 0"),
        ("stage2.warmup", "100", "from 0 to 1"),
        ("model.dtype", "float16", "must be one of auto, float32, bfloat16"),
    ],
)
def test_a_bad_override_is_named(key, value, message):
    with pytest.raises(InputError, match=message):
        REGISTRY.recipe_config("quickstart", {key: value})


def test_a_teacher_may_move_only_if_its_model_is_named(tmp_path):
    def start(folder, port, model):
        teacher = {"teacher.url": f"http://localhost:{port}/v1", "teacher.model": model}
        config = REGISTRY.recipe_config("quickstart", teacher)
        with Workdir(tmp_path / folder).opened(config, command={"name": "run"}, data={}):
            pass

    start("named", 1, "a")
    start("named", 2, "a")
    with pytest.raises(InputError, match=r"teacher\.model: was 'a', now 'b'"):
        start("named", 2, "b")
    start("unnamed", 1, None)
    with pytest.raises(InputError, match="If only the server has moved"):
        start("unnamed", 2, None)


def test_a_recipe_is_a_name_or_a_path(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        recipe_config("quick_start")
    (tmp_path / "mine.py").write_text("get_config = lambda: 1 / 0")
    with pytest.raises(InputError, match=r"mine\.py.*ZeroDivisionError"):
        recipe_config(str(tmp_path / "mine.py"))


def test_a_mistyped_key_in_a_config_file_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from jaxplan import recipe_config\n"
        "def get_config():\n"
        "    config = recipe_config('quickstart')\n"
        "    config.train.learnig_rate = 0.5\n"
        "    return config\n"
    )
    with pytest.raises(InputError, match="learning_rate"):
        recipe_config(str(tmp_path / "mine.py"))


def test_a_recipe_trains_on_some_task_types_and_is_tested_on_others():
    types = {"expert.task_types": "put,clean", "eval.task_types": "heat", "expert.tasks": 20}
    recipe = recipe_of("quickstart", types | {"expert.practice": 1})
    type_of = recipe.make_env().task_type
    assert set(map(type_of, recipe.expert_tasks)) == {"put", "clean"}
    assert set(map(type_of, recipe.test_tasks["valid_unseen"])) == {"heat"}
    with pytest.raises(InputError, match="'heat'"):
        recipe_of("quickstart", {"eval.task_types": "haet"}).check()


def test_a_list_in_python_is_the_same_as_its_text_on_the_command_line():
    given = (["train", "valid_seen"], "train,valid_seen")
    configs = [REGISTRY.recipe_config("quickstart", {"eval.splits": each}) for each in given]
    assert [config.eval.splits for config in configs] == [("train", "valid_seen")] * 2


def test_play_obeys_the_keys_of_eval_and_refuses_those_of_tools():
    async def waits(history):
        return jaxplan.Turn("Action: look")

    limits = {"eval.max_steps": 2, "eval.episodes": 3}
    played = jaxplan.play(waits, "households", "valid_seen", config=limits)
    assert [len(episode.steps) for episode in played] == [2, 2, 2]
    for config in ({"tools.safe": "all"}, {"tools": {"safe": "all"}}):
        with pytest.raises(InputError, match=r"takes no tools\.safe"):
            jaxplan.play(waits, "office", "test", config=config)


def test_a_world_model_of_images_is_refused_for_a_text_environment():
    config = {"world.mode": "normal", "world.kind": "image", "world.url": "http://localhost:1/v1"}
    with pytest.raises(InputError, match=r"needs images, which frozenlake doesn't show\.$"):
        jaxplan.play(print, "frozenlake", "test", config=config)


def test_the_headline_recipe_trains_no_baseline():
    names = {stage.name for stage in recipe_of("alfworld_best", {}).stages() if stage.when}
    assert names & {"base", "eval_base", "eval_knowself"} == {"eval_knowself"}
