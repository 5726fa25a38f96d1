"""A shrunken model of another's family, which stands in for it in a rehearsal."""

import dataclasses

from jaxplan.model.huggingface.config import decoder_config, exported_config, with_defaults
from jaxplan.model.loading import model_spec
from jaxplan.model.model import Model, new_model
from jaxplan.model.sources import Source

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "global_head_dim": 32}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_global_key_value_heads": 2}
_SIZES |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "hidden_size_per_layer_input": 8}
_SIZES |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "moe_intermediate_size": 32}
_SIZES |= {"num_experts": 8, "num_local_experts": 8, "shared_expert_intermediate_size": 32}
_SIZES |= {"num_experts_per_tok": 2, "top_k_experts": 2}
# A config may leave these out, and get sizes that follow from the others or are very large.
_IMPLIED = ("head_dim", "global_head_dim")


def stand_in_for(source: Source) -> Model:
    """It has the source's tokenizer, chat template and types of layer, and random weights."""
    origin = with_defaults(exported_config(source.config, source.origin, "float32"))
    origin |= {key: size for key, size in _SIZES.items() if origin.get(key) or key in _IMPLIED}
    origin.pop("per_layer_config", None)
    types = list(dict.fromkeys(origin.get("layer_types") or ()))
    if origin.get("num_kv_shared_layers"):
        origin["num_kv_shared_layers"], types = len(types), types * 2
    origin["num_hidden_layers"] = layers = max(len(types), 2)
    if types:
        origin["layer_types"] = (types * 2)[:layers]
    rope = origin["rope_parameters"]
    for name in rope.keys() & {"short_factor", "long_factor"}:
        rope[name] = rope[name][: int(_SIZES["head_dim"] * rope["partial_rotary_factor"]) // 2]
    chat = source.chat()
    model = new_model(model_spec(decoder_config(origin)), chat.tokenizer, seed=0)
    return dataclasses.replace(model, chat=chat, origin=origin)
