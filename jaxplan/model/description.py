"""A `DecoderConfig` as JSON. A part is stored with its class's name, which therefore stays."""

import dataclasses
from typing import Any

from jaxplan.model.architecture import Adapter, DecoderConfig, dense_config
from jaxplan.model.layer import LayerConfig, LayerInput
from jaxplan.model.parts.attention import Attention, Rope
from jaxplan.model.parts.delta_net import DeltaNet
from jaxplan.model.parts.experts import Experts, ParallelExperts, SharedExpert
from jaxplan.model.parts.mlp import Mlp

_PARTS = (Attention, Rope, DeltaNet, Mlp, Experts, SharedExpert, ParallelExperts)
_CLASSES = {cls.__name__: cls for cls in (*_PARTS, LayerConfig, LayerInput)}


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        named = {"class": name} if (name := type(value).__name__) in _CLASSES else {}
        return named | {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return list(map(to_json, value)) if isinstance(value, tuple) else value


def from_json(record: dict[str, Any]) -> DecoderConfig:
    """Raises `TypeError` for a field or a part that is unknown."""
    fields = _read(record)
    if fields.get("adapter"):
        fields["adapter"] = Adapter(**fields["adapter"])
    return DecoderConfig(**fields) if "kinds" in fields else dense_config(**fields)


def _read(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_read, value))
    if not isinstance(value, dict):
        return value
    fields = {key: _read(each) for key, each in value.items()}
    if (name := fields.pop("class", None)) and name not in _CLASSES:
        raise TypeError(f"there is no part {name!r}")
    return _CLASSES[name](**fields) if name else fields
