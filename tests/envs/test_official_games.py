"""On the official games, against the official engine."""

import statistics

import pytest

from jaxplan.envs.alfworld.env import AlfWorld
from tests.envs.test_expert import follow


def test_the_official_splits(real_data):
    env = AlfWorld(str(real_data / "alfworld"))
    assert [len(env.tasks(split)) for split in env.splits] == [3554, 140, 134]
    types = [env.task_type(task) for task in env.tasks("valid_unseen")]
    names = ("put", "clean", "heat", "cool", "examine", "put_two")
    assert [types.count(name) for name in names] == [24, 31, 23, 21, 18, 17]


def test_the_expert_wins_nearly_every_training_game_in_few_steps(real_data):
    env, lengths = AlfWorld(str(real_data / "alfworld")), []
    for task in env.tasks("train"):
        env.reset(task)
        steps = follow(env, limit=40)
        assert all(outcome.valid for _, outcome in steps)
        lengths += [len(steps)] if steps[-1][1].success else []
    assert len(lengths) > 0.99 * 3554
    assert statistics.mean(lengths) < 9


def test_practice_rooms_are_new_and_as_winnable_as_the_real_ones(real_data):
    env = AlfWorld(str(real_data / "alfworld"))
    real = {env.reset(task).partition("Your task")[0] for task in env.tasks("train")}
    rooms, wins = set(), 0
    for task in env.practice_tasks(300):
        rooms.add(env.reset(task).partition("Your task")[0])
        steps = follow(env, limit=40)
        assert all(outcome.valid for _, outcome in steps)
        assert len(steps) >= 3
        wins += steps[-1][1].success
    assert len(rooms - real) > 290
    assert wins > 290


@pytest.mark.slow
def test_random_walks_equal_the_official_engine_byte_for_byte(real_data):
    from benchmarks import alfworld_parity

    put, move = (str(real_data / name) for name in ("alfworld", "alfworld_move_grammar"))
    tally = alfworld_parity.Tally()
    for folder, task in alfworld_parity.sample_games(put, move, 10):
        alfworld_parity.walk(folder, task, tally, habits_from=put, random_steps=40)
    assert tally.wins == 10
    verbs = "go open close take put move use clean heat cool slice examine look inventory help"
    assert set(tally.commands) == {*verbs.split(), "invalid"}


def test_an_unsolvable_game_is_no_task(real_data):
    env, root = AlfWorld(str(real_data / "alfworld")), real_data / "alfworld" / "json_2.1.1"
    folders = {str(path.parent.relative_to(root)) for path in root.glob("valid_seen/*/*/game*")}
    with pytest.raises(Exception, match="not marked solvable"):
        env.reset(min(folders - set(env.tasks("valid_seen"))))
