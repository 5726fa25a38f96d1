"""SynWorld from the command line, with scripted models behind a server."""

import json
import pathlib
import re
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from jaxplan.cli.main import main
from jaxplan.core import files
from tests.helpers import chat_server, flags, undeclared_files, write_rows
from tests.llama_server import KEY_VARIABLE

GUIDE = (pathlib.Path(__file__).parents[2] / "docs/guides/own-agent.md").read_text()
PAGE = GUIDE.partition("## With your tools")[2]
HINT = "Takes a code from find."
GOALS = ["How many kettles are left?", "Count the toaster units", "Is one kettle there for me"]
SMALL = flags(synworld={"scenarios": 2, "held_out": 1, "iterations": 2})


def shopkeeper(request):
    """An LLM that looks a code up only if told to, and learns that from the error."""
    texts = [message["content"] for message in request["messages"]]
    prompt, last = texts[0], texts[-1]
    if len(texts) > 1:
        if len(texts) == 3:
            return (
                'Action: find {"name": "kettle"}'
                if HINT in prompt
                else 'Action: stock {"item": "kettle"}'
            )
        if "SKU" in last:
            return 'Action: stock {"item": "SKU-1"}'
        return 'Action: finish {"answer": "%s"}' % ("no idea" if "Error" in last else "four")
    if "Make up two" in prompt:
        return "\n".join(f"Background: Shop {n}.\nGoal: {goal}" for n, goal in enumerate(GOALS))
    if "better description of stock" in prompt and "unknown code" in prompt:
        return HINT
    if "Solved, Unsolved" in prompt:
        return "Solved" if "Answer: four" in prompt else "Unsolved"
    if "Two assistants" in prompt:
        return "1" if "four" in prompt.partition("Assistant 2")[0] else "2"
    return "Be careful."


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    return tmp_path


def commands(url):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "")
    lines = blocks.replace("http://localhost:8080/v1", url).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("jaxplan")]


def results(workdir):
    return {run["name"]: run for run in files.read_json(workdir / "results.json")["runs"]}


def test_the_page_takes_three_functions_to_refined_schemas(shop, capsys):
    with chat_server(shopkeeper) as url:
        run, *others = commands(url)
        assert [main(command) for command in ([*run, *SMALL], *others)] == [0, 0, 0]
        tasks = write_rows(shop / "tasks.jsonl", [{"goal": "Kettles?", "tools": ["stock"]}])
        how = flags(tools={"source": "shop.py", "safe": "find,stock", "tasks": tasks})
        evaluate = ["eval", "--endpoint", url, "--env", "tools", "--split", "test", *how]
        assert main([*evaluate, "--method", "plain", "--workdir", "old"]) == 0
        new = flags(
            eval={"knowledge": "runs/shop"}, tools={"reference": "old/episodes/plain.jsonl"}
        )
        assert main([*evaluate, "--method", "synworld", "--workdir", "new", *new]) == 0
    runs = results(shop / "runs/shop") | results(shop / "old")
    assert [runs[name]["metrics"]["pass_rate"] for name in runs] == [0, 1, 0]
    assert (runs["synworld"]["split"], runs["synworld"]["win_rate"]) == ("held_out", 1)
    assert [results(shop / "new")["synworld"][key] for key in ("success", "win_rate")] == [1, 1]
    assert f"-Stock.\n+{HINT}\n" in (shop / "runs/shop/knowledge/manual.diff").read_text()
    stock = json.loads((shop / "refined/tools.json").read_text())[1]["function"]
    assert (stock["description"], stock["parameters"]["required"]) == (HINT, ["item"])
    assert (shop / "refined/workflow.txt").read_text() == "Be careful.\n"
    assert "(best), edits stock" in capsys.readouterr().out
    assert (shop / "runs/shop/searches/synworld/tree.png").read_bytes().startswith(b"\x89PNG")


def test_comparisons_can_be_added_to_a_finished_run(shop):
    names = "self_refine,easytool,draft,descriptions_only,workflow_only,scenarios_1,iterations_1"
    with chat_server(shopkeeper) as url:
        assert main(run := [*commands(url)[0], *SMALL]) == 0
        assert main([*run, f"--config.synworld.compare={names}"]) == 0
    assert undeclared_files(shop / "runs/shop") == []
    runs = results(shop / "runs/shop")
    passed = [name for name in names.split(",") if runs[name]["metrics"]["pass_rate"]]
    # Self-Refine's second edit undoes its first, and a chain can't go back.
    assert set(names.split(",")) - set(passed) == {"self_refine", "easytool", "workflow_only"}
    assert (runs["scenarios_1"]["scenarios"], runs["iterations_1"]["rollouts"]) == (1, 4)
    for name in ("draft", "descriptions_only"):
        assert not files.read_json(shop / f"runs/shop/searches/{name}/manual.json")["workflow"]


