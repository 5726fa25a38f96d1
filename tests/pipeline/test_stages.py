"""Resuming and sharing follow from what stages declare."""

import dataclasses

import pytest

from jaxplan import InputError, Stage
from jaxplan.pipeline.config_files import built_in_recipes
from jaxplan.pipeline.stages import check_stages, needed_for, run_stages
from jaxplan.pipeline.studies.sharing import is_shared
from jaxplan.pipeline.workdir import Workdir
from tests.helpers import recipe_of

pytestmark = pytest.mark.quick

STAGES = [
    Stage("a", list, makes=["a"]),
    Stage("b", list, reads=["b."], makes=["b"]),
    Stage("c", list, after=["a"], reads=["c."], makes=["c"]),
    Stage("d", list, after=["b"], makes=["d"]),
    Stage("e", list, makes=["e"]),
    Stage("unstated", list, after=()),
]


@pytest.mark.parametrize(("key", "shared"), [("b.rate", "ac"), ("c.rate", "abd"), ("seed", "")])
def test_a_stage_is_shared_only_if_nothing_that_it_rests_on_reads_a_key_that_differs(key, shared):
    own = dict.fromkeys(("config.b.rate", "config.c.rate", "config.seed"), 1)
    other = own | {f"config.{key}": 2}
    assert "".join(s.name for s in STAGES if is_shared(s, STAGES, own, other)) == shared


def test_a_target_needs_the_stages_that_it_rests_on():
    assert ["".join(s.name for s in needed_for(t, STAGES)) for t in "cde"] == ["ac", "abd", "abcde"]


def test_a_deleted_file_is_made_again_only_for_a_stage_that_needs_it(tmp_path):
    def run():
        ran.clear()
        run_stages([dataclasses.replace(s, run=making(s.name)) for s in STAGES[:4]], workdir)
        return "".join(ran)

    def making(name):
        return lambda: (ran.append(name), (tmp_path / name).touch())

    ran, workdir = [], Workdir(tmp_path)
    assert run() == "abcd"
    for name in "bc":
        (tmp_path / name).unlink()
    assert run() == ""
    (tmp_path / "stages/d.json").unlink()
    assert run() == "bd"


def test_a_stage_whose_checkpoint_was_deleted_is_not_finished(tmp_path):
    workdir = Workdir(tmp_path)
    sft = Stage.training("sft", lambda: workdir.checkpoint("sft").mkdir(parents=True))
    run_stages([sft, Stage("eval", list)], workdir)
    workdir.checkpoint("sft").rmdir()
    assert list(map(workdir.finished, ("sft", "eval"))) == [False, True]


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (Stage("warm", list), "Two stages are named warm"),
        (Stage("next", list, after=["worm"]), "Did you mean 'warm'"),
        (Stage("next", list, after="warm"), "needs lists"),
        (Stage("next", list, reads=["rpo.betta"]), "Did you mean 'rpo.beta'"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(stage, message):
    with pytest.raises(InputError, match=message):
        check_stages([Stage("warm", list), stage], ["rpo.beta"])


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_built_in_recipe_declares_its_stages_without_its_data_or_model(name):
    recipe = recipe_of(name, {"env": "nowhere"})
    check_stages(stages := recipe.stages(), recipe.config.described())
    assert any(stage.runs for stage in stages)


def test_playing_errors_again_renews_later_results_and_keeps_what_was_trained_on(tmp_path):
    def play():
        ran.append("test")
        errors = int(ran == ["test"])
        workdir.record([{"name": "sft", "env": "e", "split": "test", "errors": errors}])

    ran, workdir = [], Workdir(tmp_path)
    stages = [
        Stage.evaluation("sft", play),
        Stage("explore", lambda: ran.append("explore")),
        Stage.training("dpo", lambda: ran.append("dpo")),
        Stage("plot", lambda: ran.append("plot")),
    ]
    run_stages(stages, workdir, max_errors=1)
    run_stages(stages, workdir)
    assert ran == ["test", "explore", "dpo", "plot", "test", "plot"]
