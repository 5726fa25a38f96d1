"""Tasks in 3D on MuJoCo, as text or as pictures: navigation, a tabletop, and spatial questions."""

import os

from jaxplan.core.errors import InputError
from jaxplan.core.extras import import_extra

GL_FIX = (
    "Install EGL (on Debian: apt install libegl1 libgl1-mesa-dri) and unset MUJOCO_GL, or install "
    "OSMesa (libosmesa6) and set MUJOCO_GL=osmesa. The text environments need neither."
)

try:
    import_extra("mujoco", "mujoco")
except (AttributeError, OSError, RuntimeError) as error:
    # MuJoCo loads the back end that MUJOCO_GL names as it is imported.
    if not (_chosen := os.environ.get("MUJOCO_GL")):
        raise
    raise InputError(f"MuJoCo can't load MUJOCO_GL={_chosen}: {error}. {GL_FIX}") from None
