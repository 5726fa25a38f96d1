"""Reads the fields of a `config.json` that many families share."""

import math
from typing import Any

import numpy as np

from jaxplan.core.errors import InputError
from jaxplan.model.parts.attention import NO_WINDOW, Attention, Rope
from jaxplan.model.parts.base import Activation
from jaxplan.model.parts.mlp import Mlp

Json = dict[str, Any]

ALL_FOUR = ("query", "key", "value", "output")
_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_new"), "gelu_tanh"),
    "gelu": "gelu",
}
_ROPE_FIELDS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "truncate"},
    "longrope": {"factor", "attention_factor", "short_factor", "long_factor"},
    "proportional": {"factor", "partial_rotary_factor"},
}
# Text has the same position along each of the axes that images are given.
_FOR_ANY_ROPE = {"rope_type", "type", "rope_theta", "original_max_position_embeddings"}
_FOR_ANY_ROPE |= {"mrope_section", "mrope_interleaved"}


def supported(field: str, value: Any, known: Any) -> Any:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"jaxplan doesn't support {field} {value!r}. It has {', '.join(known)}.")
    return value


def size(fields: Json, name: str) -> Any:
    if not isinstance(value := fields.get(name), int | float) or value <= 0:
        raise InputError(f"{name} must be above 0, not {value}.")
    return value


def activation(fields: Json) -> Activation:
    key = (
        "hidden_activation"
        if fields["model_type"].startswith(("gemma2", "gemma3", "gemma4"))
        else "hidden_act"
    )
    return _ACTIVATIONS[supported(key, fields[key], _ACTIVATIONS)]


def mlp(fields: Json, width: str = "intermediate_size", **own: Any) -> Mlp:
    return Mlp(width=size(fields, width), activation=activation(fields), **own)


def layer_type(fields: Json, layer: int, other: str = "sliding_attention") -> str:
    return supported("layer_types", fields["layer_types"][layer], ("full_attention", other))


def window(fields: Json, layer: int | None = None) -> int:
    """That of a layer, by its type, or without one that of all layers."""
    slides = layer is None or layer_type(fields, layer) == "sliding_attention"
    return (slides and fields["sliding_window"]) or NO_WINDOW


def attention(fields: Json, layer: int, *, partial_rope: bool = False, **own: Any) -> Attention:
    """`partial_rope` is for the families that can leave the end of each head unrotated."""
    heads, settings = size(fields, "num_attention_heads"), dict(fields["rope_parameters"])
    head_dim = fields.get("head_dim") or size(fields, "hidden_size") // heads
    if "rope_type" not in settings:
        settings = dict(settings[layer_type(fields, layer)])
        if "truncate" in settings and not settings["truncate"]:
            raise InputError("jaxplan doesn't support truncate in RoPE for one type of layer.")
    rotated = int(head_dim * (settings.pop("partial_rotary_factor", 1) if partial_rope else 1))
    usual = {
        "heads": heads,
        "kv_heads": size(fields, "num_key_value_heads"),
        "head_dim": head_dim,
        "rope": _rope(settings, rotated // 2, fields["max_position_embeddings"]),
        "rotated": None if rotated == head_dim else rotated,
        "biases": ALL_FOUR if fields.get("attention_bias") else (),
    }
    return Attention(**usual | own)


def _rope(rope: Json, half: int, context: int) -> Rope:
    """Scaled RoPE slows low frequencies by `factor`, keeps high ones, and blends in between."""
    kind = supported("rope_type", rope["rope_type"], _ROPE_FIELDS)
    for name in sorted(rope.keys() - _FOR_ANY_ROPE - _ROPE_FIELDS[kind]):
        if (name, rope[name]) not in (("partial_rotary_factor", 1), ("truncate", True)):
            raise InputError(f"jaxplan doesn't support {name} in RoPE of type {kind!r}.")
    theta, index = float(rope["rope_theta"]), np.arange(half)
    if kind == "default":
        return Rope(theta=theta)
    first_context = rope.get("original_max_position_embeddings") or context
    factor = rope.get("factor") or (context / first_context if kind in ("yarn", "longrope") else 1)
    if kind == "longrope":
        return _long_rope(rope, half, factor, first_context)
    # The turns that the fastest frequency makes over the context before scaling.
    turns, kept, gain = first_context / (2 * math.pi), np.zeros(half), 1.0
    if kind == "llama3":
        limits = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.interp(turns * theta ** (-index / half), limits, (0, 1))
    elif kind == "yarn":  # Peng et al. 2023, arXiv 2309.00071
        fast, slow = (
            half * math.log(turns / (rope.get(name) or default), theta)
            for name, default in (("beta_fast", 32), ("beta_slow", 1))
        )
        if rope.get("truncate", True):
            fast, slow = math.floor(fast), math.ceil(slow)
        first, last = max(fast, 0), min(slow, 2 * half - 1)
        kept = 1 - np.clip((index - first) / (last - first or 1e-3), 0, 1)
        gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
    turning = index < int(rope.get("partial_rotary_factor", 1) * half)
    factors = turning * (kept + (1 - kept) / factor)
    return Rope(theta=theta, factors=tuple(factors.tolist()), gain=gain)


def _long_rope(rope: Json, half: int, factor: float, first_context: int) -> Rope:
    for name in ("short_factor", "long_factor"):
        if len(rope[name]) != half:
            raise InputError(f"{name} must have {half} numbers, not {len(rope[name])}.")
    return Rope(
        theta=float(rope["rope_theta"]),
        factors=tuple(1 / each for each in rope["short_factor"]),
        long_factors=tuple(1 / each for each in rope["long_factor"]),
        short_context=first_context,
        gain=rope.get("attention_factor") or math.sqrt(1 + math.log(max(factor, 1), first_context)),
    )
