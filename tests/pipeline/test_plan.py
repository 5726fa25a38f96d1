import dataclasses
import json
import math
import os
import shlex

import jax
import pytest

from benchmarks.memory import decoding_shapes
from jaxplan.cli.main import main
from jaxplan.inference import kernels
from jaxplan.methods import REGISTRY
from jaxplan.model import hardware
from jaxplan.model.decoder import param_shapes
from jaxplan.model.huggingface.shapes import SHAPES
from jaxplan.model.sharding import bytes_per_device, make_mesh
from jaxplan.pipeline.hours import Rates
from jaxplan.pipeline.plan import decoder_of, make_plan
from jaxplan.pipeline.workload import TYPICAL
from jaxplan.train.losses import RpoLoss
from jaxplan.train.memory import reported_memory
from jaxplan.train.settings import TrainSettings
from jaxplan.train.step import compiled_from_shapes
from tests.helpers import recipe_of
from tests.processes import in_process


def compile_recipe(recipe, devices, report):
    machine, config = hardware.machine(devices), REGISTRY.recipe_config(recipe, {})
    jax.config.update("jax_num_cpu_devices", machine.devices)
    plan = make_plan(config, decoder_of(config), machine)
    spec = dataclasses.replace(plan.spec, mesh=make_mesh(**plan.spec.mesh.shape))
    step = compiled_from_shapes(spec, RpoLoss(), TrainSettings(**dict(config.train)))
    state = zip(*map(jax.tree.leaves, (step.out_info[0], step.output_shardings[0])), strict=True)
    copies = [
        machine.devices * math.prod(sharding.shard_shape(leaf.shape)) / leaf.size
        for leaf, sharding in state
        if leaf.size > 1e6
    ]
    report.write_text(
        json.dumps([sum(plan.training.values()), reported_memory(step, "cpu"), copies])
    )


@pytest.mark.parametrize(
    ("recipe", "devices"), [("alfworld_llama8b", "v6e-8"), ("alfworld_llama70b", "v5p-128")]
)
@pytest.mark.slow
def test_the_real_step_compiles_from_shapes_into_the_memory_that_was_planned(
    tmp_path, recipe, devices
):
    (process := in_process(compile_recipe, recipe, devices, tmp_path / "report")).join(200)
    assert process.exitcode == 0
    planned, reported, copies = json.loads((tmp_path / "report").read_text())
    assert copies == [1] * 27  # Nine matrices, and Adam's two moments of each.
    assert planned == pytest.approx(reported, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["alfworld_qwen4b", "alfworld_qwen30b"])
def test_todays_recipes_fit_and_their_layers_lower_for_a_tpu(recipe):
    config = REGISTRY.recipe_config(recipe, {})
    plan = make_plan(config, decoder_of(config), hardware.machine("v5p-32"))
    assert (plan.trains, plan.generates) == (True, True)
    chip = jax.sharding.AbstractDevice("TPU v5p", 1, "tpu")
    mesh = plan.spec.mesh.update(abstract_device=chip)
    compute = dataclasses.replace(plan.spec.compute, attention="tpu")
    spec = dataclasses.replace(plan.spec, mesh=mesh, compute=compute)
    rows = jax.ShapeDtypeStruct((config.train.packing.height(mesh), 4096), "int32")
    with jax.sharding.use_abstract_mesh(mesh):
        step = jax.jit(jax.grad(lambda *given: spec.forward(*given).hidden.sum()))
        traced = step.trace(spec.shapes(), rows, rows, rows)
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "forest_Attended" in text
    assert ("ragged_dot" in text) == bool(spec.config.experts)


