"""The MuJoCo environments, against plain geometry and MuJoCo's own segmentation renderer."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import itertools
import math
import os
import random
import re
import subprocess
import sys

import mujoco
import numpy as np
import pytest

import jaxplan
from jaxplan.core import images, simulations
from jaxplan.core.protocols import Query
from jaxplan.envs import environment_maker, levels
from jaxplan.envs.physics import chores, puzzles, rendering, rooms
from jaxplan.envs.physics.cubes import Table, spot_of
from jaxplan.envs.physics.sight import Camera, Stage, described
from jaxplan.envs.physics.solids import COLOURS, Solid
from jaxplan.envs.physics.tabletop import CAMERA
from jaxplan.envs.world.clone import Clone

pytestmark = pytest.mark.usefixtures("drawing")


def started(name, task):
    env = environment_maker(name)()
    return env, env.reset(task)


@pytest.fixture(scope="module")
def segmented():
    """Each object's mask, from a camera of MuJoCo's own in a model that is built apart."""
    with pytest.MonkeyPatch.context() as patch:
        module = sys.modules[mujoco.Renderer.__module__]
        patch.setattr(module.gl_context, "GLContext", rendering._context_class())
        blank = '<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual></mujoco>'
        renderer = mujoco.Renderer(mujoco.MjModel.from_xml_string(blank), 256, 256, max_geom=100)
    renderer.enable_segmentation_rendering()

    def masks(solids, position, yaw, pitch, field):
        spec = mujoco.MjSpec()
        spec.stat.extent, spec.compiler.eulerseq = 5, "zxy"
        for each in (solids := [solid for solid in solids if solid.name != "paint"]):
            shape = getattr(mujoco.mjtGeom, f"mjGEOM_{each.shape.upper()}")
            spec.worldbody.add_geom(type=shape, size=each.size, pos=each.position, quat=each.turn)
        spec.worldbody.add_camera(pos=position, euler=(yaw - 90, 90 + pitch, 0), fovy=field)
        data, view = mujoco.MjData(model := spec.compile()), mujoco.MjvCamera()
        mujoco.mj_forward(model, data)
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, view, 7, renderer.scene)
        geoms = renderer.render()[..., 0]
        found = {solids[geom].name: geoms == geom for geom in np.unique(geoms) if geom >= 0}
        return {name: mask for name, mask in found.items() if name.split()[0] in COLOURS}

    yield masks
    renderer.close()


def assert_both_forms_show(masks, text, pictured):
    """A sliver may slip between the rays, but the text never names what is not in the picture."""
    plain = {name: mask for name, mask in masks.items() if mask.sum() > 100}
    listed = set(re.findall(rf"^- ((?:{'|'.join(COLOURS)}) \w+)", text, re.MULTILINE))
    assert set(plain) <= listed <= set(masks)
    pixels = np.asarray(images.pictures(pictured)[0], float)
    for name, mask in plain.items():
        seen = np.median(pixels[mask], axis=0)
        nearest = max(COLOURS, key=lambda c: seen @ COLOURS[c] / np.linalg.norm(COLOURS[c]))
        assert nearest == name.split()[0]
    return len(plain)


@pytest.mark.parametrize("name", ["navigation", "tabletop", "scenes"])
def test_the_contract(name, monkeypatch):
    monkeypatch.setitem(levels.SIZES, "train", 10)
    jaxplan.check_environment(name, tasks=1)


@pytest.mark.parametrize("name", ["navigation", "tabletop", "scenes-text"])
def test_clones_and_simulations_never_change_the_real_episode(name):
    for seed in range(2):
        rng = random.Random(seed)
        (env, seen), (untouched, _) = (started(name, f"train/{seed}") for _ in range(2))
        for _ in range(3):
            plan = tuple(rng.choices(env.imagined(0).admissible_actions(), k=2))
            assert asyncio.run(Clone(noise=0.5).predict(Query(seen, plan, seed, env.imagined)))
            env.clone().reset("train/99")
            action, twin = rng.choice(env.admissible_actions()), env.clone()
            assert twin.step(action) == env.step(action) == untouched.step(action)


@pytest.mark.parametrize(
    ("name", "number"), list(itertools.product(["navigation", "tabletop"], range(3)))
)
def test_after_mistakes_the_expert_wins_by_the_plan_that_it_states(name, number):
    (env, _), rng = started(name, f"valid/{number}"), random.Random(number)
    slips = [env.expert().slip(rng, 1.0)]
    while len(slips) < 4:
        if slips[-1]:
            assert not env.step(env.parse_action(slips[-1].turn)).done
        slips.append(env.expert().slip(rng, 1.0))
    assert any(slips[:-1])
    plan, outcomes = simulations.plan_in(env.expert().advise().thought), []
    for action in plan:
        assert env.expert().advise().action == action
        outcomes.append(env.step(action))
    assert [outcome.success for outcome in outcomes] == [False] * (len(plan) - 1) + [True]


@pytest.mark.parametrize(
    ("name", "module", "constant", "value"),
    [
        ("navigation", rooms, "_OBJECT_RADIUS", 0.21),
        ("tabletop", chores, "ZONE_SIDE", 11),
        ("scenes-text", puzzles, "_RADIUS", 0.21),
    ],
)
def test_the_fingerprint_follows_the_levels(monkeypatch, name, module, constant, value):
    monkeypatch.setitem(levels.SIZES, "test", 2)
    env = environment_maker(name)()
    before = env.fingerprint("test")
    assert env.fingerprint("test") == before != env.fingerprint("valid")
    monkeypatch.setattr(module, constant, value)
    assert env.fingerprint("test") != before


def gap(solid, x, y):
    """From a point to the solid's outline on the floor."""
    across, along = abs(x - solid.position[0]), abs(y - solid.position[1])
    if solid.shape != "box":
        return math.hypot(across, along) - solid.size[0]
    return math.hypot(max(across - solid.size[0], 0), max(along - solid.size[1], 0))


