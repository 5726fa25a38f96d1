import collections
import re

import gymnasium
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import images, simulations
from jaxplan.envs.grids.boxoban import Boxoban
from jaxplan.envs.grids.moves import MOVES, cells
from tests.envs.test_download import zipped
from tests.helpers import local_server

LEVEL = "; 0\n######\n#@$ .#\n# $ .#\n######\n\n"


def boxoban(folder, text):
    (folder / "unfiltered/test").mkdir(parents=True)
    (folder / "unfiltered/test/000.txt").write_text(text)
    return Boxoban(str(folder))


def fewest_moves(env):
    """By trying every move on clones, with no help from the solver."""
    queue, seen = collections.deque([(env, 0)]), set()
    while queue:
        game, count = queue.popleft()
        for move in MOVES:
            outcome = (twin := game.clone()).step(move)
            if outcome.success:
                return count + 1
            if not outcome.done and outcome.observation not in seen:
                seen.add(outcome.observation)
                queue.append((twin, count + 1))


@pytest.mark.parametrize("name", ["frozenlake-slippery", "frozenlake-image+sokoban-image"])
def test_the_contract_holds(name):
    jaxplan.check_environment(name, tasks=2)


@settings(max_examples=20)
@given(st.sampled_from(["frozenlake", "sokoban"]), st.integers(0, 10**5))
def test_the_experts_plan_wins_in_the_fewest_moves(name, number):
    (env := jaxplan.make_env(name)).reset(f"train/{number}")
    plan = simulations.plan_in(env.expert().advise().thought)
    assert len(plan) == fewest_moves(env)
    moves = [env.parse_action(f"Action: {move}") for move in plan]
    assert [env.step(move).success for move in moves] == [False] * (len(plan) - 1) + [True]


@settings(max_examples=20)
@given(st.integers(0, 299), st.lists(st.sampled_from(list(MOVES)), min_size=1, max_size=8))
def test_the_lake_shows_where_gymnasium_has_the_player(number, moves):
    (env := jaxplan.make_env("frozenlake")).reset(task := f"test/{number}")
    theirs = gymnasium.make("FrozenLake-v1", desc=list(env.level(task)), is_slippery=False)
    theirs.reset()
    for move in moves:
        place, reward, ended, *_ = theirs.step({"left": 0, "down": 1, "right": 2, "up": 3}[move])
        outcome = env.step(move)
        assert (outcome.reward, outcome.done) == (reward, ended)
        if ended:
            break
        assert outcome.observation.split()[2:].index("@") == place


@pytest.mark.parametrize(("name", "fixed"), [("frozenlake", ("G", "H")), ("sokoban", (".+*", "#"))])
def test_no_map_is_in_two_splits(name, fixed):
    env = jaxplan.make_env(name)

    def maps(split, count):
        levels = map(env.level, env.tasks(split)[:count])
        return {str([cells(level, signs) for signs in fixed]) for level in levels}

    assert not maps("test", 60) & maps("train", 400)


def test_sokoban_by_hand(tmp_path):
    (env := boxoban(tmp_path, LEVEL)).reset("test/000/0")
    assert env.step("up").observation.splitlines()[2] == " # @ $ _ . #"
    assert env.step("right").observation.splitlines()[2] == " # _ @ $ . #"
    assert env.clone().step("down").observation.splitlines()[2] == " # _ @ $ . #"
    assert not env.step("jump").valid
    moves = ["right", "left", "left", "down", "right", "right"]
    assert [env.step(move).success for move in moves] == [False] * 5 + [True]


def test_a_box_in_a_corner_loses(tmp_path):
    (env := boxoban(tmp_path, "; 0\n#######\n# $@ .#\n#######\n")).reset("test/000/0")
    assert (env.step("left").done, env.step("right").success) == (True, False)


def test_a_picture_has_each_thing_in_its_cell():
    rows = jaxplan.make_env("frozenlake").level("test/0")
    (picture,) = images.pictures(jaxplan.make_env("frozenlake-image").reset("test/0"))
    for signs, brightest in (("S", 2), ("G", 1)):
        ((y, x),) = cells(rows, signs)
        colour = picture.getpixel((32 * x + 16, 32 * y + 16))
        assert colour.index(max(colour)) == brightest
    assert all(max(picture.getpixel((32 * x + 16, 32 * y + 16))) < 30 for y, x in cells(rows, "H"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("#@$", "#@x", "line 3: 'x'"),
        ("#@$", "# $", "line 2: the level has 0 players"),
        ("# $ .", "#   .", "1 boxes and 2 targets"),
        ("# $ .#", "# $ . ", "wall has a gap"),
        ("; 0\n", "", "line 1: a level must start"),
        ("\n\n", "\n\n" + LEVEL, "line 7: level 0 is there twice"),
    ],
)
def test_a_malformed_level_is_named_before_a_run(tmp_path, old, new, cause):
    with pytest.raises(jaxplan.InputError, match=f"000.txt.*{re.escape(cause)}"):
        boxoban(tmp_path, LEVEL.replace(old, new)).fingerprint("test")


def test_boxoban_is_fetched_once(tmp_path):
    def archive(path, _):
        return 200, zipped({f"boxoban-levels-{path[1:-4]}/unfiltered/test/000.txt": LEVEL})

    with local_server(archive) as url:
        command = ["data", "get", "boxoban", "--mirror", url, "--data-dir", str(tmp_path)]
        assert (main(command), main(command)) == (0, 2)
    assert Boxoban(str(tmp_path)).tasks("test") == ["test/000/0"]


def test_the_expert_wins_real_boxoban_levels(real_data):
    env = Boxoban(str(real_data / "boxoban"))
    assert len(env.tasks("test")) == 1000
    for task in env.tasks("test")[:5]:
        env.reset(task)
        assert [env.step(move) for move in env.solution()][-1].success


def test_a_mixture_takes_its_parts_in_turn():
    env = jaxplan.make_env("frozenlake+sokoban")
    assert env.tasks("test")[:3] == ["frozenlake/test/0", "sokoban/test/0", "frozenlake/test/1"]
    assert env.reset("sokoban/test/0") == (alone := jaxplan.make_env("sokoban")).reset("test/0")
    assert env.instruction() == alone.instruction()
    with pytest.raises(jaxplan.InputError, match="different environments"):
        jaxplan.make_env("sokoban+sokoban")


@pytest.mark.parametrize("name", ["frozenlake", "sokoban"])
def test_no_two_test_levels_are_the_same(name):
    env = jaxplan.make_env(name)
    assert len(set(map(env.level, env.tasks("test")))) == 300
