"""The accelerators that jaxplan knows, with their makers' figures for one chip."""

import dataclasses
import functools
import os
import re
import timeit
from typing import NamedTuple

import jax
import numpy as np

from jaxplan.core.errors import InputError
from jaxplan.model.matmul import einsum

GIB = 1 << 30
# A TPU's runtime keeps some memory. On a GPU jaxplan sets this share, as JAX would take only 75%.
USABLE_SHARE = {"tpu": 0.96, "gpu": 0.92, "cpu": 1.0}
_MATMULS = 6


class Accelerator(NamedTuple):
    """One kind of device. `kind` matches JAX's `device_kind`, `flops` is for dense bfloat16, and
    `bandwidth` is the memory's, in bytes a second."""

    kind: str
    platform: str
    memory: float
    flops: float
    bandwidth: float
    per_host: int
    cores: int = 1  # The names of v4 and v5p slices count cores, of which a chip has two.
    # JAX takes each half of a TPU7x for a device, and a slice's name counts those.
    chips: float = 1


ACCELERATORS = {
    "v4": Accelerator("TPU v4$", "tpu", 32 * GIB, 275e12, 1.2e12, per_host=4, cores=2),
    "v5e": Accelerator("TPU v5( lite|e)", "tpu", 16 * GIB, 197e12, 0.82e12, per_host=4),
    "v5p": Accelerator("TPU v5p?$", "tpu", 95 * GIB, 459e12, 2.77e12, per_host=4, cores=2),
    "v6e": Accelerator("TPU v6( lite|e)", "tpu", 32 * GIB, 918e12, 1.64e12, per_host=4),
    "tpu7x": Accelerator("TPU7x", "tpu", 96 * GIB, 1155e12, 3.7e12, per_host=8, chips=0.5),
    "a100": Accelerator("A100.*80GB", "gpu", 80 * GIB, 312e12, 2.04e12, per_host=8),
    "a100-40gb": Accelerator("A100.*40GB", "gpu", 40 * GIB, 312e12, 1.56e12, per_host=8),
    "h100": Accelerator("H100.*HBM3", "gpu", 79.6 * GIB, 989e12, 3.35e12, per_host=8),
    "h200": Accelerator("H200$", "gpu", 140 * GIB, 989e12, 4.8e12, per_host=8),
    "b200": Accelerator(" B200$", "gpu", 179 * GIB, 2250e12, 7.7e12, per_host=8),
}
_ALIASES = {"v5litepod": "v5e", "a100-80gb": "a100", "v7x": "tpu7x"}


@dataclasses.dataclass(frozen=True)
class Machine:
    accelerator: Accelerator
    devices: int

    @property
    def chips(self) -> float:
        return self.devices * self.accelerator.chips

    @property
    def usable_memory(self) -> float:
        return self.accelerator.memory * USABLE_SHARE[self.accelerator.platform]

    @property
    def per_host(self) -> int:
        """The chips on a host. Up to eight v5e or v6e chips are one host, and more have four."""
        one_host = self.devices <= 8 and self.accelerator.cores == 1
        return self.devices if one_host else min(self.devices, self.accelerator.per_host)


def machine(name: str) -> Machine:
    """Parses a name such as `v6e-8` or `h100-16`. Without a number it is one device.

    A kind may also be as its driver names it. `cpu` is this machine's, whose speed is measured.
    """
    if name == "cpu":
        device = jax.devices("cpu")[0]
        flops = max(peak_flops(device, dtype) for dtype in ("float32", "bfloat16"))
        return Machine(Accelerator("cpu", "cpu", memory_of(device), flops, 0, per_host=1), 1)
    parts = re.fullmatch(r"(.*?)(?:[-x]([1-9]\d*))?", name.lower(), re.DOTALL)
    kind, size = parts.groups() if parts else ("", None)
    driven = (each for each in ACCELERATORS.values() if re.search(each.kind, kind, re.IGNORECASE))
    if not (accelerator := ACCELERATORS.get(_ALIASES.get(kind, kind)) or next(driven, None)):
        raise InputError(
            f"Unknown devices {name!r}. Write a kind and a number, such as v6e-8 or h100-8. "
            f"The kinds are {', '.join(ACCELERATORS)} and cpu."
        )
    found = Machine(accelerator, int(size) // accelerator.cores if size else 1)
    if (size and int(size) % accelerator.cores) or found.devices % found.per_host:
        raise InputError(
            f"{name} is not a whole number of chips and hosts. Try {kind}-8 or {kind}-16."
        )
    return found


def this_machine() -> Machine:
    """The devices of this run, with no figure for their speed."""
    device, per_host = jax.local_devices()[0], jax.local_device_count()
    memory = memory_of(device) / USABLE_SHARE[device.platform]
    chip = Accelerator(device.device_kind, device.platform, memory, 0, 0, per_host)
    return Machine(chip, jax.device_count())


def memory_of(device: jax.Device) -> int:
    of_the_host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (device.memory_stats() or {}).get("bytes_limit", of_the_host)


@functools.cache
def peak_flops(device: jax.Device, dtype: str) -> float:
    """A device's peak rate: its maker's figure in bfloat16, or else the best one measured here."""
    for accelerator in ACCELERATORS.values():
        if dtype == "bfloat16" and re.search(accelerator.kind, device.device_kind):
            return accelerator.flops
    size = 1024 if device.platform == "cpu" else 4096
    matrix = jax.device_put(
        np.random.default_rng(0).normal(size=(size, size)).astype(dtype), device
    )

    @jax.jit
    def multiply(matrix: jax.Array) -> jax.Array:
        """In one call, so that neither dispatch nor fresh memory counts."""

        def once(_: int, x: jax.Array) -> jax.Array:
            return einsum("mk,kn->mn", x, matrix, dtype) * size**-0.5

        return jax.lax.fori_loop(0, _MATMULS, once, matrix)

    seconds = timeit.repeat(lambda: multiply(matrix).block_until_ready(), number=1, repeat=7)
    return _MATMULS * 2 * size**3 / min(seconds)