def test_a_killed_search_resumes_to_the_same_tree(shop):
    alive, editing = [], threading.Event()

    def killing(request):
        if alive and HINT in request["messages"][0]["content"]:
            alive.pop().send_signal(signal.SIGKILL)
            editing.set()
        return shopkeeper(request)

    with chat_server(killing) as url:
        run = [*commands(url)[0], *SMALL]
        with subprocess.Popen([sys.executable, "-m", "jaxplan", *run]) as process:
            alive.append(process)
        assert (process.returncode, editing.is_set()) == (-signal.SIGKILL, True)
        assert files.read_json("runs/shop/searches/synworld/tree.json")["nodes"][1]["score"] is None
        assert main(run) == main([*run, "--workdir", "whole"]) == 0
    trees = [files.read_json(f"{w}/searches/synworld/tree.json") for w in ("runs/shop", "whole")]
    assert trees[0] == trees[1]


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        ("synworld", "env=office", "--endpoint URL or as model.source"),
        ("synworld_tiny", "env=households", "has no tools"),
        ("synworld_tiny", "tools.source=shop.py", "tools.source is not for the env office"),
        ("synworld_tiny", "synworld.compare=selfrefine", "Did you mean 'self_refine'"),
        ("synworld_tiny", "synworld.compare=easytool", "Set teacher.url"),
        ("synworld_tiny", "synworld.compare=iterations_15", "give 1 to 14 iterations"),
    ],
)
def test_a_mistake_fails_before_any_workdir(shop, capsys, recipe, change, message):
    assert main(["run", recipe, "--workdir", "w", f"--config.{change}"]) == 2
    assert message in capsys.readouterr().err
    assert not (shop / "w").exists()


@pytest.mark.slow
def test_the_tiny_recipes_in_miniature(shop):
    small = flags(
        train={"steps": 2, "batch_size": 2},
        eval={"episodes": 2, "max_steps": 2, "max_tokens": 6, "concurrency": 2},
        mesh={"data": 1, "cpu_devices": None},
    )
    search = flags(
        synworld={"practice": 20, "scenarios": 2, "iterations": 1},
        tiny={"width": 32, "layers": 2, "head_dim": 8, "mlp_width": 32},
    )
    assert main(["run", "synworld_tiny", "--workdir", "runs/synworld", *small, *search]) == 0
    assert list(results(shop / "runs/synworld")) == ["base", "synworld", "self_refine"]
    asking = flags(expert={"tasks": 4}, lens={"episodes": 1}, stage2={"batch_size": 2})
    assert main(["run", "knowself_office_tiny", "--workdir", "runs/ask", *small, *asking]) == 0
    # The untrained agent needs help at every step, and is given its own task's notes.
    given = [
        m["content"]
        for row in files.read_jsonl("runs/ask/data/turns.jsonl")
        for m in row["messages"]
    ]
    manual = {rule["text"] for rule in files.read_json("runs/ask/knowledge/rules.json")["rules"]}
    assert len(manual) == 20
    assert set(re.findall("<knowledge>(.*?)</knowledge>", " ".join(given))) - manual


@pytest.mark.parametrize("data", ["toolbench", "hotpotqa"])
def test_real_tasks_with_the_agent_on_llama_cpp(tmp_path, real_data, llama_server, data):
    how = flags(
        synworld={"scenarios": 1, "iterations": 1},
        eval={"episodes": 1, "max_steps": 1, "max_tokens": 8},
        endpoint={"key_variable": KEY_VARIABLE},
    )
    where = ["--data-dir", str(real_data / data), "--workdir", str(tmp_path), *how]
    # The teacher's part is scripted, as SmolLM2 would write at length.
    with chat_server(shopkeeper) as teacher:
        where += ["--endpoint", llama_server, f"--config.teacher.url={teacher}"]
        assert main(["run", f"synworld_{data}", *where]) == 0
    runs = results(tmp_path)
    assert runs["synworld"]["rollouts"] == 2
    assert runs["base"]["counts"]["tokens_written"] > 0
