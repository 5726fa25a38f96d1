"""Translates a Hugging Face `config.json` to a `DecoderConfig`, and back."""

import math
from typing import Any

import numpy as np

from jaxplan.core.errors import InputError
from jaxplan.model.architecture import NO_WINDOW, DecoderConfig

Json = dict[str, Any]

FAMILIES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gemma": "GemmaForCausalLM",
    "gemma2": "Gemma2ForCausalLM",
}
_SIZES = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "mlp_width": "intermediate_size",
    "context": "max_position_embeddings",
    "norm_eps": "rms_norm_eps",
    "tied_head": "tie_word_embeddings",
}
_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_new"), "gelu_tanh"),
    "gelu": "gelu",
}
# Fields that would change what the model computes, and what to do about each.
_MUST_BE_OFF = {
    "quantization_config": "Use the model's unquantised weights.",
    "attention_dropout": "Set it to 0, which changes no prediction.",
    "use_bidirectional_attention": "Use a causal language model.",
    "per_layer_config": "Use a model whose layers are alike.",
}
_ROPE_FIELDS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow"},
}


def decoder_config(stored: Json) -> DecoderConfig:
    """Reads a `config.json`, and refuses what we could not compute as `transformers` does."""
    fields = _with_defaults(stored)
    family = fields["model_type"]
    for name, fix in _MUST_BE_OFF.items():
        if fields.get(name):
            raise InputError(f"jaxplan doesn't support {name}. {fix}")
    fields["head_dim"] = (
        fields.get("head_dim") or fields["hidden_size"] // fields["num_attention_heads"]
    )
    shape = {ours: fields[theirs] for ours, theirs in _SIZES.items()}
    for ours, theirs in _SIZES.items():
        if ours != "tied_head" and not shape[ours] > 0:
            raise InputError(f"{theirs} must be above 0, not {shape[ours]}.")
    shape |= _rope(fields) | {"windows": _windows(fields), "biases": _biases(fields)}
    if family in ("gemma", "gemma2"):
        shape |= {"norm_offset": 1.0, "embedding_scale": shape["width"] ** 0.5}
    if family == "gemma2":
        shape |= {
            "post_norms": True,
            "attention_cap": fields["attn_logit_softcapping"] or 0.0,
            "logit_cap": fields["final_logit_softcapping"] or 0.0,
        }
    shape["score_scale"] *= (
        fields["query_pre_attn_scalar" if family == "gemma2" else "head_dim"] ** -0.5
    )
    key = "hidden_activation" if family == "gemma2" else "hidden_act"
    shape["activation"] = _ACTIVATIONS[_supported(key, fields[key], _ACTIVATIONS)]
    return DecoderConfig(qk_norm=family == "qwen3", **shape)


def exported_config(config: DecoderConfig, origin: Json | None, dtype: str) -> Json:
    """The config that a model came with, brought up to date. Our own tiny models are Qwen3's.

    It has the spellings that both `transformers` 4 and 5 read.
    """
    fields = origin or {
        "model_type": "qwen3",
        "rope_theta": config.rope_theta,
        **{theirs: getattr(config, ours) for ours, theirs in _SIZES.items()},
    }
    if fields["model_type"] == "gemma":  # Version 5 reads its "gelu" as the tanh form, and 4 not.
        fields = fields | {"hidden_act": _with_defaults(fields)["hidden_act"]}
    if "rope_parameters" in fields:  # Version 4 would pass over these, and take its defaults.
        rope = _with_defaults(fields)["rope_parameters"]
        fields = {key: value for key, value in fields.items() if key != "rope_parameters"}
        fields["rope_theta"] = rope.pop("rope_theta")
        fields["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    return fields | {
        "architectures": [FAMILIES[fields["model_type"]]],
        "vocab_size": config.vocab_size,
        "dtype": dtype,
        "torch_dtype": dtype,
    }


def _with_defaults(stored: Json) -> Json:
    """`transformers` fills in each family's defaults, and brings older spellings up to date."""
    from transformers import AutoConfig  # This imports PyTorch where that is installed.

    family = _supported("model_type", stored.get("model_type"), FAMILIES)
    for architecture in stored.get("architectures") or ():
        _supported("architectures", architecture, [FAMILIES[family]])
    try:
        return AutoConfig.for_model(**_copy(stored)).to_dict()
    except Exception as error:  # Its validators raise many kinds.
        raise InputError(" ".join(str(error).split())) from None


def _copy(record: Json) -> Json:
    return {k: _copy(v) if isinstance(v, dict) else v for k, v in record.items()}


def _supported(field: str, value: Any, known: Any) -> Any:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"jaxplan doesn't support {field} {value!r}. It has {', '.join(known)}.")
    return value


def _biases(fields: Json) -> tuple[str, ...]:
    family, attention = fields["model_type"], ("query", "key", "value", "output")
    if family in ("qwen2", "mistral"):
        return attention[:3] if family == "qwen2" else ()
    mlp = ("gate", "up", "down") if family == "llama" and fields["mlp_bias"] else ()
    return (attention if fields["attention_bias"] else ()) + mlp


def _windows(fields: Json) -> tuple[int, ...]:
    if fields["model_type"] in ("llama", "gemma") or not fields["sliding_window"]:
        return ()
    by_kind = {"sliding_attention": fields["sliding_window"], "full_attention": NO_WINDOW}
    kinds = fields.get("layer_types")
    if fields["model_type"] == "mistral":
        if "full_attention" in (kinds or ()):
            raise InputError("jaxplan doesn't support layer_types in a Mistral model.")
        kinds = ["sliding_attention"] * fields["num_hidden_layers"]
    return tuple(by_kind[_supported("layer_types", kind, by_kind)] for kind in kinds or ())


def _rope(fields: Json) -> Json:
    """Scaled RoPE slows low frequencies by `factor`, keeps high ones, and blends in between."""
    rope, half = fields["rope_parameters"], fields["head_dim"] // 2
    kind = _supported("rope_type", rope["rope_type"], _ROPE_FIELDS)
    known = {"rope_type", "type", "rope_theta", "original_max_position_embeddings"}
    for name in sorted(rope.keys() - known - _ROPE_FIELDS[kind]):
        if (name, rope[name]) not in (("partial_rotary_factor", 1), ("truncate", True)):
            raise InputError(f"jaxplan doesn't support {name} in RoPE of type {kind!r}.")
    theta, factor, index = float(rope["rope_theta"]), rope.get("factor") or 1.0, np.arange(half)
    result = {"rope_theta": theta, "score_scale": 1.0}
    if kind == "default":
        return result
    # The turns that the fastest frequency makes over the context before scaling.
    turns = rope.get("original_max_position_embeddings", 0) / (2 * math.pi)
    kept = np.zeros(half)
    if kind == "llama3":
        limits = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.interp(turns * theta ** (-index / half), limits, (0, 1))
    elif kind == "yarn":  # Peng et al. 2023, arXiv 2309.00071
        fast, slow = (
            half * math.log(turns / (rope.get(name) or default), theta)
            for name, default in (("beta_fast", 32), ("beta_slow", 1))
        )
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), 2 * half - 1)
        kept = 1 - np.clip((index - first) / (last - first or 1e-3), 0, 1)
        gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
        result["score_scale"] = gain**2  # It is on both the query and the key.
    return result | {"rope_factors": tuple((kept + (1 - kept) / factor).tolist())}
