"""Checkpoints as they are published, adapters from PEFT, and quantised bases."""

import json

import jax
import numpy as np
import peft
import pytest
import safetensors.numpy
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core.errors import InputError
from jaxplan.model import lora
from jaxplan.model.description import from_json, to_json
from jaxplan.model.huggingface.config import decoder_config
from jaxplan.model.sources import open_source
from jaxplan.model.stand_in import stand_in_for
from tests.families import (
    FAMILIES,
    NEWER,
    assert_same_logprobs,
    family_config,
    load_in_peft,
    load_in_torch,
    write_family,
)
from tests.helpers import flags, logged, opened, write_rows

ONE = {"mesh": {"fsdp": 1}, "dtype": "float32"}
_TOWER = {"hidden_size": 16, "intermediate_size": 16}
_BY_LAYERS = _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2}
_BY_DEPTH = _TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
WRAPPERS = {
    "gemma3_text": ("gemma3", _BY_LAYERS | {"image_size": 32, "patch_size": 2}),
    "gemma4_text": ("gemma4", _BY_LAYERS | {"num_key_value_heads": 2, "head_dim": 8}),
    "qwen3_5_text": ("qwen3_5", _BY_DEPTH),
    "qwen3_5_moe_text": ("qwen3_5_moe", _BY_DEPTH),
}


def write_wrapped(name, folder):
    model_type, tower = WRAPPERS[name]
    text = family_config(name, pad_token_id=0)
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=text,
        vision_config=tower,
        tie_word_embeddings=text.tie_word_embeddings,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    return write_family(name, folder, model=model)


def edit(folder, tensors=lambda _: {}, **fields):
    own = safetensors.numpy.load_file(folder / "model.safetensors")
    kept = {name: x for name, x in (own | tensors(own)).items() if x is not None}
    safetensors.numpy.save_file(kept, folder / "model.safetensors", {"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))


def with_trained_adapter(folder, **own):
    model = jaxplan.load_model(folder, lora={"rank": 2, "alpha": 3} | own, **ONE)
    model, rng = jaxplan.with_situation_tokens(model), np.random.default_rng(0)
    params = lora.split(model.spec, model.params)[0]
    return model.with_params(
        jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype("f"), params)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_language_model_in_a_multimodal_checkpoint_loads_and_exports(name, tmp_path):
    ours = opened(folder := write_wrapped(name, tmp_path / "whole"))
    whole = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    assert_same_logprobs(ours, whole)
    assert_same_logprobs(ours, load_in_torch(jaxplan.save_model(ours, tmp_path / "out"))[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", NEWER)
def test_an_adapter_scores_the_same_in_peft_merged_and_read_back(name, tmp_path):
    write = write_wrapped if name in WRAPPERS else write_family
    ours = with_trained_adapter(write(name, tmp_path / "base"))
    in_peft = load_in_peft(folder := jaxplan.save_model(ours, tmp_path / "adapter", adapter=True))[
        0
    ]
    assert_same_logprobs(ours, in_peft)
    assert_same_logprobs(ours, load_in_torch(jaxplan.save_model(ours, tmp_path / "merged"))[0])
    assert_same_logprobs(jaxplan.load_model(folder, **ONE), in_peft)


def write_peft(name, folder, **options):
    write = write_wrapped if name == "gemma3_text" else write_family
    base = load_in_torch(write(name, folder / "base"))[0]
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **options))
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter")
    return folder / "adapter", model


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen3_5_text", {"target_modules": "all-linear", "use_rslora": True}),
        ("gemma3_text", {"target_modules": ["q_proj", "v_proj"]}),  # These are in its tower too.
        (
            "phi3",
            {"target_modules": ["qkv_proj", "down_proj"], "layers_to_transform": [1]}
            | {"rank_pattern": {"down_proj": 2}, "alpha_pattern": {"down_proj": 9}}
            | {"trainable_token_indices": [260, 255]},
        ),
    ],
)
def test_an_adapter_that_peft_wrote_is_a_model(name, options, tmp_path):
    folder, theirs = write_peft(name, tmp_path, **options)
    assert_same_logprobs(jaxplan.load_model(folder, **ONE), theirs)