def test_a_move_is_blocked_where_plane_geometry_says_so():
    env, _ = started("navigation", "valid/0")
    furniture, blocked = env.level("valid/0").furniture, 0
    for x, y, (heading, (east, north)) in itertools.product(
        range(-5, 6), range(-5, 6), {0: (1, 0), 3: (0, -1)}.items()
    ):
        way = [((x + east * t / 10) / 2, (y + north * t / 10) / 2) for t in range(11)]
        room = min(min(3 - abs(a), 3 - abs(b), *(gap(s, a, b) for s in furniture)) for a, b in way)
        pose = rooms.Pose((x, y), heading)
        stays = env.room.after(pose, "move forward") == pose
        assert stays == (room < 0.2) or abs(room - 0.2) < 0.002, pose
        blocked += stays
    assert 40 < blocked < 200


def test_being_near_the_target_across_a_partition_is_no_win():
    target = Solid("red ball", "sphere", (0.2,) * 3, (0.6, 0, 0.2))
    partition = Solid("partition", "box", (0.02, 0.8, 0.75), (0.25, 0, 0.75))
    assert (0, 0) in rooms.Room([target], target).goals
    goals = rooms.Room([partition, target], target).goals
    assert [cell in goals for cell in [(0, 0), (3, 0), (4, 0)]] == [False, True, False]


def test_text_and_pictures_show_what_the_camera_sees(segmented):
    shown = 0
    for number in range(2):
        task = f"valid/{number}"
        (env, text), (twin, picture) = (
            started("navigation", task),
            started("navigation-image", task),
        )
        for turns in range(2):
            masks = segmented(env.room.stage.solids, *dataclasses.astuple(env.pose.camera()))
            assert turns or (env.room.target.name in masks) == (env.task_type(task) == "in view")
            shown += assert_both_forms_show(masks, text, picture)
            text, picture = (each.step("turn left").observation for each in (env, twin))
    (env, text), (_, picture) = started("tabletop", "valid/0"), started("tabletop-image", "valid/0")
    masks = segmented(env.stage().solids, *dataclasses.astuple(CAMERA))
    assert assert_both_forms_show(masks, text, picture) == 4
    assert shown >= 2


