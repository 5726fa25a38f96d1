import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core.errors import InputError
from jaxplan.core.run_state import fresh_run
from jaxplan.envs.alfworld.env import AlfWorld, Households

TASK = "train/a/b"
WALK = [
    ("go to cabinet 2", "You arrive at loc 2. The cabinet 2 is closed."),
    ("go to cabinet 1", "Nothing happens."),
    ("examine cabinet 1", "On the cabinet 1, you see nothing."),
    ("take mug 1 from cabinet 2", "Nothing happens."),
    ("open cabinet 2", "You open the cabinet 2. The cabinet 2 is open. In it, you see a mug 1."),
    ("take mug 1 from cabinet 2", "You pick up the mug 1 from the cabinet 2."),
    ("go to sinkbasin 1", "You arrive at loc 1. On the sinkbasin 1, you see nothing."),
    ("put mug 1 in/on sinkbasin 1", "Nothing happens."),
    ("clean mug 1 with sinkbasin 1", "You clean the mug 1 using the sinkbasin 1."),
    ("examine mug 1", "This is a clean mug 1."),
    ("go to cabinet 1", "You arrive at loc 2. On the cabinet 1, you see nothing."),
    ("put mug 1 in/on cabinet 1", "You put the mug 1 in/on the cabinet 1."),
]


def test_a_game_worked_by_hand(write_game, tmp_path):
    write_game(TASK)
    env = AlfWorld(str(tmp_path))
    assert env.agent_view(env.reset(TASK)) == (
        "You are in the middle of a room. Looking quickly around you, you see a cabinet 2, a "
        "cabinet 1, and a sinkbasin 1.\n\nYour task is to: put a clean mug in cabinet."
    )
    outcomes = [env.step(action) for action, _ in WALK]
    assert [outcome.observation for outcome in outcomes] == [seen for _, seen in WALK]
    assert [outcome.success for outcome in outcomes] == [False] * (len(WALK) - 1) + [True]
    assert env.agent_view(WALK[0][1]) == "The cabinet 2 is closed."


def test_the_file_decides_the_grammar_and_the_other_one_is_warned_of(write_game, tmp_path, caplog):
    write_game(TASK, "move")
    env = AlfWorld(str(tmp_path))
    env.reset(TASK)
    with fresh_run(), caplog.at_level(logging.WARNING):
        outcomes = [env.step(action) for action, _ in WALK]
    assert outcomes[0].observation == "You arrive at cabinet 2. The cabinet 2 is closed."
    assert not outcomes[-1].valid
    assert caplog.text.count("only accept 'move X to Y'") == 1
    assert "move OBJECT to RECEPTACLE" in env.instruction()
    assert env.step("move mug 1 to cabinet 1").success


def test_only_solvable_games_count_and_a_short_split_is_warned_of(write_game, tmp_path, caplog):
    for name, solvable in (("yes", True), ("no", False), ("unmarked", None)):
        write_game(f"valid_unseen/{name}/trial", solvable=solvable)
    assert AlfWorld(str(tmp_path)).tasks("valid_unseen") == ["valid_unseen/yes/trial"]
    assert "the official split 134" in caplog.text


def test_missing_games_are_errors(write_game, tmp_path):
    with pytest.raises(InputError, match="jaxplan data get alfworld"):
        AlfWorld(str(tmp_path))
    write_game(TASK)
    with pytest.raises(InputError, match="valid_seen holds no solvable games"):
        AlfWorld(str(tmp_path)).tasks("valid_seen")
    with pytest.raises(InputError, match="Did you mean 'valid_unseen'"):
        AlfWorld(str(tmp_path)).tasks("unseen")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[]",
        lambda text: text.replace("(:goal", ""),
        lambda text: text.replace("in/on", "onto"),
        lambda text: text.replace("atLocation agent1", "x y"),
    ],
)
def test_a_damaged_game_is_named(write_game, tmp_path, damage):
    path = write_game(TASK)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=r"a/b/game\.tw-pddl is damaged"):
        AlfWorld(str(tmp_path)).tasks("train")


def test_actions_are_read_as_the_papers_read_them():
    assert Households().parse_action("Action: look\nAction:  Go to Desk 1.\nok") == "go to desk 1"
    assert Households().parse_action("Action: .") is None


@given(st.integers(0, 500), st.randoms(use_true_random=False), st.text(max_size=20))
def test_a_clone_is_independent_and_only_admissible_commands_work(index, rng, junk):
    env = Households()
    env.reset(f"train/household-{index}")
    for _ in range(8):
        before, twin = env.admissible_actions(), env.clone()
        assert twin.step(junk).valid == (junk.strip() in before)
        twin, action = env.clone(), rng.choice(before)
        outcome = twin.step(action)
        assert outcome.valid
        assert env.admissible_actions() == before
        assert env.step(action) == outcome


def test_generated_households_cover_the_task_types_and_say_what_they_are():
    env = Households()
    types = {env.task_type(task) for task in env.tasks("valid_unseen")}
    assert types == {"put", "put_two", "clean", "heat", "cool", "examine"}
    assert "not the official" in env.origin("valid_unseen")
    for task in env.tasks("valid_unseen"):
        env.reset(task)
        assert not env.step("look").success
