"""Holds the estimates of `jaxplan plan` against the compiler's, from shapes alone.

    python -m benchmarks.memory alfworld_llama8b --devices v6e-8 [KEY=VALUE ...]

The train step is compiled for that many simulated CPU devices. With `--topology v6e:2x4` and the
`tpu` extra, it and the decoding step are compiled for the TPU itself, which needn't be there: set
TPU_SKIP_MDS_QUERY=1, TPU_WORKER_HOSTNAMES=localhost, TPU_ACCELERATOR_TYPE and JAX_PLATFORMS=cpu.

With `--gpu FILE` and the `cuda` extra, they are compiled for GPUs, which needn't be there either.
The file describes one, as `h100_sxm.txtpb` in XLA's repository does.
"""

import argparse
import dataclasses
import functools
import math
import pathlib
import re
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from jaxplan.inference import kernels
from jaxplan.inference.cache import cache_shapes, most_pages, page_tokens
from jaxplan.inference.engine import ACCELERATOR_SHAPES
from jaxplan.methods import REGISTRY
from jaxplan.model import devices, hardware
from jaxplan.model.attention import Kernel, has_triton
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import mesh_of
from jaxplan.pipeline.plan import decoder_of, make_plan
from jaxplan.pipeline.training import train_settings
from jaxplan.train.losses import RpoLoss
from jaxplan.train.memory import reported_memory
from jaxplan.train.step import compiled_from_shapes


def decoding_shapes(spec: ModelSpec, slots: int) -> tuple[Any, ...]:
    """The arguments of the largest decoding step."""
    rows, width = ACCELERATOR_SHAPES.decode[-1]
    width = 1 if spec.config.is_recurrent else width
    places = -(-spec.config.context // page_tokens(spec))
    tables = (np.zeros((rows, n), "i") for n in (places, kernels.RECALL))
    group = kernels.Decoding._make([*tables, *(np.zeros(rows, kind) for kind in "iiffiifi")])
    params, cache = spec.shapes(frozen=True), cache_shapes(spec, most_pages(spec, slots), slots)
    return spec, (0,), width, params, cache, group


def _compile_triton_for(description: str) -> None:
    """jax-triton would ask a real GPU for its compute capability."""
    if has_triton() and (major := re.search(r"major: (\d+)", description)):
        import jax_triton

        call = functools.partial(jax_triton.triton_call, compute_capability=10 * int(major[1]))
        jax_triton.triton_call, devices.cuda_version = call, lambda: float(major[1])


def compare(name: str, planned: float, reported: float) -> None:
    print(
        f"{name}: plan {planned / hardware.GIB:.1f} GiB, "
        f"compiler {reported / hardware.GIB:.1f} GiB ({planned / reported - 1:+.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--devices", required=True)
    parser.add_argument("--topology")
    parser.add_argument("--gpu", type=pathlib.Path)
    arguments = parser.parse_intermixed_args()
    overrides = dict(pair.split("=") for pair in arguments.overrides)
    config = REGISTRY.recipe_config(arguments.recipe, overrides)
    machine = hardware.machine(arguments.devices)
    jax.config.update("jax_num_cpu_devices", machine.devices)
    plan = make_plan(config, decoder_of(config), machine)

    chips, compute = jax.devices("cpu"), plan.spec.compute
    if arguments.topology:
        chips = topologies.get_topology_desc(arguments.topology, "tpu").devices
        compute = dataclasses.replace(compute, attention="tpu")
    elif arguments.gpu:
        hosts = f"1x{machine.devices // machine.per_host}x{machine.per_host}"
        described = {"target_config": arguments.gpu.read_text(), "topology": hosts}
        chips = topologies.get_topology_desc("gpus", "cuda", **described).devices
        kernel = config.model.attention
        fused: Kernel = "triton" if has_triton() else "gpu"
        compute = dataclasses.replace(compute, attention=fused if kernel == "auto" else kernel)
        _compile_triton_for(described["target_config"])
    spec = ModelSpec(plan.spec.config, compute, mesh_of(chips, plan.spec.mesh.axis_sizes))
    step = compiled_from_shapes(spec, RpoLoss(), train_settings(config.train))
    compare("training", sum(plan.training.values()), reported_memory(step, chips[0].platform))

    if arguments.topology or arguments.gpu:
        shape = plan.replica.mesh.axis_sizes
        replica = dataclasses.replace(spec, mesh=mesh_of(chips[: math.prod(shape)], shape))
        platform, shapes = chips[0].platform, decoding_shapes(replica, config.eval.concurrency)
        compiled = kernels.decode.on(platform, replica).lower(*shapes).compile()
        decoding = reported_memory(compiled, platform)
        trained = plan.generation["weights"] * ("generating copy" in plan.generation)
        compare("generation", sum(plan.generation.values()), decoding + trained)


if __name__ == "__main__":
    main()
