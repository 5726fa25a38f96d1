"""What a command says when its mesh or its devices' memory won't do."""

import re
import shlex
from unittest import mock

import jax
import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core.records import Conversation
from jaxplan.inference import kernels
from jaxplan.train import loop
from tests.helpers import SHAPE, chat, flags, logged, write_rows

EXHAUSTED = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory.\nBuffers: ...")


@pytest.mark.parametrize(
    ("asked", "works"),
    [
        ({"fsdp": 3}, {"fsdp": 8}),
        ({"data": 4, "fsdp": 4}, {"fsdp": 2}),
        ({"fsdp": -1, "tensor": 4}, {"fsdp": 4, "tensor": 2}),
        ({"fsdp": -1, "sequence": 6}, {"fsdp": 1, "sequence": 8}),
        ({"data": -1, "fsdp": -1}, {"data": 1, "fsdp": 8}),
    ],
    ids=str,
)
def test_a_mesh_is_refused_with_one_that_works(asked, works):
    def make(sizes):
        return jaxplan.tiny_model(["go"], mesh=sizes, copying_heads=False, **SHAPE)

    with pytest.raises(jaxplan.InputError) as refusal:
        make(asked)
    offered = re.findall(r"mesh\.(\w+)=(\d+)", str(refusal.value).partition("would work")[2])
    assert {axis: int(size) for axis, size in offered} == works
    assert make(asked | works).mesh.size == 8


def test_a_recipe_refuses_a_mesh_before_any_stage(tmp_path, capsys):
    assert main(["run", "quickstart", "--workdir", str(tmp_path), "--config.mesh.tensor=8"]) == 2
    assert "It would work with" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def sft(folder):
    data = write_rows(folder / "talks.jsonl", [Conversation(chat("go", "box")).to_json()])
    settings = flags(tiny={"layers": 1, "width": 32}, train={"steps": 4, "checkpoint_every": 2})
    settings += flags(mesh={"fsdp": 1})
    return [
        "sft",
        "--model",
        "tiny",
        "--data",
        str(data),
        "--workdir",
        str(folder / "w"),
        *settings,
    ]


def offered_flags(capsys):
    *_, cause, offered = capsys.readouterr().err.splitlines()
    assert "ran out of memory (RESOURCE_EXHAUSTED: Out of memory.)" in cause
    return shlex.split(offered)


def test_running_out_of_memory_keeps_the_checkpoint_and_gives_flags_that_resume(
    tmp_path, capsys, caplog
):
    def failing(self, examples, packing):
        if self.step == 3:
            raise EXHAUSTED
        return prepare(self, examples, packing)

    prepare = loop._Run._prepare
    with mock.patch.object(loop._Run, "_prepare", failing):
        assert main(sft(tmp_path)) == 1
    assert (offered := offered_flags(capsys))
    assert main(sft(tmp_path) + offered) == 0
    assert "resuming after step 2" in caplog.text
    assert logged(tmp_path / "w", "step") == [1, 2, 3, 4]

    play = ["eval", "--model", str(tmp_path / "w"), "--env", "households", "--method", "plain"]
    play += ["--split", "train", "--workdir", str(tmp_path / "e"), "--config.mesh.fsdp=1"]
    with mock.patch.object(kernels, "prefill", side_effect=EXHAUSTED):
        assert main([*play, *flags(eval={"episodes": 1, "concurrency": 16})]) == 1
    assert offered_flags(capsys) == ["--config.eval.concurrency=8"]
    with mock.patch("jaxplan.pipeline.models.read_model", side_effect=EXHAUSTED):
        assert main([*play, *flags(eval={"episodes": 1, "concurrency": 16})]) == 1
    assert offered_flags(capsys) == ["--config.eval.concurrency=8"]
    # Three devices divide none of its matrices, and it generates on fewer.
    assert (
        main(
            [
                *play,
                *flags(eval={"episodes": 1, "max_steps": 1, "max_tokens": 2}),
                "--config.mesh.fsdp=3",
                "--workdir",
                str(tmp_path / "3"),
            ]
        )
        == 0
    )
