"""Writes SmolVLM-256M-Instruct as the two files that llama.cpp serves a vision model from."""

import json
import math
import pathlib
import sys

import gguf

from benchmarks.peers.sides import to_gguf

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_KINDS = gguf.GGMLQuantizationType


def write(folder, tile=512):
    """Returns the files for --model and --mmproj. The model was trained on tiles of 512 pixels."""
    source = to_gguf.downloaded(MODEL)
    config, preprocessor = (
        json.loads((source / f"{name}.json").read_text())
        for name in ("config", "preprocessor_config")
    )
    text, vision = {}, {}
    for name, array in to_gguf.tensors_in(source):
        part = vision if name.startswith(("model.vision_model.", "model.connector.")) else text
        part[name.replace("text_model.", "")] = array
    model, projector = folder / "smolvlm.gguf", folder / "smolvlm-mmproj.gguf"
    to_gguf.write_llama(model, _KINDS.Q8_0, source, config["text_config"], text.items())
    _write_projector(projector, config, preprocessor, vision, tile)
    return model, projector


def _write_projector(path, config, preprocessor, tensors, tile):
    """With no `preproc_image_size`, build 9222 cuts no tiles, and encodes only the whole image."""
    vision, writer = config["vision_config"], gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_image_size(tile)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, array in tensors.items():
        if "position_embedding" in name:  # It is added, which llama.cpp can't do quantised.
            side, stride = math.isqrt(len(array)), vision["image_size"] // tile
            kept = array.reshape(side, side, -1)[::stride, ::stride].reshape(-1, array.shape[1])
            to_gguf.add_tensor(writer, names, name, kept, _KINDS.F32)
        else:
            to_gguf.add_tensor(writer, names, name, array, _KINDS.Q8_0)
    to_gguf.finish(writer)


if __name__ == "__main__":
    print(*write(pathlib.Path(sys.argv[1]), *map(int, sys.argv[2:])))
