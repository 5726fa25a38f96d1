"""Two real processes with 4 simulated devices each, against one process with 8.

Their first workdir is in a bucket, and the others are on a disk that they share.
"""

import asyncio
import os
import socket
from unittest import mock

import jax
import numpy as np
import pytest
from etils import epath
from jax.experimental.multihost_utils import process_allgather

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files, hosts
from jaxplan.core.records import Conversation, Pair
from jaxplan.inference import kernels
from jaxplan.inference.engine import Engine
from jaxplan.model import devices
from jaxplan.model.from_scratch import tiny_model
from jaxplan.model.replica import for_generation
from jaxplan.model.saves import whole_steps
from jaxplan.model.sharding import mesh_of
from tests.bucket import local_bucket, run_commands_with_bucket
from tests.helpers import SHAPE, WORDS, chat, flags, logged, write_rows
from tests.processes import in_process, run_commands, wait_until

pytestmark = pytest.mark.slow

MESH = {"data": 2, "fsdp": 2, "tensor": 2, "cpu_devices": 4}
# Long enough that each example takes a row of its own, so that both hosts have rows to feed.
TALKS = [chat(f"{word} " * 70, f"[Knowledge] {word}") for word in WORDS]
AS_ONE = "--config.mesh.generation=all"
RL = f"""
import jaxplan

def get_config():
    config = jaxplan.default_config("rl", env="{__name__}:Witness", model="tiny")
    config.rl.update(rounds=3, tasks=2, group=3, overlap=True)
    config.train.update(learning_rate=0.01, row_tokens=256)
    config.eval.max_tokens = 4
    return config
"""


class Witness(jaxplan.Environment):
    """Says which process played."""

    name, splits, max_steps = "witness", ("train", "test"), 2

    def tasks(self, split):
        return WORDS[:5]

    def instruction(self):
        return "go"

    def reset(self, task):
        return task

    def task_type(self, task):
        return str(os.getpid())

    def parse_action(self, text):
        return text or None

    def step(self, action):
        return jaxplan.Outcome("box", reward=len(action) % 3 / 2)


def commands(data, out, sft):
    train = {"steps": 3, "batch_size": 6, "learning_rate": 0.01, "row_tokens": 128}
    how, mesh = flags(mesh=MESH, train=train), flags(mesh=MESH)
    split = flags(mesh=MESH | {"data": 1, "fsdp": 1, "sequence": 4}, train=train)  # Across hosts.
    tiny = flags(tiny={"layers": 1, "width": 32, "copying_heads": False})
    lora = flags(lora={"rank": 2, "targets": "query,down"})
    talks, pairs = (["--data", data / name] for name in ("talks.jsonl", "pairs.jsonl"))
    play = ["--env", f"{__name__}:Witness", "--split", "test", "--method", "plain"]
    play += flags(eval={"max_tokens": 4})
    return [
        ["sft", "--model", "tiny", *talks, "--workdir", sft, *how, *tiny],
        ["rpo", "--model", sft, *pairs, "--workdir", out / "rpo", *split, *lora],
        ["eval", "--model", out / "rpo", *play, "--workdir", out / "eval", *mesh],
        ["run", out.parent / "rl.py", "--model", out / "rpo", "--workdir", out / "rl", *mesh],
        ["eval", "--model", out / "rpo", *play, "--workdir", out / "as_one", *mesh, AS_ONE],
        ["export", out / "rpo", out / "export", *mesh],
    ]


