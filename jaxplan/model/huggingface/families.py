"""The model families. Each says how its config makes a layer, and what its tensors are called."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once
from jaxplan.model.huggingface.fields import (
    ALL_FOUR,
    Json,
    activation,
    attention,
    layer_type,
    mlp,
    size,
    supported,
    window,
)
from jaxplan.model.layer import LayerConfig, LayerInput
from jaxplan.model.parts.attention import Rope
from jaxplan.model.parts.base import FeedForward, Mixer
from jaxplan.model.parts.delta_net import DeltaNet
from jaxplan.model.parts.experts import Experts, ParallelExperts, SharedExpert

Names = Mapping[str, str]

# Weights that share a name are joined along their outputs, in the order that they are declared.
_NAMES = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
}
_NORMS_AFTER = {
    "output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "down_norm": "post_feedforward_layernorm",
}
EXPERTS_APART = {f"expert_{n}": f"mlp.experts.{{expert}}.{n}_proj" for n in ("gate", "up", "down")}


def experts_together(module: str) -> Names:
    both = dict.fromkeys(("expert_gate", "expert_up"), f"{module}.gate_up_proj")
    return both | {"expert_down": f"{module}.down_proj"}


@dataclasses.dataclass(frozen=True)
class Wrapper:
    """A multimodal model around a family's, and where `transformers` loads the latter for PEFT."""

    model_type: str
    architecture: str
    loaded_as: str = "model.language_model"


@dataclasses.dataclass(frozen=True)
class Family:
    """`names` are those that differ from Llama's. `Class.name` holds in that mixer's layers."""

    architecture: str
    layer: Callable[[Json, int], LayerConfig]
    names: Names = dataclasses.field(default_factory=dict)
    decoder: Callable[[Json], Json] = lambda _: {}
    wrapper: Wrapper | None = None
    # gpt-oss stores its experts with inputs first, and the gate's outputs between the up's.
    interleaved: bool = False

    def name_of(self, weight: str, mixer: Mixer) -> str:
        names = _NAMES | dict(self.names)
        return names.get(f"{type(mixer).__name__}.{weight}") or names[weight]


def _llama(fields: Json, n: int) -> LayerConfig:
    dense = mlp(fields, bias=fields["mlp_bias"])
    return LayerConfig(mixer=attention(fields, n), feed_forward=dense)


def _mistral(fields: Json, n: int) -> LayerConfig:
    if fields.get("layer_types"):  # `transformers` would give every layer the window all the same.
        supported("layer_types", fields["layer_types"][n], ["sliding_attention"])
    mixer = attention(fields, n, window=window(fields), biases=())
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields))


def _phi3(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, partial_rope=True, window=window(fields), biases=())
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields))


def _smollm3(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, window=window(fields, n))
    if not fields["no_rope_layers"][n]:  # Despite its name, a 1 there means RoPE.
        mixer = dataclasses.replace(mixer, rope=Rope(factors=(0.0,)))
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields, bias=fields["mlp_bias"]))


def _olmo3(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, window=window(fields, n), qk_norm="all heads")
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields), norms="after")


def _qwen2(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, window=window(fields, n), biases=ALL_FOUR[:3])
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields))


def _qwen3(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, window=window(fields, n), qk_norm="each head")
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields))


def _qwen3_moe(fields: Json, n: int) -> LayerConfig:
    mixer = attention(fields, n, window=window(fields), qk_norm="each head")
    is_sparse = (
        n not in fields["mlp_only_layers"] and (n + 1) % size(fields, "decoder_sparse_step") == 0
    )
    if not (is_sparse and _expert_count(fields)):
        return LayerConfig(mixer=mixer, feed_forward=mlp(fields))
    experts = _experts(fields, normalised=fields["norm_topk_prob"])
    return LayerConfig(mixer=mixer, feed_forward=experts)


def _qwen3_5(fields: Json, n: int) -> LayerConfig:
    return LayerConfig(mixer=_qwen3_5_mixer(fields, n), feed_forward=mlp(fields))


def _qwen3_5_moe(fields: Json, n: int) -> LayerConfig:
    both = SharedExpert(
        experts=_experts(fields), mlp=mlp(fields, "shared_expert_intermediate_size")
    )
    return LayerConfig(mixer=_qwen3_5_mixer(fields, n), feed_forward=both)


