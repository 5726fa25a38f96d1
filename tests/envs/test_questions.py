"""The visual questions, on files written here in the published layouts, and on real NLVR."""

import asyncio
import base64
import csv
import io
import json
import random
import re

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jaxplan
from jaxplan.core import images, simulations
from jaxplan.core.errors import InputError
from jaxplan.envs import environment_maker
from jaxplan.envs.questions.answers import chosen
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.wrapper import WorldModelWrapper

NAMES = ("3dsrbench", "mmsi", "sat", "spatial-mm", "nlvr")
OPTIONS = ("left", "turn right", "up, then down")
TEXTS = (*OPTIONS, "top left", "a chair", "The chair.", "12", "90° (east)", "answer key", "I can't")
SPELLINGS = (
    *("{letter}", "({letter})", "[{letter}]", "**{letter}**", "{letter}.", "{letter})", "{text}"),
    *(
        "{letter}. {text}",
        "({letter}) {text}.",
        "{letter}: {text}",
        "{letter} ({text})",
        '"{text}"',
    ),
    *("**{letter}.** {text}", "Option {letter}", "The answer is {letter}.", "Answer: {text}"),
)


def dot(x=32, y=32, kind="png"):
    """A white dot on black, 64 pixels square."""
    picture = Image.new("RGB", (64, 64))
    picture.paste("white", (x - 3, y - 3, x + 3, y + 3))
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


def write(name, folder, image=None, count=2, split="test", **changes):
    """Rows whose answer is the second option. The last one has the `image` and the `changes`."""
    shown, rows = [dot()] * (count - 1) + [image or dot(40, 24)], []
    for number, data in enumerate(shown):
        if name == "3dsrbench":
            row = dict(zip("ABCD", (*OPTIONS, ""), strict=True), index=number, answer="B")
            row |= {"question": 'Where\tis "it"?', "category": "height_higher"}
            row["image"] = base64.b64encode(data).decode()
        elif name == "mmsi":
            row = {"id": number, "images": [dot(8, 8), data], "question_type": "Motion (Cam.)"}
            row["question"] = "Where?\nOptions: A: left, B: turn right, C: up, then down"
            row |= {"answer": "B", "thought": "A secret."}
        elif name == "sat":
            row = {"image_bytes": [data], "question": "Where?", "question_type": "ego_movement"}
            row |= {"answers": list(OPTIONS), "correct_answer": "turn right"}
        elif name == "spatial-mm":
            row = {"image_name": f"{number}.jpg", "answer": "B. turn right"}
            row["question"] = "Where?\nA. left\nB. turn right\nC. up, then down"
            put(folder / "Spatial_MM_Obj" / f"{number}.jpg", data)
        else:
            row = {
                "sentence": "Up.",
                "label": "false",
                "identifier": f"7-{number}",
                "directory": "3",
            }
            put(folder / split / "images" / "3" / f"{split}-7-{number}-0.png", data)
        rows.append(row)
    rows[-1] |= changes
    if name == "3dsrbench":
        writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
        put(folder / "3dsrbench_v1_vlmevalkit_circular.tsv", text.getvalue())
    elif name == "spatial-mm":
        put(folder / "spatial_mm_one_obj.json", json.dumps(rows[:-1], indent=4))
        put(folder / "spatial_mm_two_obj.json", json.dumps(rows[-1:], indent=4))
    elif name == "nlvr":
        put(folder / split / f"{split}.json", "\n".join(map(json.dumps, rows)))
    else:
        folder.mkdir(exist_ok=True)
        file = "MMSI_Bench.parquet" if name == "mmsi" else f"SAT_{split}.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / file)
    return environment_maker(name, str(folder))()


@given(
    st.lists(st.sampled_from(TEXTS), min_size=2, unique=True),
    st.sampled_from(SPELLINGS),
    st.sampled_from([str, str.lower, str.upper]),
    st.integers(0, 25),
)
def test_every_spelling_names_its_option_and_no_other(options, spelling, case, number):
    place = number % len(options)
    said = case(spelling.format(letter=chr(65 + place), text=options[place]))
    assert chosen(said, options) == place
    if "{letter}" in spelling and "{text}" in spelling:
        assert (
            chosen(spelling.format(letter=chr(65 + place), text=options[place - 1]), options)
            is None
        )


