import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from jaxplan.core.errors import InputError
from jaxplan.model.huggingface.tensors import Tensors
from jaxplan.pipeline.models import fingerprints
from tests.families import write_family
from tests.helpers import local_server, opened

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_family("llama3", tmp_path_factory.mktemp("llama3"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit_tensors(folder, change):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors |= change(tensors)
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.numpy.save_file(kept, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"model_type": "gpt2"},
            r"config\.json: jaxplan doesn't support model_type 'gpt2'. It has llama",
        ),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures 'LlamaForSeq"),
        ({"quantization_config": {"bits": 4}}, "quantization_config. Use the model's unquantised"),
        ({"attention_dropout": 0.1}, "attention_dropout"),
        ({"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rope_type 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_hidden_layers": 0}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, r"multiple of its kv_heads \(3\)"),
        (
            {"intermediate_size": 64},
            r"down_proj.weight has the shape \(32, 48\), and config.json calls for \(32, 64\)",
        ),
        ({"num_hidden_layers": 1}, "no place for model.layers.1"),
        ({"tie_word_embeddings": False}, "has no tensor lm_head.weight"),
        ({"vocab_size": 100}, "vocab_size is 100"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_its_field(folder, fields, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))
    with pytest.raises(InputError, match=message):
        opened(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {UP: None}, f"has no tensor {UP}"),
        (lambda t: {UP: t[UP].astype(np.int8)}, f"{UP} has the type I8"),
        (lambda t: {"lm_head.weight": t["model.embed_tokens.weight"] + 1}, "tie_word_embeddings"),
    ],
)
def test_a_bad_tensor_is_refused_by_its_name(folder, change, message):
    edit_tensors(folder, change)
    with pytest.raises(InputError, match=message):
        opened(folder)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("model.safetensors", 9000, r"Can't read .*model\.safetensors"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("config.json", 20, r"config\.json: not valid JSON"),
        ("tokenizer.json", 20, "Can't read the tokenizer"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("chat_template.jinja", None, "no chat template"),
    ],
)
def test_a_file_that_is_missing_or_cut_short_is_named(folder, name, size, message):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:size]) if size else (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        opened(folder)


def test_an_older_layout_loads_as_the_newer_does(original, folder):
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (folder / "config.json").write_text(json.dumps(config))
    spare = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, "f")}
    edit_tensors(
        folder, lambda t: spare | {"lm_head.weight": t["model.embed_tokens.weight"].copy()}
    )
    assert opened(folder).spec == opened(original).spec


def test_a_fingerprint_follows_the_weights_and_not_the_folder(original, folder):
    assert fingerprints(str(folder)) == fingerprints(str(original))
    edit_tensors(folder, lambda t: {UP: t[UP] * 1.001})
    assert fingerprints(str(folder)) != fingerprints(str(original))


def test_no_more_than_one_devices_part_of_a_tensor_is_read_at_once(original, monkeypatch):
    read, whole = [], Tensors._slice

    def spy(self, name, index):
        read.append((name, (part := whole(self, name, index)).shape))
        return part

    monkeypatch.setattr(Tensors, "_slice", spy)
    model = opened(original, data=2, fsdp=2, tensor=2)
    parts = [shape for name, shape in read if name == UP and shape[0] > 1]
    assert parts == [(24, 16)] * 4
    stored = safetensors.numpy.load_file(original / "model.safetensors")[UP]
    np.testing.assert_array_equal(model.params["layers"]["up"]["kernel"][1], stored.T)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "GatedRepo", "maker/model is gated. Accept its licence"),
        (404, "RepoNotFound", "no such folder, and none on the Hugging Face Hub"),
        (400, "", "the Hugging Face Hub didn't give one"),
    ],
)
def test_a_model_that_the_hub_withholds(monkeypatch, tmp_path, status, code, message):
    with local_server(lambda *_: (status, {"error": "no"}), {"X-Error-Code": code}) as url:
        download = huggingface_hub.snapshot_download
        options = {"endpoint": url, "cache_dir": tmp_path, "token": False}
        monkeypatch.setattr(
            huggingface_hub, "snapshot_download", lambda *a, **k: download(*a, **k, **options)
        )
        with pytest.raises(InputError, match=message):
            opened("maker/model")
