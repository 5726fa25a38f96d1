"""Data that users already have trains, and stands in for the expert."""

import json
import math
import os
import threading

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.records import Conversation
from jaxplan.data.readers import read_examples
from jaxplan.envs.recorded import Recorded, recording
from jaxplan.envs.webshop.env import GeneratedShop
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from tests.helpers import chat, flags, logged, write_rows

TINY = {"width": 32, "layers": 1, "heads": 2, "head_dim": 16, "mlp_width": 32}


def test_a_recording_has_the_thoughts_and_actions_without_knowselfs_asides():
    slow = (
        "Thought: Hm.\nAction: click[a]\n[Reflection]<reflection>No.</reflection>\nAction: click[B]"
    )
    ruled = "[Knowledge]<knowledge>Rule.</knowledge>\nThought: So.\nAction: click[c]"
    talk = chat("rules", "OK", "first", slow, "Observation: second", ruled)
    read = recording(Conversation(talk), GeneratedShop(), None)
    assert (read.instruction, read.observations) == ("rules", ("first", "second"))
    assert [(a.thought, a.action) for a in read.advice] == [("", "click[b]"), ("So.", "click[c]")]
    with pytest.raises(jaxplan.InputError, match='here: step 1 has no line that starts "Action:"'):
        recording(Conversation(chat("first", "I muse."), "here"), GeneratedShop(), "rules")


def test_a_recorded_turn_that_is_not_to_be_learned_is_played_and_not_scored():
    seen, wrong, *rest = chat("first", "Action: click[a]", "second", "Action: click[b]")
    read = recording(Conversation((seen, wrong.unlearned(), *rest)), GeneratedShop(), "rules")
    env = Recorded(GeneratedShop(), {"train": {"row": read}})
    (talk,) = demonstrate(lambda: env, [DemonstrationSpec("row")]).values()
    assert [bool(turn.unscored) for turn in talk.messages[3::2]] == [True, False]


@pytest.mark.slow
def test_a_recipe_learns_from_sharegpt_trajectories_and_published_rules_through_tfds(tmp_path):
    tasks = GeneratedShop().tasks("train")[:14]
    talks = [
        t.messages for t in demonstrate(GeneratedShop, [*map(DemonstrationSpec, tasks)]).values()
    ]
    names = {"user": "human", "assistant": "gpt"}
    rows = [
        {"conversations": [{"from": names[m.role], "value": m.content} for m in talk], "reward": n}
        for n, talk in enumerate(talks)  # The first is lost.
    ]
    for row in rows:
        row["conversations"][0]["value"] = "Another instruction."
    (tmp_path / "rules.json").write_text(json.dumps({"all_rules": {"r": {"rule": "Read on."}}}))
    config = {f"tiny.{key}": value for key, value in TINY.items()} | {
        "env": "webshop-generated",
        "expert.data": write_rows(tmp_path / "eto.json", [rows]),
        "knowself.rules": tmp_path / "rules.json",
        "data.tfds": True,
        **{"knowself.selector": "bm25", "knowself.second_tries": 0, "mesh.data": 1},
        **{"train.steps": 2, "train.batch_size": 1, "stage2.batch_size": 1},
        **{"eval.episodes": 2, "eval.max_steps": 3, "eval.max_tokens": 2, "eval.concurrency": 2},
    }
    runs = jaxplan.run("webshop_tiny", run := tmp_path / "run", config=config)
    taught = [
        c.messages for n in ("warm", "expert") for c in read_examples(run / f"data/{n}.jsonl")
    ]
    (held_out,) = read_examples(run / "data/lens_probes.jsonl")
    assert {*taught, held_out.messages} == set(talks[1:])
    assert len(taught) == len(talks) - 2
    assert "<knowledge>Read on.</knowledge>" in (run / "data/turns.jsonl").read_text()
    assert read_examples(run / "tfds/pairs/jaxplan_pairs") == read_examples(
        run / "data/pairs.jsonl"
    )
    by_name = {run["name"]: run for run in runs}
    assert by_name["first_result"]["reward"] > 0
    assert by_name["knowself"]["writer"] == "file"


def test_every_real_file_of_trajectories_trains(real_data, tmp_path):
    """All of each is read, and its shortest episode is learned, so that one compile serves."""
    logs = real_data / "webshop_episodes"
    paths = [
        *(real_data / "knowagent/Self-Learning").glob("*/datas/*"),
        *(logs / name for name in ("shop_1000.jsonl", "react_webshop_log.txt", "all_trajs")),
    ]
    assert len(paths) == 11
    shortest = [min(read_examples(path), key=lambda c: len(str(c.messages))) for path in paths]
    data = write_rows(tmp_path / "a", [*(talk.to_json() for talk in shortest), {"messages": []}])
    how = flags(tiny=TINY, mesh={"fsdp": 1}, train={"batch_size": 11, "learning_rate": 0.01})
    command = ["sft", "--model", "tiny", "--data", data, "--workdir", tmp_path / "run", *how]
    assert main([*map(str, command)]) == 2
    assert main([*map(str, command), "--skip-bad-rows"]) == 0
    first, _, last = logged(tmp_path / "run")
    assert last < first < math.inf
    assert files.read_json(tmp_path / "run/config.json")["config"]["data"]["skip_bad_rows"]


def test_sft_learns_only_what_was_won_and_knows_what_a_pipe_gave(tmp_path, capsys):
    def sft(*rows):
        content = "".join(json.dumps(row) + "\n" for row in rows)
        threading.Thread(target=pipe.write_text, args=[content], daemon=True).start()
        how = flags(tiny=TINY, mesh={"fsdp": 1}, train={"steps": 1})
        files_given = ["--data", str(pipe), "--workdir", str(tmp_path / "run")]
        return main(["sft", "--model", "tiny", "--field", "log_v2", *files_given, *how])

    os.mkfifo(pipe := tmp_path / "pipe")
    won, lost = (
        {"log_v2": Conversation(chat("a", said)).to_json()["messages"], "success": said == "b"}
        for said in ("b", "c")
    )
    assert sft(lost) == 2
    assert "nothing to imitate" in capsys.readouterr().err
    assert sft(won, lost) == sft(won, lost) == 0
    assert logged(tmp_path / "run", "tokens") == [6]
    assert sft(won, won) == 2
    assert "data.examples: " in capsys.readouterr().err
