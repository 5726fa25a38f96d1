"""Writes the model as GGUF, because conda-forge's llama.cpp comes without its converter."""

import json
import pathlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gguf
import huggingface_hub
import numpy as np
import safetensors

from benchmarks.peers.job import MODEL


def write(path: pathlib.Path, kind: gguf.GGMLQuantizationType) -> None:
    folder = downloaded(MODEL)
    config = json.loads((folder / "config.json").read_text())
    write_llama(path, kind, folder, config, tensors_in(folder))


def downloaded(model: str) -> pathlib.Path:
    patterns = ["*.json", "model.safetensors"]
    return pathlib.Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns))


def tensors_in(folder: pathlib.Path) -> Iterator[tuple[str, np.ndarray]]:
    for name, tensor in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        stored_as = gguf.GGMLQuantizationType[tensor["dtype"]]  # NumPy has no bfloat16.
        array = gguf.dequantize(np.frombuffer(tensor["data"], np.uint8), stored_as)
        yield name, array.reshape(tensor["shape"])


def write_llama(
    path: pathlib.Path,
    kind: gguf.GGMLQuantizationType,
    tokenizer_folder: pathlib.Path,
    config: Mapping[str, Any],
    tensors: Iterable[tuple[str, np.ndarray]],
) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_dim)
    _add_tokenizer(writer, tokenizer_folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in tensors:
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            halves = array.reshape(-1, 2, head_dim // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        add_tensor(writer, names, name, array, kind)
    finish(writer)


def add_tensor(
    writer: gguf.GGUFWriter,
    names: gguf.TensorNameMap,
    name: str,
    array: np.ndarray,
    kind: gguf.GGMLQuantizationType,
) -> None:
    """Only matrices are stored as `kind`."""
    stored = kind if array.ndim == 2 else gguf.GGMLQuantizationType.F32
    own_name = names.get_name(name, try_suffixes=[".weight", ".bias"])
    assert own_name, f"GGUF has no name for {name}."
    writer.add_tensor(own_name, gguf.quantize(array, stored), raw_dtype=stored)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: pathlib.Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    control = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | control
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in control else kinds.NORMAL for t in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


if __name__ == "__main__":
    write(pathlib.Path(sys.argv[1]), gguf.GGMLQuantizationType[sys.argv[2]])