@pytest.mark.parametrize(
    "options", [{"use_dora": True}, {"modules_to_save": ["norm"]}, {"bias": "all"}], ids=str
)
def test_an_adapter_that_is_more_than_lora_is_refused_by_its_field(options, tmp_path):
    folder, _ = write_peft("llama2", tmp_path, target_modules=["q_proj"], **options)
    with pytest.raises(
        InputError, match=rf"adapter_config\.json: .* {next(iter(options))}=.*Merge"
    ):
        open_source(folder)


def test_an_adapter_with_the_only_tokenizer_stops_where_its_base_does(tmp_path):
    folder, _ = write_peft("llama3", tmp_path, target_modules=["q_proj"])
    for file in [*tmp_path.glob("base/tokenizer*"), *tmp_path.glob("base/*.jinja")]:
        file.rename(folder / file.name)
    (tmp_path / "base/generation_config.json").write_text('{"eos_token_id": [0, 77]}')
    assert 77 in jaxplan.load_model(folder, **ONE).chat.stop_ids


def test_the_base_of_an_adapter_from_peft_can_be_quantised(tmp_path):
    folder, _ = write_peft("qwen3_5_text", tmp_path, target_modules="all-linear")
    model = jaxplan.load_model(folder, lora={"bits": 8}, **ONE)
    assert model.params["layers"]["decay"]["kernel"].dtype == np.int8
    assert model.spec.config.adapter.targets == open_source(folder).config.adapter.targets
    with pytest.raises(InputError, match=r"Set lora\.rank"):
        jaxplan.load_model(tmp_path / "base", lora={"bits": 8}, **ONE)


@pytest.mark.parametrize(
    ("name", "tensor", "part"),
    [
        ("phi3", "self_attn.qkv_proj.weight", np.s_[64:96]),
        ("gpt_oss", "mlp.experts.down_proj", np.s_[5]),
    ],
)
def test_a_fingerprint_sees_each_matrix_in_a_tensor(name, tensor, part, tmp_path):
    def changed(own):
        values = own[key := f"model.layers.1.{tensor}"].copy()
        values[part] += 1
        return {key: values}

    before = open_source(write_family(name, tmp_path)).reference
    edit(tmp_path, changed)
    assert open_source(tmp_path).reference != before


def test_mxfp4_is_read_as_transformers_reads_it(tmp_path):
    folder, rng = (
        write_family("gpt_oss", tmp_path, changes={"hidden_size": 64}),
        np.random.default_rng(0),
    )
    theirs, packed = load_in_torch(folder)[0], {}
    for name, weight in theirs.named_parameters():
        if weight.ndim == 3:
            shape = (len(weight), weight.shape[2], weight.shape[1] // 32)
            blocks, scales = (
                rng.integers(0, 256, (*shape, 16), "B"),
                rng.integers(121, 125, shape, "B"),
            )
            weight.data = convert_moe_packed_tensors(*map(torch.tensor, (blocks, scales))).float()
            packed |= {name: None, f"{name}_blocks": blocks, f"{name}_scales": scales}
    edit(folder, lambda _: packed, quantization_config={"quant_method": "mxfp4"})
    ours = opened(folder, fsdp=4, expert=2)
    exported = load_in_torch(jaxplan.save_model(ours, tmp_path / "out"))[0].state_dict()
    for name, weight in theirs.state_dict().items():
        assert torch.equal(exported[name], weight), name


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_moe_text"])
def test_experts_load_apart_or_together(name, tmp_path):
    models = [
        opened(write_family(name, tmp_path / str(apart), save_original_format=apart))
        for apart in (True, False)
    ]
    names = safetensors.numpy.load_file(tmp_path / "True/model.safetensors")
    assert any(".experts.0." in name for name in names)
    jax.tree.map(np.testing.assert_array_equal, *(model.params for model in models))


def test_long_rope_takes_its_long_factors_only_for_a_long_context(tmp_path, caplog):
    folder = write_family("phi3", tmp_path, changes={"original_max_position_embeddings": 128})
    assert open_source(folder).config.context == 128
    assert_same_logprobs(jaxplan.load_model(folder, context=256, **ONE), load_in_torch(folder)[0])
    assert "long factors" in caplog.text


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("phi3", {"resid_pdrop": 0.1}, "resid_pdrop"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"per_layer_config": {"1": {"intermediate_size": 8}}}, "intermediate_size"),
        ("gemma4_text", {"vocab_size_per_layer_input": 7}, "vocab_size_per_layer_input"),
        ("gpt_oss", {"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ("qwen3_moe", {"quantization_config": {"quant_method": "mxfp4"}}, "quantization_config"),
        ("qwen3_moe", {"num_experts_per_tok": 9}, "9 of 8 experts"),
        ("smollm3", {"layer_types": ["chunked_attention"] * 2}, "layer_types 'chunked_attention'"),
    ],
)
def test_a_field_that_would_be_passed_over_is_refused(name, fields, message):
    with pytest.raises(InputError, match=message):
        decoder_config(json.loads(family_config(name).to_json_string()) | fields)


