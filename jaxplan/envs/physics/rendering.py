"""Draws stages without a display. All the episodes of a process share one OpenGL context."""

import concurrent.futures
import ctypes.util
import functools
import importlib
import os
import sys
import warnings
from typing import Any

import mujoco
import numpy as np
from PIL import Image

from jaxplan.core.errors import InputError
from jaxplan.envs.physics import GL_FIX
from jaxplan.envs.physics.sight import Camera, Stage

SIDE = 256
_MOST_GEOMS = 200
# A context needs only the buffer's size from a model, since no stage has a mesh or a texture.
_BUFFERS = f"""\
<mujoco><visual>
  <global offwidth="{SIDE}" offheight="{SIDE}"/>
  <quality shadowsize="0" offsamples="4" numslices="20" numstacks="12" numquads="1"/>
</visual></mujoco>"""
# A context is current in one thread, but episodes may be stepped from any.
_GL_THREAD = concurrent.futures.ThreadPoolExecutor(1, "jaxplan-gl")


def drawn(stage: Stage, camera: Camera) -> Image.Image:
    return _GL_THREAD.submit(lambda: _painter().draw(stage, camera)).result()


def require_rendering() -> None:
    """Raises an `InputError` if this machine can't draw."""
    _GL_THREAD.submit(_painter).result()


def _context_class() -> Any:
    if os.environ.get("MUJOCO_GL") or sys.platform != "linux":
        return mujoco.GLContext
    # MuJoCo's own default needs a display. PyOpenGL binds to one back end for good, so pick one.
    for library in ("EGL", "OSMesa"):
        if ctypes.util.find_library(library):
            return importlib.import_module(f"mujoco.{library.lower()}").GLContext
    raise OSError("neither EGL nor OSMesa is installed")


class _Painter:
    def __init__(self) -> None:
        self._gl = _context_class()(SIDE, SIDE)
        self._gl.make_current()
        model = mujoco.MjModel.from_xml_string(_BUFFERS)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def draw(self, stage: Stage, camera: Camera) -> Image.Image:
        view, scene = mujoco.MjvCamera(), mujoco.MjvScene(stage.model, _MOST_GEOMS)
        view.azimuth, view.elevation, view.distance = camera.yaw, camera.pitch, 1.0
        view.lookat = camera.position + camera.axes()[2]
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            stage.model, stage.data(), mujoco.MjvOption(), None, view, everything, scene
        )
        for eye in scene.camera:
            eye.frustum_top = eye.frustum_near * np.tan(np.radians(camera.field / 2))
            eye.frustum_bottom = -eye.frustum_top
        # A shadow would show a hidden object that the text leaves out.
        scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        pixels, frame = np.empty((SIDE, SIDE, 3), np.uint8), mujoco.MjrRect(0, 0, SIDE, SIDE)
        mujoco.mjr_render(frame, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, frame, self._context)
        return Image.fromarray(pixels[::-1])


@functools.cache
def _painter() -> _Painter:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", module="glfw")  # It only warns that it has failed.
            return _Painter()
    except Exception as error:  # Each back end fails with errors of its own kinds.
        chosen = os.environ.get("MUJOCO_GL")
        setting = f"MUJOCO_GL={chosen}" if chosen else "MUJOCO_GL unset"
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"MuJoCo can't draw with {setting}: {cause}. {GL_FIX}") from None