def _qwen3_5_mixer(fields: Json, n: int) -> Mixer:
    if layer_type(fields, n, "linear_attention") == "full_attention":
        return attention(fields, n, partial_rope=True, qk_norm="each head", gated=True)
    return DeltaNet(
        key_heads=size(fields, "linear_num_key_heads"),
        value_heads=size(fields, "linear_num_value_heads"),
        key_dim=size(fields, "linear_key_head_dim"),
        value_dim=size(fields, "linear_value_head_dim"),
        taps=size(fields, "linear_conv_kernel_dim"),
        activation=activation(fields),
    )


def _qwen3_5_family(
    wrapper_type: str, class_name: str, layer: Callable[[Json, int], LayerConfig], names: Names
) -> Family:
    wrapper = Wrapper(wrapper_type, f"{class_name}ForConditionalGeneration", loaded_as="model")
    return Family(
        f"{class_name}ForCausalLM", layer, names, lambda _: {"norm_offset": 1.0}, wrapper=wrapper
    )


def _gpt_oss(fields: Json, n: int) -> LayerConfig:
    clamped = fields["swiglu_alpha"], fields["swiglu_limit"]
    experts = _experts(fields, width="intermediate_size", bias=True, clamped=clamped)
    mixer = attention(fields, n, window=window(fields, n), sinks=True)
    return LayerConfig(mixer=mixer, feed_forward=experts)


def _gemma(fields: Json, n: int) -> LayerConfig:
    return LayerConfig(mixer=attention(fields, n), feed_forward=mlp(fields))


def _gemma2(fields: Json, n: int, **own: Any) -> LayerConfig:
    own = {"cap": fields["attn_logit_softcapping"] or 0.0, "window": window(fields, n)} | own
    mixer = attention(fields, n, score_scale=size(fields, "query_pre_attn_scalar") ** -0.5, **own)
    return LayerConfig(mixer=mixer, feed_forward=mlp(fields), norms="around")


def _gemma3(fields: Json, n: int) -> LayerConfig:
    if fields["attn_logit_softcapping"]:
        warn_once("As in `transformers`, attn_logit_softcapping has no effect in Gemma 3.")
    return _gemma2(fields, n, qk_norm="each head", cap=0.0)


def _gemma4(fields: Json, n: int) -> LayerConfig:
    """Its last layers take their keys and values from the last earlier layer of their type."""
    types, kind = fields["layer_types"], layer_type(fields, n)
    owners = len(types) - fields["num_kv_shared_layers"]
    source = max((m for m in range(owners) if types[m] == kind), default=None)
    if source is None:
        raise InputError(f"num_kv_shared_layers leaves no layer of type {kind} with keys to share.")
    own = "keys" if fields["attention_k_eq_v"] and kind == "full_attention" else "keys and values"
    mixer = attention(
        fields | _overrides(fields, n),
        n,
        window=window(fields, n),
        score_scale=1.0,
        qk_norm="each head",
        value_norm=True,
        projects=own if n < owners else None,
        source=source if kind in types[owners:] else None,
    )
    dense = mlp(fields)
    if fields["use_double_wide_mlp"] and n >= owners:
        dense = dataclasses.replace(dense, width=2 * dense.width)
    feed_forward: FeedForward = dense
    if fields["enable_moe_block"]:
        experts = _experts(fields, active="top_k_experts", scaled=True)
        feed_forward = ParallelExperts(experts=experts, mlp=dense)
    width = fields["hidden_size_per_layer_input"]
    given = LayerInput(width=width, activation=activation(fields)) if width else None
    return LayerConfig(
        mixer=mixer, feed_forward=feed_forward, norms="around", input=given, scaled=True
    )


def _overrides(fields: Json, n: int) -> Json:
    own = {int(m): each for m, each in (fields.get("per_layer_config") or {}).items()}.get(n, {})
    for name in own:
        supported("in per_layer_config", name, ("head_dim", "num_key_value_heads"))
    return own


def _gemma_decoder(fields: Json) -> Json:
    return {"norm_offset": 1.0, "embedding_scale": fields["hidden_size"] ** 0.5}


def _gemma2_decoder(fields: Json) -> Json:
    return _gemma_decoder(fields) | {"logit_cap": fields["final_logit_softcapping"] or 0.0}


