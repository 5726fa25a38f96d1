"""A shrunken model of another's family, which stands in for it in a rehearsal."""

import dataclasses
from typing import Any

from jaxplan.model.huggingface.config import decoder_config, exported_config
from jaxplan.model.loading import model_spec
from jaxplan.model.model import Model, new_model
from jaxplan.model.sources import Source

_LAYERS = 2  # Gemma 2 has a layer of each kind by then.
_SIZES = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16}
_SIZES |= {"num_hidden_layers": _LAYERS, "num_attention_heads": 4, "num_key_value_heads": 2}


def stand_in_for(source: Source) -> Model:
    """It has the source's tokenizer and chat template, and random weights."""
    origin: dict[str, Any] = exported_config(source.config, source.origin, "float32") | _SIZES
    if kinds := origin.get("layer_types"):
        origin["layer_types"] = kinds[:_LAYERS]
    chat = source.chat()
    model = new_model(model_spec(decoder_config(origin)), chat.tokenizer, seed=0)
    return dataclasses.replace(model, chat=chat, origin=origin)
