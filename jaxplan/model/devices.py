"""What depends on the hardware: the compute type, CPU devices, the cache of compiled programs."""

import contextlib
import os
import pathlib
from typing import Literal

import jax


def default_dtype() -> Literal["float32", "bfloat16"]:
    """bfloat16 on accelerators that have it. CPUs may emulate it, a hundred times more slowly."""
    device = jax.devices()[0]
    modern_gpu = device.platform == "gpu" and float(getattr(device, "compute_capability", 0)) >= 8
    return "bfloat16" if device.platform == "tpu" or modern_gpu else "float32"


def split_cpu(devices: int) -> None:
    """Shows JAX the CPU as several devices, unless it has started or the user has chosen.

    A tiny model's operations are too small to share among threads, but its rows are not.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not flagged:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", devices)


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has placed it already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache"
        folder = pathlib.Path(home, "jaxplan", "compiled")
        try:
            # Whoever can write here can run code as the user.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home costs compile time and nothing else.
        jax.config.update("jax_compilation_cache_dir", str(folder))