def test_the_text_says_where_things_are_from_left_to_right():
    near = Solid("red cube", "box", (0.01, 0.3, 0.3), (2, -1, 0))
    far = Solid("blue cube", "box", (0.01, 0.3, 0.3), (3, 1, 0))
    behind = Solid("green cube", "box", (0.1,) * 3, (4, -2, 0))
    text = described(Stage([near, far, behind]), Camera((0, 0, 0), 0, 0, 70), "floor")
    assert text.splitlines() == [
        "- blue cube: 3.0 ahead, 1.3 left to 0.8 left",
        "- red cube: 2.0 ahead, 0.7 right to 1.3 right",
    ]


def table_after(*actions):
    """Red, green, blue and yellow cubes start at x = 10, 20, 30 and 40 on the line y = 30."""
    env, _ = started("tabletop", "valid/0")
    env.table = Table(
        tuple(
            Solid(f"{colour} cube", "box", (0.03,) * 3, (n / 10 - 0.2, 0, 0.03))
            for n, colour in enumerate(list(COLOURS)[:4])
        )
    )
    outcome = [env.step(action) for action in actions][-1]
    return {c.name[0]: (*spot_of(c), round(100 * c.position[2])) for c in env.table.cubes}, outcome


def test_a_cube_stays_on_another_only_with_its_centre_over_it():
    cubes, outcome = table_after("pick(11, 28)", "place(40, 32)")
    assert cubes["r"] == (40, 32, 9)
    assert "red cube at (40, 32), on the yellow cube" in outcome.observation
    (_, y, height) = table_after("pick(10, 30)", "place(40, 35)")[0]["r"]
    assert (y > 35, height < 5) == (True, True)


def test_a_push_shoves_the_cubes_in_its_way_even_off_the_table():
    cubes, outcome = table_after("push(10, 30, 30, 30)")
    np.testing.assert_allclose([cubes[c][0] for c in "rgby"], [30, 36, 42, 48], atol=1)
    assert not outcome.done
    _, outcome = table_after("push(10, 30, 45, 30)")
    assert (outcome.done, outcome.success) == (True, False)
    assert outcome.observation == "The yellow cube falls off the table."


def test_the_cube_to_push_cannot_be_lifted_and_must_reach_its_zone():
    env, opening = started("tabletop", "valid/2")
    assert env.shown_type(opening) == env.task_type("valid/2") == "push"
    *clearing, push = env.solution()
    for action in clearing:
        env.step(action)
    x1, y1, x2, y2 = map(int, re.findall(r"\d+", push))
    assert "too heavy" in env.step(f"pick({x1}, {y1})").observation
    short = 7 / max(abs(x2 - x1), abs(y2 - y1))
    end = f"{x2 + short * (x1 - x2):.1f}, {y2 + short * (y1 - y2):.1f}"
    assert not env.clone().step(f"push({x1}, {y1}, {end})").done
    assert env.step(push).success


@pytest.mark.parametrize(
    ("actions", "fault"),
    [
        (["pick(nan, 3)"], "no action"),
        (["push(10, 30)"], "no action"),
        (["pick(61, 3)"], "off the table"),
        (["place(3, 3)"], "hold nothing"),
        (["push(3, 3, 3, 3)"], "two different"),
        (["pick(10, 30)", "pick(20, 30)"], "Place it first"),
    ],
)
def test_a_primitive_that_cannot_be_tried_says_why(actions, fault):
    _, outcome = table_after(*actions)
    assert not outcome.valid
    assert fault in outcome.observation


def test_equal_actions_are_spelled_alike_and_a_plan_keeps_them_whole():
    (table, _), (room, _) = started("tabletop", "valid/0"), started("navigation", "valid/0")
    assert table.parse_action("Action: `Pick (x=20.0,y = 30)`.") == "pick(20, 30)"
    assert room.parse_action("Action: **Backward**") == "move back"
    plan = tuple(table.admissible_actions())
    assert simulations.queries(simulations.query(plan)) == [plan]


