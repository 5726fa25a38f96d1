import gzip
import hashlib
import io
import json
import re

import pyarrow.parquet
import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.envs.hotpotqa import download
from jaxplan.envs.hotpotqa.env import HotpotQa
from jaxplan.envs.hotpotqa.questions import read_questions
from jaxplan.envs.hotpotqa.scores import answer_scores, answer_words
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec
from jaxplan.rollout.metrics import summarise
from tests.helpers import local_server

QUESTION = {
    "_id": "q",
    "question": "Where was the founder of Acme born?",
    "answer": "Oslo",
    "level": "hard",
    "supporting_facts": [["Acme (firm)", 0], ["Ann Lee", 6]],
    "context": [
        ["Acme (firm)", ["Acme was founded by Ann Lee."]],
        [
            "Ann Lee",
            ["Lee sings.", *[" So it goes."] * 5, " She was born in Oslo.", " Lee paints."],
        ],
    ],
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "hard.json").write_text(json.dumps([QUESTION]))
    return tmp_path


@pytest.mark.parametrize(
    ("given", "right", "exact", "f1"),
    [
        ("The  Beatles!", "beatles", 1, 1),
        ("red red fox", "a red hen", 0, 2 * (1 / 3) * (1 / 2) / (1 / 3 + 1 / 2)),
        ("yes", "yes it is", 0, 0),
        ("no way", "no", 0, 0),
        ("U.S.", "us", 1, 1),
        ("", "the", 1, 0),
    ],
)
def test_scores_worked_by_hand(given, right, exact, f1):
    assert answer_scores(given, right) == {"exact_match": exact, "f1": pytest.approx(f1)}


def test_the_tools(folder):
    env = HotpotQa(str(folder))
    assert env.reset("q") == "Question: Where was the founder of Acme born?"
    for action, answer in [
        ("Lookup[Lee]", "No article is open. Search first."),
        ("Retrieve[Acme]", "No article was found.\nOther articles: Acme (firm)"),
        ("Search[who founded it]", "Acme (firm): Acme was founded by Ann Lee."),
        (
            "search[ann lee]",
            "Ann Lee: Lee sings."
            + " So it goes." * 4
            + " (3 more sentences)\nOther articles: Acme (firm)",
        ),
        ("Lookup[lee]", "(Result 1 / 2) Lee sings."),
        ("Lookup[Lee]", "(Result 2 / 2) Lee paints."),
        ("Lookup[Lee]", "No more results."),
    ]:
        assert env.step(action).observation == answer
    assert not env.step("Dance[now]").valid
    outcome = env.step("Finish[in Oslo]")
    assert (outcome.reward, outcome.done, outcome.success) == (pytest.approx(2 / 3), True, False)


def test_the_expert_follows_the_bridge(folder):
    actions = [
        step.advice.action for step in Demonstration(HotpotQa(str(folder)), DemonstrationSpec("q"))
    ]
    assert actions == ["Search[Acme]", "Search[Ann Lee]", "Lookup[born]", "Finish[Oslo]"]


def test_a_corpus_replaces_the_questions_paragraphs(folder):
    with pytest.raises(jaxplan.InputError, match=r"one file named corpus"):
        jaxplan.make_env("hotpotqa-corpus", data_dir=folder)
    row = {"title": "Acme", "text": "It makes e.g. anvils. Ann Lee left."}
    (folder / "corpus.jsonl.gz").write_bytes(gzip.compress(json.dumps(row).encode()))
    env = jaxplan.make_env("hotpotqa-corpus", data_dir=folder)
    env.reset("q")
    assert env.step("Search[Ann Lee]").observation == f"Acme: {row['text']}"
    assert env.step("Lookup[anvil]").observation == "(Result 1 / 1) It makes e.g. anvils."


def test_on_real_questions_the_expert_searches_only_for_words_that_it_has_seen(real_data):
    env, wins = HotpotQa(str(real_data / "hotpotqa")), 0
    assert [len(env.tasks(split)) for split in env.splits] == [500, 100, 100, 100, 300]
    for task in env.tasks("train")[:150]:
        for step in (demonstration := Demonstration(env, DemonstrationSpec(task))):
            shown = " ".join(m.content for m in step.history[2::2])
            if not step.advice.action.startswith("Finish"):
                words = answer_words(step.advice.action[7:-1])
                assert all(word in "".join(answer_words(shown)) for word in words)
        wins += demonstration.success
    assert wins > 140


def test_results_are_given_by_difficulty(real_data):
    async def agreeable(history):
        return jaxplan.Turn("Action: Finish[Yes.]")

    folder = real_data / "hotpotqa"
    summary = summarise(jaxplan.play(agreeable, "hotpotqa", "test", data_dir=folder))
    expected = {
        level: sum(q["answer"] == "yes" for q in json.loads((folder / f"{level}.json").read_text()))
        / 100
        for level in ("easy", "medium", "hard")
    }
    assert summary["reward_by_type"] == summary["success_by_type"] == pytest.approx(expected)
    assert summary["metrics"]["f1"] == pytest.approx(sum(expected.values()) / 3)


