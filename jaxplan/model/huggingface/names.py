"""The names that `transformers` gives our parameters."""

from jaxplan.model.architecture import DecoderConfig

MODULES = {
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
TABLES = {"embedding": "model.embed_tokens", "head": "lm_head"}

# Gemma 2 gives the name of the others' `mlp_norm` to another norm.
_WITH_POST_NORMS = {
    "output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "down_norm": "post_feedforward_layernorm",
}
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "lora_a": "lora_A.weight",
    "lora_b": "lora_B.weight",
}


def tensor_names(config: DecoderConfig, path: tuple[str, ...]) -> list[str]:
    """A parameter's name in `transformers`, or for a stacked one its name in each layer."""
    match path:
        case ("layers", module, leaf):
            theirs = (MODULES | (_WITH_POST_NORMS if config.post_norms else {}))[module]
            return [f"model.layers.{n}.{theirs}.{_LEAVES[leaf]}" for n in range(config.layers)]
        case ("final_norm", _):
            return ["model.norm.weight"]
        case (rows,) if rows.endswith("_rows"):
            return [f"{TABLES[rows.removesuffix('_rows')]}.token_adapter.trainable_tokens_delta"]
    return [f"{TABLES[path[0]]}.weight"]