def answer_by_looking(segmented, env):
    """Reads the question, and answers from the masks at poses that are written out here."""

    def look(x, y, yaw):
        return segmented(env.stage.solids, (x, y, 1.6), yaw, -20, 55)

    def column(mask):
        return mask.nonzero()[1].mean()

    text, first = env.asked.text, look(0, -4, 90)
    if "turned" in text:
        (ahead,) = look(0, -4, 180 if "left" in text else 0 if "right" in text else 270)
        assert not set(first) & set(env.asked.options)
        return ahead
    if "walked" in text:
        way = "opposite" if "opposite" in text else re.search(r"scene to your (\w+)", text)[1]
        masks = look(*{"opposite": (0, 4, 270), "left": (-4, 0, 0), "right": (4, 0, 180)}[way])
        return (min if text.endswith("left?") else max)(masks, key=lambda n: column(masks[n]))
    hidden = {name: mask for name, mask in look(0, 4, 270).items() if name not in first}
    if "How many" in text:
        assert len(first) == 3
        return str(len(first) + len(hidden))
    screen = next(solid for solid in env.stage.solids if solid.name in text)
    (behind,) = (
        n for n, mask in hidden.items() if (column(mask) < 128) == (screen.position[0] > 0)
    )
    return behind


def test_the_answers_of_scenes_agree_with_segmentation(segmented):
    for number in range(12):
        env, _ = started("scenes-text", f"valid/{number}")
        assert answer_by_looking(segmented, env) == env.asked.options[env.asked.answer]


def test_no_place_shape_or_colour_gives_the_answer_away():
    places, words = collections.Counter(), collections.Counter()
    for number in range(48):
        env, _ = started("scenes-text", f"train/{number}")
        places[env.task_type(env.task), env.asked.answer] += 1
        words.update(env.asked.options[env.asked.answer].split())
        assert len(set(env.asked.options)) == 4
        assert not any(option in env.asked.text for option in env.asked.options if " " in option)
    assert list(places.values()) == [3] * 16
    assert all(6 <= words[shape] <= 18 for shape in ("ball", "cube", "cylinder"))
    assert all(1 <= words[colour] <= 11 for colour in COLOURS)


@pytest.mark.parametrize(
    ("moves", "pose"),
    [
        (["orbit left"] * 2 + ["move forward"], ((-3, 0, 1.6), 0)),
        (["move left", "move left", "turn right", "move back"], ((-2.707, -4.707, 1.6), 45)),
    ],
)
def test_only_an_imagined_camera_moves_and_only_the_real_one_answers(segmented, moves, pose):
    (env, _), (pictured, _) = started("scenes-text", "valid/0"), started("scenes", "valid/0")
    seen = [[copy.step(m) for m in moves][-1] for copy in (env.imagined(0), pictured.imagined(0))]
    masks = segmented(env.stage.solids, *pose, -20, 55)
    assert assert_both_forms_show(masks, *(outcome.observation for outcome in seen)) >= 2
    assert len({env.imagined(0).step(letter) for letter in "ABCD"}) == 1
    assert not env.step(moves[0]).valid
    assert env.step("A").success


def test_episodes_can_be_drawn_from_any_thread():
    _, opening = started("tabletop-image", "valid/1")
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        others = threads.map(started, ["tabletop-image"] * 2, ["valid/1"] * 2)
    assert [seen for _, seen in others] == [opening] * 2


@pytest.mark.parametrize(
    ("prelude", "back_end", "printed"),
    [
        ("sys.modules['mujoco'] = None", "", r"Can't import mujoco.* install .*'mujoco>=.*"),
        ("", "disable", r"True\nMuJoCo can't draw with MUJOCO_GL=disable.*libegl1.*"),
        ("", "paper", r"MuJoCo can't load MUJOCO_GL=paper.*libegl1.*"),
    ],
)
def test_a_missing_part_is_named_before_a_run_starts(prelude, back_end, printed):
    program = f"""
import sys
from jaxplan.core.errors import InputError
from jaxplan.envs import environment_maker
{prelude}
try:
    print("cube at" in environment_maker("tabletop")().reset("test/0"))
    environment_maker("tabletop-image")().fingerprint("test")
except InputError as error:
    print(error)
"""
    variables = os.environ | {"MUJOCO_GL": back_end}
    said = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert re.fullmatch(printed, said.strip())
