import re

import pytest

from jaxplan.cli.main import main
from jaxplan.core.records import Conversation, Message, Pair, ToolCall
from jaxplan.data.readers import read_examples
from jaxplan.envs.alfworld.env import Households
from tests.helpers import chat, write_rows


def printed(capsys, *arguments):
    assert main(["data", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_check_counts_what_can_be_counted_by_hand(tmp_path, capsys):
    """A chat of the turns "a" and "b" is 6 tokens: a role, a word and an end for each."""
    rows = [Conversation(chat("a", word)).to_json() for word in ("b", "b", "c", "[Knowledge]")]
    report = printed(capsys, "check", write_rows(tmp_path / "a", rows))
    assert report.splitlines() == [
        "Rows: 4 conversations",
        "Steps: 3 fast (75.0%), 1 knowledgeable (25.0%)",
        "Tokens: 24, of which 8 are scored, for a tiny model made from this file",
        "Length: least 6, median 6, 95% within 6, most 6",
        f"Forests save: {1 - (4 + 3 * 2) / 24:.1%} of the tokens, in batches of 8",
        f"Duplicates: 1, the first at {tmp_path}/a, line 2",
        "Overlap with evaluation tasks: not checked. Give --env.",
    ]


def test_check_counts_the_rows_that_training_would_refuse(tmp_path, capsys):
    rows = [Conversation(chat(*turns)).to_json() for turns in ("ab", "abab")]
    report = printed(capsys, "check", write_rows(tmp_path / "a", rows), "--config.model.context=6")
    assert "Too long: 1 rows exceed the context of 6." in report


@pytest.mark.parametrize("command", ["data check", "data show", "lens", "report"])
@pytest.mark.parametrize("url", ["s3://bucket/a.jsonl", "https://localhost/a.jsonl"])
def test_a_url_that_is_no_cloud_storage_bucket_is_refused(capsys, command, url):
    assert main([*command.split(), url]) == 2
    assert f"Can't open {url}" in capsys.readouterr().err


def test_check_finds_evaluation_tasks_and_both_grammars(tmp_path, capsys):
    env = Households()
    seen, unseen = (env.tasks(split)[0] for split in ("valid_seen", "valid_unseen"))

    def row(task, action):
        return Conversation(chat("rules", "OK", env.reset(task), f"Action: {action}")).to_json()

    rows = [
        row(seen, "put a 1 in/on b 1") | {"game_file": f"/data/{seen}/game.tw-pddl"},
        row(unseen, "put a 1 in/on b 1"),
        row(env.tasks("train")[0], "move a 1 to b 1"),
    ]
    report = printed(capsys, "check", write_rows(tmp_path / "a", rows), "--env", "households")
    assert report.splitlines()[-3:] == [
        "ALFWorld grammar: 2 put, 1 move. No release of the games takes both.",
        "Overlap with households valid_seen: 1 rows by name, 0 by their opening",
        "Overlap with households valid_unseen: 0 rows by name, 1 by their opening",
    ]


def test_show_marks_the_scored_tokens_and_keeps_an_observations_markers_as_text(tmp_path, capsys):
    chosen = (Message("assistant", "oops click[red]", ((0, 4),)),)
    pair = Pair(chat("[bold]Mug<|end|>[Knowledge]"), chosen, chat("", "no")[1:])
    path = write_rows(tmp_path / "a", [{"messages": []}, pair.to_json()])
    shown = printed(capsys, "show", path, "--skip-bad-rows")
    assert re.findall("⟦(.*?)⟧", shown) == [" click[red]<|end|>", "no<|end|>"]
    assert shown.count("<|user|>[bold]Mug<|end|>[Knowledge]<|end|>") == 2
    assert main(["data", "show", str(path)]) == 2


def test_a_row_keeps_its_number_when_others_are_left_out(tmp_path, capsys):
    rows = [
        {"messages": []},
        {"prompt": "a", "completion": "bad", "label": False},
        {"prompt": "a", "completion": "lost", "reward": 0},
        {"prompt": "a", "completion": "good"},
    ]
    command = ["show", write_rows(tmp_path / "a", rows), "--skip-bad-rows"]
    assert "⟦good<|end|>⟧" in printed(capsys, *command)
    assert printed(capsys, *command, "--row", 4) == printed(capsys, *command)
    lost = printed(capsys, *command, "--row", 3)
    assert "line 3, conversation" in lost
    assert "0 scored, because sft leaves out" in lost
    assert "⟦" not in lost
    for number, cause in enumerate(["from 1 to 4", "line 1: ", 'line 2: .*"label"']):
        assert main(["data", *map(str, command), "--row", str(number)]) == 2
        assert re.search(cause, capsys.readouterr().err)
    report = printed(capsys, "check", *command[1:]).splitlines()
    assert report[:3] == [
        "Rows: 2 conversations",
        "Marked bad: 1 more, which are never learned",
        "Episodes: 0 won, 1 not won, which sft leaves out",
    ]
    assert report[4].startswith("Tokens: 6, of which 2 are scored")


def test_no_text_of_a_file_controls_the_terminal_or_passes_for_a_mark(tmp_path, capsys):
    row = Conversation(chat("\x1b[2J\x9b ⟦no⟧ [/b]", "ok\rover")).to_json()
    path = write_rows(tmp_path / "a\x1b]0;b\a", [row, row])
    shown = printed(capsys, "show", path)
    assert r"\x1b[2J\x9b \u27e6no\u27e7 [/b]" in shown
    assert re.findall("⟦(.*?)⟧", shown) == [r"ok\rover<|end|>"]
    assert (shown + printed(capsys, "check", path)).replace("\n", "").isprintable()


def test_tools_calls_results_and_reasoning_are_shown_and_counted(tmp_path, capsys):
    calls = (ToolCall("weather", {"city": "Oslo"}), ToolCall("weather", {"city": "Lima"}))
    messages = (
        Message("user", "Where is it warm?"),
        Message("assistant", "", reasoning="Compare them.", tool_calls=calls),
        *(Message("tool", degrees) for degrees in ("3 degrees", "25 degrees")),
        Message("assistant", "In Peru."),
    )
    tools = tuple({"type": "function", "function": {"name": n}} for n in ("weather", "calendar"))
    path = write_rows(tmp_path / "a", [Conversation(messages, tools=tools).to_json()])
    pieces = re.split("[⟦⟧]", printed(capsys, "show", path))
    read, scored = "".join(pieces[::2]), "".join(pieces[1::2])
    for text in ("calendar", "3 degrees", "25 degrees", "Compare them.", "Oslo", "Lima", "Peru"):
        is_scored = text[0].isupper()
        assert (text in scored) == is_scored
        assert is_scored or text in read
    report = printed(capsys, "check", path)
    assert "Tools: 2, offered in 1 rows\nTool calls: 2 (2 weather)\n" in report


def test_field_names_the_messages_for_each_data_command(tmp_path, capsys):
    talk = Conversation(chat("a", "b"))
    path = write_rows(tmp_path / "a", [{"dialogue_v2": talk.to_json()["messages"]}])
    field = ["--field", "dialogue_v2"]
    assert "⟦b<|end|>⟧" in printed(capsys, "show", path, *field)
    assert "Rows: 1 conv" in printed(capsys, "check", path, "--config.data.field=dialogue_v2")
    built = printed(capsys, "build", "trajectories", path, "--out", tmp_path / "sets", *field)
    assert read_examples(built.strip()) == [talk]