def test_an_episode_with_no_action_scores_0(real_data):
    async def sometimes(history):
        return jaxplan.Turn("Action: Finish[yes]" if "both" in history[2].content else "Hm.")

    episodes = jaxplan.play(sometimes, "hotpotqa", "hard", data_dir=real_data / "hotpotqa")
    summary = summarise(episodes)
    assert summary["metrics"]["exact_match"] == summary["success"] > 0


def test_the_test_sets_are_rebuilt_from_their_ids_and_leave_the_training_file(real_data, tmp_path):
    levels = {
        n: json.loads((real_data / f"hotpotqa/{n}.json").read_text())
        for n in ("easy", "medium", "hard")
    }
    pickles = real_data / "knowagent/Path_Generation/hotpotqa_run/data/test"
    served = {f"/{name}.joblib": (pickles / f"{name}.joblib").read_bytes() for name in levels} | {
        "/hotpot_train.json": [QUESTION],
        "/hotpot_train_v1.1.json": [*levels["medium"], QUESTION, *levels["easy"][::-1]],
        "/hotpot_dev_distractor_v1.json": levels["hard"],
    }
    with local_server(lambda path, _: (200, served[path])) as url:
        assert main(["data", "get", "hotpotqa", "--mirror", url, "--data-dir", str(tmp_path)]) == 0
    assert {n: json.loads((tmp_path / f"{n}.json").read_text()) for n in levels} == levels
    assert HotpotQa(str(tmp_path)).tasks("train_full") == ["q"]


def as_on_the_hub(*questions):
    rows = [
        {key: question[key] for key in ("question", "answer", "level")}
        | {
            "id": question["_id"],
            "supporting_facts": {
                "title": [title for title, _ in question["supporting_facts"]],
                "sent_id": [number for _, number in question["supporting_facts"]],
            },
            "context": {
                "title": [title for title, _ in question["context"]],
                "sentences": [sentences for _, sentences in question["context"]],
            },
        }
        for question in questions
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), written := io.BytesIO())
    return written.getvalue()


def test_the_hubs_layout_reads_as_the_official_one(folder):
    (folder / "hub.parquet").write_bytes(as_on_the_hub(QUESTION))
    assert read_questions(folder / "hub.parquet") == read_questions(folder / "hard.json")


def test_the_hubs_files_are_checked_and_become_the_official_ones(tmp_path, monkeypatch, capsys):
    easy, medium, hard, rest = (QUESTION | {"_id": f"5a{n:022}"} for n in range(4))
    # With KnowAgent's files in place, only the Hub is asked.
    (tmp_path / "hotpot_train.json").write_text(json.dumps([QUESTION]))
    for name, question in {"easy": easy, "medium": medium, "hard": hard}.items():
        (tmp_path / f"{name}.joblib").write_text(question["_id"])
    contents = [as_on_the_hub(easy, rest), as_on_the_hub(medium), as_on_the_hub(hard)]
    served = dict(zip(download.SHA256, contents, strict=True))

    def respond(path, _):
        pinned = re.fullmatch(r"/datasets/hotpotqa/hotpot_qa/resolve/[0-9a-f]{40}/(.+)", path)
        return 200, served[pinned[1]]

    command = ["data", "get", "hotpotqa", "--data-dir", str(tmp_path)]
    with local_server(respond) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        assert main(command) == 1
        assert "SHA-256" in capsys.readouterr().err
        assert HotpotQa(str(tmp_path)).splits == ("train",)
        for name, content in served.items():
            monkeypatch.setitem(download.SHA256, name, hashlib.sha256(content).hexdigest())
        assert [main(command), main(command)] == [0, 2]
    assert json.loads((tmp_path / "hotpot_train_v1.1.json").read_text()) == [easy, rest, medium]
    assert json.loads((tmp_path / "hard.json").read_text()) == [hard]
    assert HotpotQa(str(tmp_path)).tasks("train_full") == [rest["_id"]]


def test_a_simulation_does_not_tell_whether_an_answer_is_right(folder):
    env = HotpotQa(str(folder))
    env.reset("q")
    right, wrong = (env.imagined(0).step(f"Finish[{answer}]") for answer in ("Oslo", "Rome"))
    assert (right, right.done) == (wrong, False)
    assert env.step("Finish[Oslo]").success


def test_the_last_split_is_never_one_to_train_on(folder):
    (folder / "hotpot_train_v1.1.json").write_text(json.dumps([QUESTION | {"_id": "r"}]))
    assert HotpotQa(str(folder)).splits == ("train_full", "hard")