def _expert_count(fields: Json) -> int:
    return fields.get("num_local_experts") or fields.get("num_experts") or 0


def _experts(
    fields: Json,
    width: str = "moe_intermediate_size",
    active: str = "num_experts_per_tok",
    **own: Any,
) -> Experts:
    sizes = {"count": _expert_count(fields), "width": size(fields, width)}
    return Experts(active=size(fields, active), activation=activation(fields), **sizes | own)


_DELTA_NET = {
    **dict.fromkeys(
        ("DeltaNet.query", "DeltaNet.key", "DeltaNet.value"), "linear_attn.in_proj_qkv"
    ),
    **dict.fromkeys(("query_taps", "key_taps", "value_taps"), "linear_attn.conv1d.weight"),
    "DeltaNet.output": "linear_attn.out_proj",
    "strength": "linear_attn.in_proj_b",
    "decay": "linear_attn.in_proj_a",
    "decay_bias": "linear_attn.dt_bias",
    "log_decay_rate": "linear_attn.A_log",
    "output_gate": "linear_attn.in_proj_z",
    "value_norm": "linear_attn.norm",
}
_QWEN3_5_MOE = {
    **_DELTA_NET,
    **experts_together("mlp.experts"),
    **{name: f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down")},
    "router": "mlp.gate.weight",
    "shared_gate": "mlp.shared_expert_gate",
}
_GPT_OSS = {
    **experts_together("mlp.experts"),
    "router": "mlp.router.weight",
    "router_bias": "mlp.router.bias",
    "sinks": "self_attn.sinks",
}
_GEMMA4 = {
    **_NORMS_AFTER,
    **experts_together("experts"),
    "router": "router.proj.weight",
    "router_norm": "router.scale",
    "expert_scale": "router.per_expert_scale",
    "experts_norm": "pre_feedforward_layernorm_2",
    "dense_norm": "post_feedforward_layernorm_1",
    "routed_norm": "post_feedforward_layernorm_2",
    "input_gate": "per_layer_input_gate",
    "input_down": "per_layer_projection",
    "input_norm": "post_per_layer_input_norm",
    "stream_scale": "layer_scalar",
}
_PHI3 = dict.fromkeys(ALL_FOUR[:3], "self_attn.qkv_proj")
_PHI3 |= dict.fromkeys(("gate", "up"), "mlp.gate_up_proj")

FAMILIES = {
    "llama": Family("LlamaForCausalLM", _llama),
    "mistral": Family("MistralForCausalLM", _mistral),
    "phi3": Family("Phi3ForCausalLM", _phi3, _PHI3),
    "smollm3": Family("SmolLM3ForCausalLM", _smollm3),
    "olmo3": Family("Olmo3ForCausalLM", _olmo3, _NORMS_AFTER),
    "qwen2": Family("Qwen2ForCausalLM", _qwen2),
    "qwen3": Family("Qwen3ForCausalLM", _qwen3),
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM", _qwen3_moe, EXPERTS_APART | {"router": "mlp.gate.weight"}
    ),
    "qwen3_5_text": _qwen3_5_family("qwen3_5", "Qwen3_5", _qwen3_5, _DELTA_NET),
    "qwen3_5_moe_text": _qwen3_5_family("qwen3_5_moe", "Qwen3_5Moe", _qwen3_5_moe, _QWEN3_5_MOE),
    "gpt_oss": Family("GptOssForCausalLM", _gpt_oss, _GPT_OSS, interleaved=True),
    "gemma": Family("GemmaForCausalLM", _gemma, decoder=_gemma_decoder),
    "gemma2": Family("Gemma2ForCausalLM", _gemma2, _NORMS_AFTER, decoder=_gemma2_decoder),
    "gemma3_text": Family(
        "Gemma3ForCausalLM",
        _gemma3,
        _NORMS_AFTER,
        decoder=_gemma2_decoder,
        wrapper=Wrapper("gemma3", "Gemma3ForConditionalGeneration"),
    ),
    "gemma4_text": Family(
        "Gemma4ForCausalLM",
        _gemma4,
        _GEMMA4,
        decoder=lambda fields: _gemma2_decoder(fields) | {"norm_offset": 0.0},
        wrapper=Wrapper("gemma4", "Gemma4ForConditionalGeneration"),
    ),
}
