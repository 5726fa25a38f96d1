"""Translates a Hugging Face `config.json` to a `DecoderConfig`, and back."""

import copy
import dataclasses
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.huggingface.families import FAMILIES, Family
from jaxplan.model.huggingface.fields import Json, size, supported
from jaxplan.model.parts.attention import Attention

_WRAPPERS = {own.wrapper.model_type: name for name, own in FAMILIES.items() if own.wrapper}
_DROPOUT = "Set it to 0, which changes no prediction."
# Fields that would change what the model computes, and what to do about each.
_MUST_BE_OFF = {
    "quantization_config": "Use the model's unquantised weights.",
    **dict.fromkeys(("attention_dropout", "resid_pdrop", "embd_pdrop"), _DROPOUT),
    "use_bidirectional_attention": "Use a causal language model.",
    "per_layer_config": "Use a model whose layers are alike.",
}


def decoder_config(stored: Json) -> DecoderConfig:
    """Reads a `config.json`, and refuses what we could not compute as `transformers` does."""
    fields, family = with_defaults(text_config(stored)), family_of(stored)
    _refuse_unsupported(fields, stored.get("quantization_config"))
    layers = [family.layer(fields, n) for n in range(size(fields, "num_hidden_layers"))]
    context = size(fields, "max_position_embeddings")
    config = DecoderConfig.of(
        layers,
        vocab_size=size(fields, "vocab_size"),
        width=size(fields, "hidden_size"),
        context=context,
        norm_eps=size(fields, "rms_norm_eps"),
        tied_head=fields["tie_word_embeddings"],
        **family.decoder(fields),
    )
    if config.input_width and fields["vocab_size_per_layer_input"] != config.vocab_size:
        raise InputError("jaxplan needs vocab_size_per_layer_input to equal vocab_size.")
    is_balanced = config.experts and fields.get("output_router_logits")
    return dataclasses.replace(
        config,
        context=min(context, short_context(config) or context),
        balancing=fields.get("router_aux_loss_coef", 0.0) if is_balanced else 0.0,
    )


def short_context(config: DecoderConfig) -> int:
    """The length beyond which the model's positions change, or 0 if they never do."""
    mixers = [kind.mixer for kind in config.kinds]
    return max((m.rope.short_context for m in mixers if isinstance(m, Attention)), default=0)


def family_of(origin: Json | None) -> Family:
    """Our own tiny models, which have no origin, are Qwen 3's."""
    return FAMILIES[text_config(origin)["model_type"] if origin else "qwen3"]


def is_wrapped(origin: Json | None) -> bool:
    return bool(origin and origin.get("model_type") in _WRAPPERS)


def text_config(stored: Json) -> Json:
    """The config itself, or that of the language model within a multimodal one."""
    name = supported("model_type", stored.get("model_type"), [*FAMILIES, *_WRAPPERS])
    family = FAMILIES[_WRAPPERS.get(name, name)]
    wrapper = family.wrapper if name in _WRAPPERS else None
    for architecture in stored.get("architectures") or ():
        supported("architectures", architecture, [(wrapper or family).architecture])
    if not wrapper:
        return stored
    if not isinstance(inner := stored.get("text_config"), dict):
        raise InputError(f"A {name} model needs its language model's fields in text_config.")
    supported("text_config.model_type", inner.get("model_type", _WRAPPERS[name]), [_WRAPPERS[name]])
    outer = {key: stored[key] for key in ("tie_word_embeddings",) if stored.get(key) is not None}
    if name == "gemma3" and inner.get("final_logit_softcapping"):
        warn_once("As in `transformers`, final_logit_softcapping has no effect in a gemma3 model.")
        outer["final_logit_softcapping"] = None
    return inner | outer | {"model_type": _WRAPPERS[name], "architectures": [family.architecture]}


def exported_config(config: DecoderConfig, origin: Json | None, dtype: str) -> Json:
    """The config of the language model that a model came with, brought up to date.

    It has the spellings that both `transformers` 4 and 5 read.
    """
    fields = dict(text_config(origin)) if origin else _tiny_fields(config)
    fields.pop("quantization_config", None)
    fields.pop("auto_map", None)  # It names code that is not exported.
    if fields["model_type"] == "gemma":  # Version 5 reads its "gelu" as the tanh form, and 4 not.
        fields["hidden_act"] = with_defaults(fields)["hidden_act"]
    if fields.get("rope_parameters"):  # Version 4 would pass over these, and take its defaults.
        fields = _with_older_rope(fields)
    if config.input_width:
        fields["vocab_size_per_layer_input"] = config.vocab_size
    return fields | {
        "architectures": [family_of(origin).architecture],
        "vocab_size": config.vocab_size,
        "dtype": dtype,
        "torch_dtype": dtype,
    }


def _with_older_rope(fields: Json) -> Json:
    rope, name = with_defaults(fields)["rope_parameters"], fields["model_type"]
    older = {key: value for key, value in fields.items() if key != "rope_parameters"}
    if name == "gemma3_text" and rope["sliding_attention"]["rope_type"] == "default":
        older["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    if name == "olmo3":  # Version 4 has one theta, and scales only the layers with no window.
        full = dict(rope["full_attention"])
        theta, scaling = full.pop("rope_theta"), None if full["rope_type"] == "default" else full
        return fields | {"rope_theta": theta, "rope_scaling": scaling}
    if "rope_type" not in rope or name.startswith("qwen3_5"):  # Version 4 has no such model.
        return fields
    older["rope_theta"] = rope.pop("rope_theta")
    if "partial_rotary_factor" in rope:
        older["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    return older | {"rope_scaling": None if rope["rope_type"] == "default" else rope}


def _tiny_fields(config: DecoderConfig) -> Json:
    attention, matrices = config.kinds[0].mixer, dict(config.matrices())
    assert isinstance(attention, Attention)
    return {
        "model_type": "qwen3",
        "rope_theta": attention.rope.theta,
        "hidden_size": config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "head_dim": attention.head_dim,
        "intermediate_size": matrices["up"].outputs,
        "max_position_embeddings": config.context,
        "rms_norm_eps": config.norm_eps,
        "tie_word_embeddings": config.tied_head,
    }


def _refuse_unsupported(fields: Json, quantisation: Any) -> None:
    name, fields = fields["model_type"], fields | {"quantization_config": quantisation}
    if (
        name == "gpt_oss"
        and isinstance(quantisation, dict)
        and quantisation.get("quant_method") == "mxfp4"
    ):
        del fields["quantization_config"]
    if name == "gemma4_text":  # Its family reads the first, and text has no use for the second.
        fields["per_layer_config"] = None
        fields["use_bidirectional_attention"] = fields["use_bidirectional_attention"] == "all"
    for field, fix in _MUST_BE_OFF.items():
        if fields.get(field):
            raise InputError(f"jaxplan doesn't support {field}. {fix}")
    if fields.get("is_causal") is False:
        raise InputError("jaxplan doesn't support is_causal=false. Use a causal language model.")


def with_defaults(fields: Json) -> Json:
    """`transformers` fills in each family's defaults, and brings older spellings up to date."""
    from transformers import AutoConfig  # This imports PyTorch where that is installed.

    try:
        return AutoConfig.for_model(**copy.deepcopy(fields)).to_dict()
    except Exception as error:  # Its validators raise many kinds.
        raise InputError(" ".join(str(error).split())) from None
