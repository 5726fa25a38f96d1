"""What depends on the hardware: the default compute type, and the cache of compiled programs."""

import os
import pathlib
from typing import Literal

import jax


def default_dtype() -> Literal["float32", "bfloat16"]:
    """bfloat16 on accelerators that have it. CPUs may emulate it, a hundred times more slowly."""
    device = jax.devices()[0]
    modern_gpu = device.platform == "gpu" and float(getattr(device, "compute_capability", 0)) >= 8
    return "bfloat16" if device.platform == "tpu" or modern_gpu else "float32"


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
