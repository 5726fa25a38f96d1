"""A model's safetensors files, under the names and in the types of a plain language model."""

import hashlib
import pathlib
import re
from collections.abc import Sequence

import numpy as np
import safetensors

from jaxplan.core.errors import InputError

_FLOATS = ("F32", "BF16", "F16")
# What text doesn't go through: RoPE's stored frequencies, towers, and a head for drafts.
_UNUSED = re.compile(
    r".*inv_freq|mtp\..*|(base_model\.model\.)?"
    r"(model\.)?(visual|(vision|audio)_tower|multi_modal_projector|embed_(vision|audio))\..*"
)
_JOINED, _JOINED_ROWS = re.compile("qkv|gate_up"), 64
_WRAPPED = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
# MXFP4 has a byte for two of these, and an exponent for each block of 16 bytes.
_BLOCKS, _SCALES, _BLOCK = "_blocks", "_scales", 32
_FP4 = np.array([sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


def plain_name(stored: str) -> str:
    return _WRAPPED.sub("", stored)


def _sampled(name: str, shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    whole = [slice(0, size) for size in shape]
    if len(shape) == 3:  # Each expert's first and last rows.
        return [(whole[0], slice(n, n + 1), whole[2]) for n in (0, shape[1] - 1)]
    if len(shape) == 2:
        rows = np.linspace(0, shape[0] - 1, _JOINED_ROWS if _JOINED.search(name) else 1, dtype=int)
        return [(slice(n, n + 1),) for n in rows.tolist()]
    return [tuple(whole)]


class Tensors:
    """Each file is open only while it is read, to keep memory low."""

    def __init__(self, paths: Sequence[pathlib.Path]) -> None:
        self.folder = paths[0].parent
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._stored: dict[str, tuple[pathlib.Path, str]] = {}
        for path in paths:
            try:
                file = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise InputError(f"Can't read {path}: {error}. Download it again.") from None
            for stored in (name for name in file.offset_keys() if not _UNUSED.fullmatch(name)):
                tensor, name = file.get_slice(stored), plain_name(stored)
                allowed = ("U8",) if name.endswith((_BLOCKS, _SCALES)) else _FLOATS
                if tensor.get_dtype() not in allowed:
                    raise InputError(
                        f"{path}: {stored} has the type {tensor.get_dtype()}. Use weights in "
                        "float32, bfloat16 or float16."
                    )
                self._stored[name], self.shapes[name] = (path, stored), tuple(tensor.get_shape())
        for name in [name.removesuffix(_BLOCKS) for name in self.shapes if name.endswith(_BLOCKS)]:
            self._add_mxfp4(name)

    def where(self, name: str) -> str:
        path, stored = self._stored.get(name) or self._stored[name + _BLOCKS]
        return f"{path}: {stored}"

    def fingerprint(self) -> bytes:
        """A hash of the weights. Training changes every row of a matrix, so one is enough.

        A tensor that holds several matrices gives rows of each.
        """
        digest = hashlib.sha256()
        for name, shape in sorted(self.shapes.items()):
            for index in _sampled(name, shape):
                digest.update(self.read(name, index).tobytes())
        return digest.digest()

    def read(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        whole = tuple(slice(each.start, each.stop) for each in index)
        part = self._slice(name, whole) if name in self._stored else self._from_mxfp4(name, *whole)
        return part[tuple(slice(None, None, each.step) for each in index)]

    def _slice(self, name: str, index: tuple[slice, ...]) -> np.ndarray:
        path, stored = self._stored[name]
        with safetensors.safe_open(path, "numpy") as file:
            tensor = file.get_slice(stored)
            sizes = zip(index, tensor.get_shape(), strict=False)
            return tensor[tuple(slice(*each.indices(n)[:2]) for each, n in sizes) or slice(None)]

    def _add_mxfp4(self, name: str) -> None:
        blocks = self.shapes.pop(name + _BLOCKS)
        if self.shapes.pop(name + _SCALES, None) != blocks[:3] or blocks[3:] != (_BLOCK // 2,):
            raise InputError(
                f"{self.where(name)} needs blocks of {_BLOCK // 2} bytes, and a scale for each in "
                f"{name}{_SCALES}. Download the model again."
            )
        self.shapes[name] = (blocks[0], _BLOCK * blocks[2], blocks[1])

    def _from_mxfp4(self, name: str, experts: slice, inputs: slice, outputs: slice) -> np.ndarray:
        first = inputs.start // _BLOCK
        index = (experts, outputs, slice(first, -(-inputs.stop // _BLOCK)))
        blocks, scales = (self._slice(name + part, index) for part in (_BLOCKS, _SCALES))
        pairs = _FP4[np.stack([np.arange(256) & 15, np.arange(256) >> 4], axis=-1)][blocks]
        values = np.ldexp(pairs, scales.astype(np.int32)[..., None, None] - 127)
        rows = values.reshape(*scales.shape[:2], -1).swapaxes(1, 2)
        return rows[:, inputs.start - first * _BLOCK : inputs.stop - first * _BLOCK]