def test_an_answer_is_never_guessed():
    for said in ("", "D", "A or B", "A, B", "a lamp", "not left", "left or right", "AB", "answer"):
        assert chosen(said, ("left", "right", "a chair")) is None, said
    assert chosen("a chair", ("left", "right", "a chair")) == 2
    assert [chosen(said, ("B", "A", "X")) for said in ("A", "B", "X", "A. B")] == [0, 1, 2, 0]
    assert [chosen(said, ("top", "top")) for said in ("top", "B. top")] == [None, 1]


@pytest.mark.parametrize("name", NAMES)
def test_a_layout_is_read_and_keeps_the_contract(name, tmp_path):
    photograph = dot(40, 24, "jpeg")
    env = write(name, tmp_path, photograph)
    assert (env.splits, env.tasks("test")) == (("test",), ["test/0", "test/1"])
    opening = env.reset("test/1")
    before = [dot(8, 8)] if name == "mmsi" else []
    assert [data for data, _ in images.files(opening)] == [*before, photograph]
    question, *lines = images.without(opening, "").strip().split("\n")
    assert question == {"3dsrbench": 'Where\tis "it"?', "nlvr": "True or false? Up."}.get(
        name, "Where?"
    )
    options = ("true", "false") if name == "nlvr" else OPTIONS
    assert sorted(line[3:] for line in lines) == sorted(options)
    for line in lines:
        assert env.clone().step(line[0]).success == (line[3:] == options[1])
    jaxplan.check_environment(name, data_dir=tmp_path, tasks=1)


def test_the_real_episode_takes_only_an_answer_and_only_one(tmp_path):
    env = write("mmsi", tmp_path)
    env.reset("test/0")
    for action in ("move forward", "D"):
        outcome = env.step(action)
        assert (outcome.valid, outcome.done) == (False, False)
        assert outcome.observation.endswith("letter: A, B, C.")
    assert env.parse_action("Action: (c) Up, then down") == "C"
    assert env.clone().step(env.parse_action("Action: Turn right.")).reward == 1
    lost = env.step("A")
    assert (lost.done, lost.reward, env.step("B")) == (True, 0, lost)


def test_a_turn_with_no_action_line_counts_if_it_starts_or_ends_with_one_answer(tmp_path):
    env = write("mmsi", tmp_path)
    env.reset("test/0")
    for turn in (" B", "B\n\nIt has moved.", "Thought: It has moved.\nAnswer: B"):
        assert env.parse_action(turn) == "B"
    for turn in ("", "A. left\nB. turn right", "Is it\nB\nor not?", "[Simulation] turn right"):
        assert env.parse_action(turn) is None


def test_a_world_model_moves_the_camera_and_tells_nothing_of_the_answer(tmp_path):
    env = WorldModelWrapper(make_env=lambda: write("mmsi", tmp_path), world=Clone())()
    env.reset("test/0")
    every_move = env.imagined(0).admissible_actions()
    plans = (["A"], ["B"], ["turn right"], env.example_plan, every_move)
    wrong, right, *moved = (
        asyncio.run(env.simulate(simulations.query(plan), [])).calls[0] for plan in plans
    )
    assert (wrong.result, wrong.forecast) == (right.result, "malformed")
    assert [(call.forecast, call.taken) for call in moved] == [("open", n) for n in (1, 2, 8)]
    assert all(len(images.urls(call.result)) == 1 for call in moved)
    assert env.step("B").success


@pytest.mark.parametrize(
    ("moves", "x", "y"),
    [
        (["turn left"], 56, 24),
        (["move right", "look up"], 24, 40),
        (["move forward"], 44, 20),
        (["move forward", "turn right", "look down"], 28, 4),
        (["move back"], 37.3, 26.7),
        (["move left", "turn right"], 40, 24),
    ],
)
def test_the_camera_pans_and_zooms_over_the_last_image(moves, x, y, tmp_path):
    env = write("mmsi", tmp_path)
    env.reset("test/1")
    env.imagined(0).step("look down")
    copy = env.imagined(0)
    (view,) = images.pictures([copy.step(move) for move in moves][-1].observation)
    middle = np.argwhere(np.asarray(view.convert("L")) > 200).mean(axis=0) + 0.5
    assert middle == pytest.approx((y, x), abs=0.7)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("3dsrbench", {"answer": "D"}, "circular.tsv, line 3: the answer 'D' is none of A, B, C"),
        ("3dsrbench", {"B": ""}, "line 3: the options are ['left', '', "),
        ("3dsrbench", {"question": " "}, "line 3: 'question' must hold text"),
        ("mmsi", {"question": "Where?"}, "Bench.parquet, row 2: 'question' must end like"),
        ("mmsi", {"images": []}, "row 2: 'images' must hold a list"),
        ("mmsi", {"images": [None]}, "row 2: an image must be given as its bytes"),
        ("mmsi", {"answer": "AB"}, "row 2: the answer 'AB'"),
        ("sat", {"correct_answer": "no"}, "SAT_test.parquet, row 2: the answer 'no' is none of"),
        ("spatial-mm", {"question": "Why?"}, "two_obj.json, line 2, row 1: the options are []"),
        ("spatial-mm", {"image_name": "gone.jpg"}, "row 1: can't open the image"),
        ("nlvr", {"label": "maybe"}, "test.json, line 2: the label 'maybe'"),
        ("nlvr", {"identifier": 7}, "line 2: 'identifier' must hold text"),
    ],
)
def test_a_bad_row_is_named_before_a_run(name, changes, message, tmp_path):
    with pytest.raises(InputError, match=f"{re.escape(message)}.* remove the row"):
        write(name, tmp_path, **changes).fingerprint("test")