def test_an_expert_that_is_missing_or_one_too_many_is_refused(tmp_path):
    folder, expert = (
        write_family("qwen3_moe", tmp_path),
        "model.layers.1.mlp.experts.{}.up_proj.weight",
    )
    edit(folder, lambda own: {expert.format(8): own[expert.format(7)].copy()})
    with pytest.raises(InputError, match=f"no place for {expert.format(8)}"):
        opened(folder)
    edit(folder, lambda _: {expert.format(7): None})
    with pytest.raises(InputError, match=f"no tensor {expert.format(7)}"):
        opened(folder)


@pytest.mark.parametrize("name", FAMILIES)
def test_an_architecture_is_stored_whole(name):
    config = decoder_config(json.loads(family_config(name).to_json_string()))
    assert from_json(json.loads(json.dumps(to_json(config)))) == config


@pytest.mark.slow
@pytest.mark.parametrize("name", NEWER)
def test_a_stand_in_has_each_kind_of_part(name, tmp_path):
    source = open_source(
        (write_wrapped if name in WRAPPERS else write_family)(name, tmp_path / "a")
    )
    small = open_source(jaxplan.save_model(stand_in_for(source), tmp_path / "small")).config
    assert small.width == 64
    assert dict(small.matrices()).keys() == dict(source.config.matrices()).keys()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "bits"), [("qwen3_moe", 8), ("gemma4_text", 4)])
def test_an_adapter_trains_on_a_quantised_base_and_exports_what_it_computes(name, bits, tmp_path):
    base = write_family(name, tmp_path / "base")
    talk = [{"role": "user", "content": "go"}, {"role": "assistant", "content": "take the mug"}]
    data, run = write_rows(tmp_path / "rows.jsonl", [{"messages": talk}]), tmp_path / "run"
    settings = flags(lora={"rank": 4, "bits": bits}, train={"steps": 20, "learning_rate": 0.02})
    settings += flags(mesh={"fsdp": 1, "expert": 2}, model={"balancing": 0.01})
    assert main(["sft", f"--model={base}", f"--data={data}", f"--workdir={run}", *settings]) == 0
    assert logged(run)[-1] < logged(run)[0] / 2
    assert 2 <= logged(run, "imbalance")[0] <= 8
    ours, whole = opened(run), opened(base)
    kernels = [model.params["layers"]["up"]["kernel"] for model in (ours, whole)]
    assert kernels[0].nbytes * 32 == kernels[1].nbytes * bits
    after = jaxplan.with_lora(whole, {"rank": 4, "bits": bits}).params["layers"]["up"]["kernel"]
    np.testing.assert_array_equal(kernels[0], after)
    assert_same_logprobs(ours, load_in_torch(jaxplan.save_model(ours, tmp_path / "out"))[0])