def on_two_hosts(folder, environment, function, *arguments):
    """Each calls `function(*arguments, its environment, its log)`."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    environment |= {"JAX_NUM_PROCESSES": "2", "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    return [
        in_process(
            function, *arguments, environment | {"JAX_PROCESS_ID": str(n)}, folder / f"log{n}"
        )
        for n in range(2)
    ]


def exit_codes(processes):
    for process in processes:
        process.join(240)
        process.kill()
    return [process.exitcode for process in processes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    write_rows(folder / "talks.jsonl", [Conversation(talk).to_json() for talk in TALKS])
    pairs = [Pair(talk[:1], talk[1:], chat("", "box")[1:]) for talk in TALKS]
    write_rows(folder / "pairs.jsonl", [pair.to_json() for pair in pairs])
    (folder / "rl.py").write_text(RL)
    with local_bucket() as (objects, environment):
        work = commands(folder, folder / "two", "gs://bucket/sft")
        processes = on_two_hosts(folder, environment, run_commands_with_bucket, work)
        assert exit_codes(processes) == [0, 0], (folder / "log0").read_text()
    for name, (content, _) in objects.items():
        files.write_bytes(folder / "two" / name, content)
    for command in commands(folder, folder / "one", folder / "one/sft")[:4]:
        assert main(list(map(str, command))) == 0
    return folder


@pytest.mark.parametrize("objective", ["sft", "rpo"])
def test_two_hosts_give_the_losses_of_one(folder, objective):
    one, two = (folder / count / objective for count in ("one", "two"))
    assert files.read_json(two / "config.json")["devices"] == ["cpu"] * 8
    assert logged(two, "step") == [1, 2, 3]
    for key in ("loss", "grad_norm"):
        np.testing.assert_allclose(logged(two, key), logged(one, key), rtol=1e-4)


def test_the_hosts_share_out_the_episodes(folder):
    one, two = (files.read_jsonl(folder / h / "eval/episodes/plain.jsonl") for h in ("one", "two"))
    assert len({episode["task_type"] for episode in two}) == 2
    assert [(e["task"], e["steps"]) for e in two] == [(e["task"], e["steps"]) for e in one]


def test_one_copy_on_both_hosts_plays_as_their_own_copies_do(folder):
    own, as_one = (
        files.read_jsonl(folder / "two" / w / "episodes/plain.jsonl") for w in ("eval", "as_one")
    )
    assert len({episode["task_type"] for episode in as_one}) == 1
    assert [(e["task"], e["steps"]) for e in as_one] == [(e["task"], e["steps"]) for e in own]


def test_rollouts_that_overlap_training_give_the_same_on_two_hosts(folder):
    one, two = (logged(folder / count / "rl", "grad_norm") for count in ("one", "two"))
    assert (len(two), min(two) >= 0, max(two) > 0) == (6, True, True)
    np.testing.assert_allclose(two, one, rtol=1e-2)


def test_only_the_lead_writes_and_prints(folder):
    assert "step: 3/3" in (folder / "log0").read_text()
    assert (folder / "log1").read_text() == ""
    assert len(list((folder / "two/sft/tensorboard/sft").iterdir())) == 1
    assert (folder / "two/export/model.safetensors").exists()


def test_sigterm_to_one_host_makes_both_save_and_stop(folder, tmp_path):
    sft = commands(folder, tmp_path, tmp_path / "sft")[0]
    sft += flags(train={"steps": 1000, "checkpoint_every": 2})
    processes, saves = (
        on_two_hosts(tmp_path, {}, run_commands, [sft]),
        tmp_path / "sft/checkpoints/sft",
    )
    wait_until((saves / "2").exists, processes[1])
    processes[1].terminate()
    assert exit_codes(processes) == [143, 143]
    assert whole_steps(epath.Path(saves))[-1] == logged(tmp_path / "sft", "step")[-1] < 1000


def generate_from_a_mesh_in_another_order(environment, log):
    os.environ.update(environment)
    devices.start(cpu_devices=4)
    mesh = mesh_of(jax.devices()[::-1], (1, 4, 1, 1, 2))
    model = tiny_model([], mesh=mesh, copying_heads=False, **SHAPE)
    whole, own = process_allgather(model.params, tiled=True), for_generation(model).params
    assert own["embedding"].devices() == set(jax.local_devices()[:2])
    jax.tree.map(np.testing.assert_array_equal, own, whole)
    chats = [chat("go " * 300), chat("box")]
    texts, engine = jaxplan.generate(model, chats, max_tokens=5), Engine(model, generation="all")

    async def ask():
        replies = (engine.generate(own, jaxplan.Sampling(max_tokens=5)) for own in chats)
        return [reply.text for reply in await asyncio.gather(*replies)]

    assert hosts.on_lead(lambda: asyncio.run(ask())) == texts
    scored = (chat("go"), ["a", "bc"])
    alone = asyncio.run(Engine(model).score(*scored))
    assert hosts.on_lead(lambda: asyncio.run(engine.score(*scored))) == pytest.approx(alone, 1e-5)
    failing = mock.patch.object(kernels, "prefill", side_effect=RuntimeError("no room"))
    chats.append(chat("mug " * 50))
    with failing, pytest.raises((RuntimeError, jaxplan.JaxplanError), match="no room"):
        hosts.on_lead(lambda: asyncio.run(ask()))
    own = [chats[jax.process_index()]]
    assert jaxplan.generate(model, own, max_tokens=5) == [texts[jax.process_index()]]
    if jax.process_index():
        with pytest.raises(jaxplan.InputError, match="Only host 0"):
            asyncio.run(ask())
    jax.distributed.shutdown()  # Waits for the other host. A forked process skips this at its exit.


def test_each_host_generates_with_a_whole_copy_or_both_with_one(tmp_path):
    assert exit_codes(on_two_hosts(tmp_path, {}, generate_from_a_mesh_in_another_order)) == [0, 0]