@pytest.mark.slow
def test_70b_decodes_on_all_of_a_v6e_64_with_a_sixty_fourth_of_the_weights_and_cache_on_each():
    config = REGISTRY.recipe_config("alfworld_llama70b", {})
    replica = make_plan(config, decoder_of(config), hardware.machine("v6e-64")).replica
    mesh = replica.mesh.update(abstract_device=jax.sharding.AbstractDevice("TPU v6 lite", 1, "tpu"))
    compute = dataclasses.replace(replica.compute, attention="tpu")
    given = decoding_shapes(dataclasses.replace(replica, mesh=mesh, compute=compute), slots=32)
    with jax.sharding.use_abstract_mesh(mesh):
        traced = kernels.decode.on("tpu", replica).trace(*given)
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "paged_attention" in text
    cache = 2 * 2 * 80 * 8 * 128 * 8192 * 32  # Bytes, keys and values, layers, heads, and so on.
    assert bytes_per_device(given[3:5]) == pytest.approx((2 * 70.6e9 + cache) / 64, rel=0.01)


def test_the_built_in_shapes_have_the_published_numbers_of_parameters():
    sizes = [sum(x.size for x in jax.tree.leaves(param_shapes(c))) for c in SHAPES.values()]
    assert sizes[:3] == [8_030_261_248, 70_553_706_496, 2_614_341_888]
    assert sizes[3:6] == [8_030_261_248, 7_241_732_096, 8_537_680_896]
    assert sizes[6:] == [4_205_751_296, 30_532_122_624]


def plan(capsys, recipe, devices, *more):
    status = main(["plan", recipe, "--devices", devices, *more])
    printed = capsys.readouterr()
    return status, printed.out + printed.err


@pytest.mark.parametrize(
    ("recipe", "devices", "given", "change"),
    [
        ("alfworld_llama8b", "H100", [], "lora.rank=16"),
        ("alfworld_llama8b", "v6e-8", ["--config.mesh.data=8"], "mesh.data=1"),
        ("alfworld_llama8b", "v4-16", ["--config.model.remat=none"], "model.remat=full"),
        ("alfworld_gemma2b", "v5e-8", ["--config.eval.concurrency=128"], "eval.concurrency=32"),
        ("alfworld_gemma2b", "a100-8", ["--config.mesh.tensor=8"], "mesh.tensor=1"),
    ],
)
def test_what_a_plan_suggests_fits(capsys, recipe, devices, given, change):
    _, printed = plan(capsys, recipe, devices, *given)
    assert "It fits" not in printed
    suggested = shlex.split(printed.splitlines()[-1])
    assert f"--config.{change}" in suggested
    assert "It fits" in plan(capsys, recipe, devices, *given, *suggested)[1]


def test_a_plan_says_when_a_batch_leaves_devices_idle(capsys):
    whole = "--config.train.split_rows=false"
    assert "Idle: at least 50%" in plan(capsys, "alfworld_llama8b", "h100-16", whole)[1]
    assert "Idle: at least 50%" in plan(capsys, "alfworld_gemma2b", "h100-128")[1]  # 8 heads
    assert "Idle" not in plan(capsys, "alfworld_llama8b", "h100-16")[1]


def test_overlap_is_planned_beside_training_or_else_on_the_free_devices():
    def planned(devices, **changes):
        changes |= {"knowself.rounds": 2, "knowself.overlap": True}
        config = REGISTRY.read_config("alfworld_llama8b", changes)
        return make_plan(config, decoder_of(config), hardware.machine(devices))

    shared, apart = planned("h200"), planned("h100-5", **{"mesh.fsdp": 4})
    assert shared.training["older weights"] == pytest.approx(2 * 8.03e9, rel=0.01)
    assert ("KV cache" in shared.training, "generating copy" in shared.training) == (True, False)
    assert "KV cache" not in apart.training
    assert apart.generation["generating copy"] == shared.training["older weights"]


def test_a_plan_worked_by_hand(capsys):
    _, printed = plan(capsys, "alfworld_llama8b", "v5p-8")
    rows = {line[:12].strip(): line[12:].split() for line in printed.splitlines()}
    gib = 8.03e9 * 4 / 4 / 2**30  # float32, on the four chips that make a v5p-8
    assert (rows["weights"][0], rows["optimizer"]) == (f"{gib:.1f}", [f"{2 * gib:.1f}"])
    assert rows["KV cache"] == [f"{1.25 * 32 / 4:.1f}"]  # 8,192 tokens of 128 KiB are 1 GiB a slot.


