"""Whether a run's checkpoints will fit where its workdir is."""

import shutil
from collections.abc import Sequence

import jax

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.model import lora
from jaxplan.model.model import ModelSpec
from jaxplan.pipeline.stages import Stage
from jaxplan.pipeline.workdir import Workdir

_BYTES_A_WEIGHT = 12  # Itself and Adam's two moments.


def require_room(workdir: Workdir, stages: Sequence[Stage], spec: ModelSpec) -> None:
    """Counts one checkpoint for each stage that has yet to begin, which is the least they need."""
    if files.in_bucket(workdir.path):
        return
    names = (stage.name for stage in stages if stage.trains and stage.when)
    left = sum(not (workdir.marker(n) or workdir.checkpoint(n).exists()) for n in names)
    weights = sum(leaf.size for leaf in jax.tree.leaves(lora.split(spec, spec.shapes())[0]))
    needed = left * weights * _BYTES_A_WEIGHT
    free = hosts.on_lead(lambda: shutil.disk_usage(workdir.nearest_folder()).free)
    if free < needed:
        raise InputError(
            f"The checkpoints of this run need at least {needed / 1e9:,.3g} GB, and the disk of "
            f"{workdir.path} has {free / 1e9:,.3g} GB free. Free some, choose another --workdir, "
            "or set lora.rank."
        )
