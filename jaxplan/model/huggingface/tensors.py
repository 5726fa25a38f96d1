"""Reads safetensors files a slice at a time, straight to the devices that own each slice."""

import collections
import hashlib
import pathlib
from collections.abc import Sequence

import jax
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface.names import tensor_names

_FLOATS = ("F32", "BF16", "F16")
_TIED_HEAD = "lm_head.weight"
_ROWS_AT_ONCE = 4096


class Tensors:
    """A model's safetensors files. Each is open only while it is read, to keep memory low."""

    def __init__(self, paths: Sequence[pathlib.Path]) -> None:
        self._folder = paths[0].parent
        self._paths: dict[str, pathlib.Path] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            try:
                file = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise InputError(f"Can't read {path}: {error}. Download it again.") from None
            # Older files hold RoPE's frequencies, which follow from the config.
            for name in (name for name in file.offset_keys() if not name.endswith("inv_freq")):
                tensor = file.get_slice(name)
                if tensor.get_dtype() not in _FLOATS:
                    raise InputError(
                        f"{path}: {name} has the type {tensor.get_dtype()}. Use weights in "
                        "float32, bfloat16 or float16."
                    )
                self._paths[name], self._shapes[name] = path, tuple(tensor.get_shape())

    def fingerprint(self) -> bytes:
        """A hash of the weights. Training changes every row of a matrix, so one is enough."""
        digest = hashlib.sha256()
        for name, shape in sorted(self._shapes.items()):
            digest.update(self._slice(name, (slice(0, 1 if len(shape) > 1 else None),)).tobytes())
        return digest.digest()

    def read(self, config: DecoderConfig, shapes: Params) -> Params:
        """Reads the parameters. The host holds one device's part of one of them at a time."""
        targets = flatten_dict(shapes)
        self._check(config, targets)
        progress, params = Progress("loading weights", len(targets)), {}
        for path, target in targets.items():
            owners = collections.defaultdict(list)
            for device, index in target.sharding.addressable_devices_indices_map(
                target.shape
            ).items():
                bounds = tuple(s.indices(n)[:2] for s, n in zip(index, target.shape, strict=True))
                owners[bounds].append(device)
            shards = []
            for bounds, devices in owners.items():
                part = self._part(config, path, [slice(*pair) for pair in bounds], target.dtype)
                shards += jax.block_until_ready([jax.device_put(part, d) for d in devices])
            params[path] = jax.make_array_from_single_device_arrays(
                target.shape, target.sharding, shards
            )
            progress.advance()
        return unflatten_dict(params)

    def _part(
        self, config: DecoderConfig, path: tuple[str, ...], index: list[slice], dtype: np.dtype
    ) -> np.ndarray:
        names, part = tensor_names(config, path), np.zeros([s.stop - s.start for s in index], dtype)
        if path[0] == "layers":
            for layer, name in zip(part, names[index[0]], strict=True):
                layer[...] = self._slice(name, tuple(index[:0:-1])).T
        elif (stop := min(index[0].stop, self._shapes[names[0]][0])) > index[0].start:
            # Rows past the end of the vocabulary stay zero.
            rows = self._slice(names[0], (slice(index[0].start, stop), *index[1:]))
            part[: len(rows)] = rows
        return part

    def _slice(self, name: str, index: tuple[slice, ...]) -> np.ndarray:
        with safetensors.safe_open(self._paths[name], "numpy") as file:
            return file.get_slice(name)[index]

    def _check(self, config: DecoderConfig, targets: dict[tuple[str, ...], jax.Array]) -> None:
        expected: dict[str, tuple[int, ...]] = {}
        for path, target in targets.items():
            shape = target.shape[:0:-1] if path[0] == "layers" else target.shape
            shape = (config.vocab_size, config.width) if path[0] in config.tables else shape
            expected |= dict.fromkeys(tensor_names(config, path), shape)
        fix = "Download the model again, or correct its config.json."
        for name, shape in expected.items():
            if name not in self._shapes:
                raise InputError(f"{self._folder} has no tensor {name}. {fix}")
            if self._shapes[name] != shape:
                raise InputError(
                    f"{self._paths[name]}: {name} has the shape {self._shapes[name]}, and "
                    f"config.json calls for {shape}. {fix}"
                )
        for name in sorted(self._shapes.keys() - expected.keys()):
            if name != _TIED_HEAD:
                raise InputError(f"{self._paths[name]}: config.json has no place for {name}. {fix}")
            if not self._equal(name, tensor_names(config, ("embedding",))[0]):
                raise InputError(
                    f"{self._paths[name]}: {name} differs from the embedding that config.json ties "
                    "it to. Set tie_word_embeddings to false."
                )

    def _equal(self, one: str, other: str) -> bool:
        rows = self._shapes[one][0]
        parts = [(slice(n, min(n + _ROWS_AT_ONCE, rows)),) for n in range(0, rows, _ROWS_AT_ONCE)]
        return self._shapes[one] == self._shapes[other] and all(
            np.array_equal(self._slice(one, part), self._slice(other, part)) for part in parts
        )
