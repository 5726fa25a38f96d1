"""Grids, launchers and resuming. A real study is in test_knowself_recipe.py."""

import shlex
import sys

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core.errors import JaxplanError
from jaxplan.methods import REGISTRY
from jaxplan.pipeline.config_files import study_file
from jaxplan.pipeline.studies.cells import cells_of
from jaxplan.pipeline.workdir import Workdir
from tests import stored_runs

pytestmark = pytest.mark.quick

TOY = stored_runs.__file__


def study(folder, *more, name=TOY, recipe=TOY):
    return main(["study", str(name), "--recipe", recipe, "--workdir", str(folder), *more])


@pytest.fixture
def launcher(tmp_path):
    """One that only notes its arguments, and a function that takes the jobs that it has noted."""
    log = tmp_path / "jobs"
    note = f"import shlex, sys; print(shlex.join(sys.argv[1:]), file=open({str(log)!r}, 'a'))"

    def jobs():
        lines = log.read_text().splitlines()
        log.unlink()
        return list(map(shlex.split, lines))

    return shlex.join([sys.executable, "-c", note, "{cell}-{seed}"]), jobs


def test_a_study_goes_on_after_a_failure_and_takes_more_seeds(tmp_path, monkeypatch, capsys):
    played, store = [], stored_runs.store

    def fails_once(workdir, run, episodes):
        played.append(sum(episode.success for episode in episodes))
        if len(played) == 3:
            raise JaxplanError("killed")
        store(workdir, run, episodes)

    monkeypatch.setattr(stored_runs, "store", fails_once)
    assert study(tmp_path, "--seeds", "0,1") == 1
    assert study(tmp_path, "--seeds", "0,1", "--list") == 0
    assert "many, seed 0: finished\nfew, seed 1: to do" in capsys.readouterr().out
    assert study(tmp_path) == 0
    assert played == [8, 16, 9, 9, 17, 10, 18]
    assert (tmp_path / "stored_runs/report.html").exists()
    assert jaxplan.compare(tmp_path)["results"].success.tolist() == [9 / 20, 17 / 20]
    assert study(tmp_path, "--config.train.batch_size=4") == 2
    assert "train.batch_size: was 8, now 4" in capsys.readouterr().err


def test_the_jobs_that_a_launcher_gets_make_up_the_study(tmp_path, launcher, capsys):
    command, jobs = launcher
    arguments = ("--seeds", "3", "--launch", command, "--config.train.batch_size=2")
    assert study(tmp_path / "s", *arguments) == 0
    assert "2 cells are unfinished" in capsys.readouterr().out
    for (name, _, *job), expected in zip(jobs(), ("few-3", "many-3"), strict=True):
        assert (name, main(job)) == (expected, 0)
    assert study(tmp_path / "s", *arguments) == 0
    assert "25.0%" in capsys.readouterr().out


def test_a_cell_is_not_launched_while_another_makes_the_stages_that_it_shares(tmp_path, launcher):
    command, jobs = launcher
    arguments = ("--seeds", "0,1", "--launch", command)
    assert study(tmp_path / "s", *arguments, name="stages", recipe="alfworld_llama8b") == 2
    arguments += ("--config.teacher.url=http://teacher/v1",)
    assert study(tmp_path / "s", *arguments, name="stages", recipe="alfworld_llama8b") == 0
    assert [job[0] for job in jobs()] == ["sft-0", "sft-1"]


@pytest.mark.parametrize("recipe", ["knowself_tiny", "alfworld_llama8b"])
def test_each_built_in_study_has_cells_that_differ_at_any_size(recipe):
    for path in study_file("stages").parent.glob("*.py"):
        if (path.stem, recipe) == ("table1", "knowself_tiny"):  # A tiny model can't be prompted.
            continue
        cells = cells_of(REGISTRY, path.stem, recipe, [0], {})
        assert (
            len({(cell.config.model_dump_json(), cell.targets) for cell in cells}) == len(cells) > 0
        )