def test_a_plan_needs_only_a_models_config(tmp_path, capsys):
    config = {"model_type": "mistral", "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (
        "0.699 billion"
        in plan(capsys, "alfworld_llama8b", "a100", f"--config.model.source={tmp_path}")[1]
    )
    assert os.listdir(tmp_path) == ["config.json"]


@pytest.mark.parametrize(
    ("devices", "status", "message"),
    [
        ("v7-8", 2, "The kinds are v4"),
        ("v4-7", 2, "whole number of chips"),
        ("v6e-64", 0, "One copy generates on all the devices"),
        ("v6e-64", 0, "It fits"),
        ("v5e-256", 0, "It fits"),
        ("v5p-8", 2, "LoRA would fit"),
        ("h200", 2, "--config.lora.bits=8"),
        ("a100-40gb", 2, "Use more devices"),
    ],
)
def test_devices_that_will_not_do(capsys, devices, status, message):
    result = plan(capsys, "alfworld_llama70b", devices)
    assert (result[0], message in result[1]) == (status, True)


def rates_on_an_h100(recipe, changes):
    alone = {"model.remat": "none", "mesh.expert": 1, "mesh.tensor": 1}
    config, h100 = REGISTRY.read_config(recipe, alone | changes), hardware.machine("h100")
    planned = make_plan(config, decoder_of(config), h100)
    return Rates(planned.spec, planned.replica, h100, slots=32)


@pytest.mark.parametrize(
    ("recipe", "changes", "trains", "writes"),
    [
        ("alfworld_llama8b", {"lora.rank": 16}, 14_874, 2_467),
        ("alfworld_gemma2b", {}, 25_058, 5_373),
        ("alfworld_qwen4b", {"lora.rank": 16, "model.remat": "matmuls"}, 6_355, 1_451),
        ("alfworld_qwen30b", {"lora.rank": 16, "lora.bits": 4, "model.remat": "full"}, 9_907, 581),
    ],
)
def test_the_rates_are_near_those_that_an_h100_reached(
    monkeypatch, recipe, changes, trains, writes
):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    rates = rates_on_an_h100(recipe, changes)
    assert (rates.training(8), rates.writing(528)) == pytest.approx((trains, writes), rel=0.15)


def test_an_older_jax_trains_and_writes_more_slowly_and_reads_as_fast(monkeypatch):
    rates = rates_on_an_h100("alfworld_llama8b", {"lora.rank": 16})
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    reading = rates.reading
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    assert rates.reading == reading
    # The H100 trained at 40% of its peak in place of 47.9%.
    assert rates.training(8) == pytest.approx(14_874 * 40 / 47.9, rel=0.1)
    assert rates.writing(528) == pytest.approx(1_169, rel=0.1)


def test_hours_are_given_by_stage_and_a_tpu7x_has_two_devices_to_a_chip(capsys):
    status, printed = plan(capsys, "alfworld_llama8b", "tpu7x-8")
    rows = {words[0]: words[1:] for line in printed.splitlines() if (words := line.split())}
    assert (status, rows["rules"][0]) == (0, "60")  # 6 types of 7 questions, and 18 merges.
    hours, chip_hours = map(float, rows["total"][-2:])
    assert chip_hours == pytest.approx(4 * hours, abs=0.03)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("NVIDIA H100 80GB HBM3-4", "h100"), ("NVIDIA B200-8", "b200"), ("TPU7x-8", "tpu7x")],
)
def test_devices_may_be_named_as_their_driver_names_them(name, kind):
    assert hardware.machine(name).accelerator == hardware.ACCELERATORS[kind]


@pytest.mark.parametrize("recipe", ["knowself", "eto", "knowagent", "wkm"])
def test_every_stage_that_trains_or_plays_has_its_work_counted(recipe):
    own = recipe_of(f"{recipe}_alfworld_llama8b".removeprefix("knowself_"), {})
    costly = {stage.name for stage in own.stages() if stage.when and (stage.trains or stage.runs)}
    work = own.workload(TYPICAL["alfworld"])
    assert {name for name in costly if not (work[name].trained or work[name].written)} == set()