@pytest.mark.parametrize("name", NAMES)
def test_the_fingerprint_reads_every_image_and_ignores_the_folder(name, tmp_path):
    first, same = (write(name, tmp_path / folder).fingerprint("test") for folder in "ab")
    assert first == same != write(name, tmp_path / "a", dot(9, 9)).fingerprint("test")
    with pytest.raises(InputError, match=r"(row|line) \d: image \d .* can't be read .* Replace it"):
        write(name, tmp_path / "c", dot()[:-30]).fingerprint("test")


def test_missing_data_says_where_to_get_it_and_a_test_is_never_train(tmp_path, monkeypatch):
    monkeypatch.setenv("THREEDSRBENCH_DATA", str(tmp_path))
    env = environment_maker("3dsrbench")()
    with pytest.raises(InputError, match=f"no file {tmp_path}/3dsr.*ccvl/3DSRBench"):
        env.tasks("test")
    with pytest.raises(InputError, match="Unknown split 'train'"):
        env.tasks("train")
    assert write("sat", tmp_path, split="train").splits[-1] == "test"
    env = write("sat", tmp_path, split="val")
    assert env.splits == ("train", "val")
    for task in ("val/2", "val/-1", "val", "7"):
        with pytest.raises(InputError, match="named like val/0"):
            env.reset(task)


def test_sats_right_option_is_anywhere(tmp_path):
    env, letters = write("sat", tmp_path, count=12), set()
    for task in env.tasks("test"):
        env.reset(task)
        letters.add(env.expert().advise().action)
    assert letters == set("ABC")


def test_spatial_mm_goes_by_the_letter_where_its_text_disagrees(tmp_path, caplog):
    env = write("spatial-mm", tmp_path, answer="C. left")
    env.reset("test/1")
    assert env.step("C").success
    assert caplog.text.count("The letter counts") == 1


def test_a_table_is_read_once_and_its_images_are_not_held(tmp_path, monkeypatch):
    noise = Image.frombytes("L", (400, 400), random.Random(0).randbytes(160_000))
    noise.save(file := io.BytesIO(), "png")
    env = write("3dsrbench", tmp_path, file.getvalue())  # Beyond the csv module's default limit.
    assert len(repr((env._entries("test"), vars(env)))) < 5000
    monkeypatch.delattr(csv, "reader")
    opening = environment_maker("3dsrbench", str(tmp_path))().reset("test/1")
    assert images.files(opening)[0][0] == file.getvalue()


def test_real_nlvr_has_the_picture_that_each_row_describes(real_data):
    folder = real_data / "spatial_vqa"
    jaxplan.check_environment("nlvr", data_dir=folder)
    env = environment_maker("nlvr", str(folder))()
    rows = list(map(json.loads, (folder / "dev/dev.json").read_text().splitlines()))
    assert (env.splits, len(rows)) == (("dev",), 60)
    for task, row in zip(env.tasks("dev"), rows, strict=True):
        (picture,) = images.pictures(env.reset(task))
        colours = {colour for _, colour in picture.getcolors(1 << 16)}
        described = {shape["color"] for box in row["structured_rep"] for shape in box}
        for name, colour in {"Yellow": (255, 255, 0), "#0099ff": (0, 153, 255)}.items():
            assert (name in described) == (colour in colours)
        assert env.step("true").success == (row["label"] == "true")