@pytest.mark.parametrize(
    ("cells", "more", "cause"),
    [
        ("{'a': {'config': {'train.epoch': 1}}}", [], "cell a: Unknown config key 'train.epoch'"),
        ("{'a': {'stage': []}}", [], "'stages'"),
        ("{'../a': {}}", [], "Its name is its folder's"),
        ("[]", [], "must return a dict"),
        ("{'a': {}}", ["--cell", "b"], "Unknown cell 'b'"),
        ("{'a': {}}", ["--seeds", "0-2"], "as in 0,1,2"),
        ("{'a': {}}", ["--config.seed=1"], "Give --seeds"),
        ("{'a': {}}", ["--launch", "no-such-launcher"], "no-such-launcher"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(tmp_path, capsys, cells, more, cause):
    (path := tmp_path / "own.py").write_text(f"def get_cells(config):\n    return {cells}")
    assert study(tmp_path / "s", *more, name=path) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "s").exists()


def test_a_later_seed_must_have_the_same_settings(tmp_path, capsys):
    assert study(tmp_path, "--seeds", "0") == 0
    assert study(tmp_path, "--seeds", "1", "--config.train.batch_size=4") == 2
    assert "train.batch_size: was 8, now 4" in capsys.readouterr().err


def test_cells_of_one_name_in_two_studies_stay_apart(tmp_path):
    for name, seed in (("first", "0"), ("second", "1")):
        (path := tmp_path / f"{name}.py").write_text("def get_cells(config): return {'full': {}}")
        assert study(tmp_path / "s", "--seeds", seed, name=path) == 0
    results = jaxplan.compare(tmp_path / "s/first", tmp_path / "s/second")["results"]
    assert results.setting.tolist() == ["first/full", "second/full"]


@pytest.mark.parametrize("name", ["task_types", "scaling"])
def test_a_study_keeps_the_recipes_environment_and_model(name):
    cells = cells_of(REGISTRY, name, "webshop_gemma2b", [0], {})
    assert {cell.config.env for cell in cells} == {"webshop"}
    assert all("gemma" in cell.config.model.source for cell in cells if cell.name != "llama8b")


@pytest.mark.parametrize(
    ("recipe", "prompted"), [("alfworld_tiny", []), ("alfworld_smollm2", ["reflexion"])]
)
def test_every_method_meets_the_same_new_task_types(recipe, prompted):
    cells = cells_of(REGISTRY, "task_types", recipe, [0], {})
    assert [cell.name for cell in cells] == ["knowself", "eto", "knowagent", *prompted]
    assert {tuple(cell.config.eval.task_types) for cell in cells} == {("heat", "cool", "put_two")}


def test_seeds_that_played_different_tasks_are_not_pooled(tmp_path):
    def played(seed):
        episodes = [stored_runs.episode(n, won=True) for n in range(3 + seed)]
        return stored_runs.stored(tmp_path / str(seed), {"run": episodes}, seed=seed)

    assert jaxplan.compare(played(0), played(1))["results"].tasks.tolist() == [3, 4]


def test_seeds_are_pooled_although_a_recipes_own_key_changed_on_resume(tmp_path):
    def played(seed, compare):
        config = REGISTRY.recipe_config("synworld", {"seed": seed, "synworld.compare": compare})
        with (workdir := Workdir(tmp_path / compare)).opened(config, command={}, data={}):
            stored_runs.store(workdir, "base", [stored_runs.episode(0, won=True)])
        return workdir.path

    assert jaxplan.compare(played(0, "none"), played(1, "draft"))["results"].seeds.tolist() == [2]


def test_a_study_needs_a_seed(tmp_path):
    with pytest.raises(jaxplan.InputError, match="at least one seed"):
        jaxplan.study(TOY, tmp_path, recipe=TOY, seeds=[])
