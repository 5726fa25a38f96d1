"""The two commands, on a desk so small that a tiny model can stand in for a pretrained one."""

import json
import random
import re

import openai
import pytest

import jaxplan
from jaxplan import Environment, Outcome
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.config import flatten
from tests.helpers import flags, undeclared_files, write_rows
from tests.notebooks import notebook_outputs
from tests.processes import in_process, run_commands, wait_until

SYSTEM = "Route to red, green, blue or pink."
QUEUES = {"cats": "red", "dogs": "green", "fish": "blue", "owls": "pink"}
SETTINGS = {
    "mesh": {"fsdp": 1},
    "train": {"optimizer": "muon", "row_tokens": 256},
    "warm": {"learning_rate": 0.01, "epochs": 8},
    "stage1": {"learning_rate": 5e-3},
    "logs": {"copies": 10},
    "eval": {"max_tokens": 16, "concurrency": 8},
}


class Desk(Environment):
    name, splits, max_steps = "desk", ("train", "test"), 1

    def tasks(self, split):
        numbers = range(12) if split == "train" else range(12, 14)
        return [f"{topic} {n}" for topic in (*QUEUES, "nothing") for n in numbers]

    def instruction(self):
        return SYSTEM

    def reset(self, task):
        self.queue = QUEUES.get(topic := task.split()[0], "bin")
        return f"Ticket about {topic}"

    def step(self, action):
        return Outcome("So.", float(won := action == f"route {self.queue}"), True, won)


def chat_about(topic):
    return [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": f"Ticket about {topic}"},
    ]


def write_handbook(path, queues):
    path.write_text("".join(f"- For {topic} take {queue}\n" for topic, queue in queues.items()))
    return path


def run(folder, *more):
    given = {"model": "model", "logs": "logs.jsonl", "knowledge": "handbook.md", "workdir": "run"}
    paths = (f"--{flag}={folder / name}" for flag, name in given.items())
    return main(["run", "knowself", *paths, f"--env={__name__}:Desk", *flags(**SETTINGS), *more])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("desk"), []
    for task in Desk().tasks("train"):
        call = {
            "name": "route",
            "arguments": {"queue": QUEUES.get(topic := task.split()[0], "bin")},
        }
        said = {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}
        rows.append({"messages": [*chat_about(topic), said], "task": task})
    write_rows(folder / "logs.jsonl", random.Random(0).sample(rows, len(rows)))
    words = [*QUEUES, *QUEUES.values(), "nothing", "bin", "For", "take"]
    texts = [
        SYSTEM,
        "Ticket about",
        '<tool_call>\n{"name": "route", "arguments": {"queue": "',
        '"}}\n</tool_call>',
    ]
    shape = {"width": 48, "layers": 2, "heads": 2, "kv_heads": 2, "head_dim": 16, "mlp_width": 64}
    texts = [*texts, *words, *(f" {word}" for word in words)] * 50
    jaxplan.save_model(
        jaxplan.tiny_model(texts, context=256, mesh={"fsdp": 1}, **shape), folder / "model"
    )
    write_handbook(folder / "handbook.md", QUEUES)
    assert run(folder) == 0
    return folder


@pytest.mark.slow
def test_the_agent_asks_where_the_handbook_has_the_fact_and_follows_an_edit(desk):
    rows = {(r["name"], r["split"]): r for r in files.read_json(desk / "run/results.json")["runs"]}
    assert {name for name, _ in rows} == {"untrained", "base", "in_prompt", "always", "knowself"}
    assert [rows[name, "changed"]["success"] for name in ("knowself", "base")] == [1, 0]
    assert (rows["knowself", "test"]["success"], rows["knowself", "test"]["knowledge_rate"]) == (
        1,
        0.8,
    )
    assert rows["always", "held_out"]["knowledge_rate"] == 1
    assert all(row["replayed"] for row in files.read_jsonl(desk / "run/data/labels.jsonl"))
    assert "Entries in use: 4 of 4" in (desk / "run/handbook.md").read_text()
    assert undeclared_files(desk / "run") == []
    assert main(["report", str(desk / "run"), f"--out={desk / 'report.html'}"]) == 0


@pytest.mark.slow
def test_it_resumes_but_not_on_another_handbook(desk, capsys):
    assert run(desk) == 0
    assert run(desk, f"--knowledge={write_handbook(desk / 'other.md', {'cats': 'pink'})}") == 2
    assert "handbook: its content has changed" in capsys.readouterr().err


@pytest.mark.slow
def test_its_export_is_served_with_a_newer_handbook(desk):
    newer = dict(zip(QUEUES, reversed(QUEUES.values()), strict=True))
    assert main(["export", str(desk / "run"), str(desk / "export"), "--config.mesh.fsdp=1"]) == 0
    command = [
        "serve",
        desk / "export",
        "--port=0",
        "--knowledge",
        write_handbook(desk / "new.md", newer),
    ]
    process = in_process(run_commands, [command], {}, log := desk / "log")
    wait_until(lambda: log.exists() and "/v1" in log.read_text(), process)
    client = openai.OpenAI(base_url=re.findall(r"http\S+", log.read_text())[0], api_key="none")
    replies = [client.chat.completions.create(model="", messages=chat_about(t)) for t in newer]
    process.terminate()
    calls = (reply.choices[0].message.tool_calls[0].function for reply in replies)
    assert [json.loads(call.arguments)["queue"] for call in calls] == list(newer.values())
    assert [reply.knowledge[0]["source"] for reply in replies] == [
        f"new.md, line {n}" for n in (1, 2, 3, 4)
    ]


@pytest.mark.slow
def test_the_notebook_follows_a_newer_handbook(desk):
    write_handbook(desk / "edited.md", QUEUES | {"cats": "pink"})
    names = {"MODEL": "model", "LOGS": "logs.jsonl", "HANDBOOK": "handbook.md", "WORKDIR": "run"}
    paths = {k: str(desk / v) for k, v in (names | {"NEWER_HANDBOOK": "edited.md"}).items()}
    config = flatten(SETTINGS) | {"env": f"{__name__}:Desk"}
    outputs = notebook_outputs(4, paths | {"CONFIG": config, "CHAT": chat_about("cats")})
    printed = "".join(output.get("text", "") for output in outputs)
    assert re.findall(r'"queue": "(\w+)"', printed) == ["red", "pink"]
