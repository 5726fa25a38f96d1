"""Starting JAX: the other hosts, the compute type, CPU devices, the cache of compiled programs."""

import contextlib
import logging
import os
import pathlib
from typing import Literal

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger, warn_once
from jaxplan.model.attention import Kernel, has_pallas_for_gpus, has_triton
from jaxplan.model.hardware import USABLE_SHARE

_NARROWEST_IN_BFLOAT16 = 512


def start(cpu_devices: int | None = None) -> None:
    """Sets JAX up and joins any other hosts. Call it before JAX is first used."""
    if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & set(os.environ):
        os.environ["XLA_CLIENT_MEM_FRACTION"] = str(USABLE_SHARE["gpu"])
    _keep_compiled_programs()
    if cpu_devices:
        _split_cpu(cpu_devices)
    wanted = os.environ.get("JAXPLAN_MULTIHOST") == "1" or os.environ.get("JAX_COORDINATOR_ADDRESS")
    if wanted and not jax.distributed.is_initialized():
        _connect()
    if jax.process_count() > 1:
        hosts.join(hosts.Hosts(jax.process_index(), jax.process_count(), _exchange))
        if jax.process_index():
            logger.setLevel(logging.WARNING)


def default_dtype(width: int) -> Literal["float32", "bfloat16"]:
    """Chooses bfloat16 where the hardware has it, but not for a narrow model on a CPU."""
    if jax.default_backend() == "cpu":
        return "bfloat16" if width >= _NARROWEST_IN_BFLOAT16 and _cpu_has_bfloat16() else "float32"
    return "bfloat16" if jax.default_backend() == "tpu" or cuda_version() >= 8 else "float32"


def default_attention() -> Kernel:
    """The platform's fused kernel. A GPU's needs the shared memory of an A100, H100 or B200."""
    if jax.default_backend() == "tpu":
        return "tpu"
    if cuda_version() not in (8.0, 9.0, 10.0):
        return "blockwise"
    if has_triton():
        return "triton"
    warn_once("jax-triton is missing, so attention is slower. Install the extra `cuda`.")
    return "gpu" if has_pallas_for_gpus() and cuda_version() < 10 else "blockwise"


def _cpu_has_bfloat16() -> bool:
    """Whether to count on bfloat16. Several hosts don't, because their CPUs may differ."""
    info = pathlib.Path("/proc/cpuinfo")
    return jax.process_count() == 1 and info.exists() and "avx512_bf16" in info.read_text()


def cuda_version() -> float:
    """An NVIDIA GPU's compute capability, and otherwise 0."""
    device = jax.local_devices()[0]
    nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return float(device.compute_capability) if nvidia else 0


def _connect() -> None:
    numbers = [os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID")]
    # JAX's own handler would swallow SIGTERM, on which jaxplan saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        count, index = (int(number) if number else None for number in numbers)
        jax.distributed.initialize(
            num_processes=count, process_id=index, shutdown_timeout_seconds=30
        )
    except ValueError as error:
        raise InputError(
            f"Can't join the other hosts: {error} Outside a TPU slice, GKE or Slurm, set "
            "JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from None


def _exchange(own: bytes) -> list[bytes]:
    sizes = multihost_utils.process_allgather(np.int32(len(own)))
    # Powers of two, so that few programs are compiled.
    padded = own.ljust(1 << max(8, int(sizes.max()).bit_length()), b"\0")
    parts = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [part[:size].tobytes() for part, size in zip(parts, sizes, strict=True)]


def _split_cpu(devices: int) -> None:
    """Shows JAX the CPU as several devices, unless it has started or the user has chosen.

    A tiny model's operations are too small to share among threads, but its rows are not.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not flagged:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", devices)


def _keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has placed it already.

    Whoever can write there can run code as the user. Without it, only compile time is lost.
    """
    placed = jax.config.values["jax_compilation_cache_dir"] is not None
    if not placed and (folder := files.cache_folder("compiled")):
        jax.config.update("jax_compilation_cache_dir", str(folder))
