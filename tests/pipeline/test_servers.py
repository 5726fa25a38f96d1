"""A workdir holds each of its servers to one model."""

import contextlib
import json
import types

import pytest

from jaxplan.cli.main import main
from jaxplan.core import files
from tests.chat_mocks import fails, key, says  # noqa: F401
from tests.helpers import flags, local_server

# What the server lists and the name in its replies, before and after it changes its model.
CHANGES = {
    "name": (({"id": "good"}, "good"), ({"id": "bad"}, "bad")),
    "listing": (({"id": "good"}, None), ({"id": "bad"}, None)),
    "alias": (({"id": "m"}, "good-2025"), ({"id": "m"}, "bad-2026")),
    "root": (({"id": "m", "root": "/good"}, "m"), ({"id": "m", "root": "/bad"}, "m")),
}


@contextlib.contextmanager
def serving(model):
    """It changes to its `next` model after `replies_left` replies, and then plays otherwise."""
    server = types.SimpleNamespace(model=model, next=None, replies_left=10**6, answers_checks=True)

    def respond(path, body):
        if server.replies_left <= 0:
            server.model = server.next
        entry, name = server.model
        if path.endswith("/models"):
            return 200, {"data": [entry]}
        if body["max_completion_tokens"] == 1 and not server.answers_checks:
            return fails(400, "max_tokens or model output limit was reached")
        server.replies_left -= 1
        action = "cheat" if "bad" in str(server.model) else "wait"
        return 200, says(f"Action: {action}")[1] | {"model": name}

    with local_server(respond) as server.url:
        yield server


def evaluate(workdir, url, *more):
    where = ["--env", "tests.errands:Errands", "--split", "unseen", "--workdir", str(workdir)]
    how = flags(eval={"episodes": 3, "max_steps": 2, "concurrency": 1})
    return main(["eval", "--endpoint", url, "--method", "plain", *where, *how, *more])


def stored_text(workdir):
    return "".join(path.read_text() for path in workdir.rglob("*.json*"))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("is_midway", [False, True])
def test_another_model_is_refused_and_the_first_goes_on(
    change, is_named, is_midway, tmp_path, capsys
):
    good, bad = CHANGES[change]
    named = flags(endpoint={"model": good[0]["id"]}) * is_named
    with serving(good) as server:
        server.next, server.replies_left = bad, 4 if is_midway else 10**6
        assert evaluate(tmp_path, server.url, *named) == (2 if is_midway else 0)
        server.replies_left = 0
        assert evaluate(tmp_path, server.url, *named) == 2
        for error in capsys.readouterr().err.split("jaxplan: ")[1:]:
            assert "good" in error
            assert "bad" in error
        server.next = good
        assert evaluate(tmp_path, server.url, *named) == 0
    assert "cheat" not in stored_text(tmp_path)


def test_a_name_that_only_a_full_reply_gives_is_recorded_too(tmp_path):
    good, bad = CHANGES["alias"]
    with serving(good) as server:
        server.answers_checks, server.next, server.replies_left = False, bad, 2
        assert [evaluate(tmp_path, server.url) for _ in range(2)] == [2, 2]
    assert "cheat" not in stored_text(tmp_path)


def test_a_teacher_is_held_to_its_model(tmp_path, capsys):
    good, bad = CHANGES["name"]
    with serving(good) as agent, serving(good) as teacher:
        taught = flags(teacher={"url": teacher.url})
        assert evaluate(tmp_path, agent.url, *taught) == 0
        teacher.model = bad
        assert evaluate(tmp_path, agent.url, *taught) == 2
    assert "teacher_model: was 'good', now 'bad'" in capsys.readouterr().err


def test_a_world_model_that_changes_midway_stops_the_run(tmp_path, capsys):
    def agent(path, body):
        listing = 200, {"data": [{"id": "only"}]}
        return says("[Simulation] take mug") if body else listing

    good, bad = CHANGES["name"]
    with local_server(agent) as url, serving(good) as world:
        lent = flags(world={"mode": "normal", "kind": "learned", "url": world.url})
        world.next, world.replies_left = bad, 3
        for _ in range(2):
            assert evaluate(tmp_path, url, *lent) == 2
            assert "was 'good', now 'bad'" in capsys.readouterr().err


def test_a_finished_workdir_needs_no_server(tmp_path):
    with serving(CHANGES["name"][0]) as server:
        lent = flags(world={"mode": "normal", "kind": "learned", "url": server.url})
        assert evaluate(tmp_path, server.url, *lent) == 0
    assert evaluate(tmp_path, server.url, *lent) == 0
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report.html")]) == 0


def test_a_workdir_that_names_no_model_resumes_and_is_then_held_to_one(tmp_path):
    good, bad = CHANGES["name"]
    with serving(good) as server:
        assert evaluate(tmp_path, server.url) == 0
        stored = files.read_json(path := tmp_path / "config.json")
        stored["data"] = {"unseen": stored["data"]["unseen"]}
        path.write_text(json.dumps(stored | {"version": 1}))
        assert evaluate(tmp_path, server.url) == 0
        server.model = bad
        assert evaluate(tmp_path, server.url) == 2
