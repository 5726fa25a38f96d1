"""A small random model of each family, written by `transformers`, with a tokenizer in its style.

The templates are written from each family's documented format, quirks included.
"""

import copy
import itertools
import json

import numpy as np
import peft
import tokenizers
import torch
import transformers
from tokenizers import decoders, normalizers, pre_tokenizers

from jaxplan.cli.main import main
from jaxplan.core.chat import ScoredTokens
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import score_examples

_REFUSE_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
)
_LLAMA_2 = (
    "{% set system = messages[0].role == 'system' %}{% for m in messages[system | int:] %}"
    "{% if m.role == 'user' %}<s>[INST] {% if system and loop.first %}<<SYS>>\n"
    "{{ messages[0].content }}\n<</SYS>>\n\n{% endif %}{{ m.content | trim }} [/INST]"
    "{% else %}{{ ' ' ~ m.content.strip() ~ ' </s>' }}{% endif %}{% endfor %}"
)
_MISTRAL = _REFUSE_SYSTEM + (
    "<s>{% for m in messages %}{% if m.role == 'user' %}{{ ' [INST] ' ~ m.content ~ ' [/INST]' }}"
    "{% else %}{{ ' ' ~ m.content ~ '</s>' }}{% endif %}{% endfor %}"
)
_LLAMA_3 = (
    "{% macro header(role) %}<|start_header_id|>{{ role }}<|end_header_id|>\n\n{% endmacro %}"
    "<|begin_of_text|>{% for m in messages %}{{ header(m.role) ~ m.content | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}{{ header('assistant') }}{% endif %}"
)
_GEMMA = _REFUSE_SYSTEM + (
    "<bos>{% for m in messages %}<start_of_turn>{{ m.role | replace('assistant', 'model') }}\n"
    "{{ m.content | trim }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QWEN_3 = (
    "{% set empty = '<think>\n\n</think>\n\n' %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}{{ '' if '</think>' in m.content else empty }}"
    "{{ m.content }}{% else %}{{ m.content.split('</think>')[-1].lstrip('\n') }}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{{ empty if enable_thinking is false else '' }}{% endif %}"
)
_INST = ["</s>", "<s>"]
_HEADERS = [
    "<|end_of_text|>",
    "<|begin_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
]
_TURNS = ["<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
_IM = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_SCALED = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}

# name: (model type, config, tokenizer's style, special tokens with EOS first, template)
FAMILIES = {
    "llama2": (
        "llama",
        {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True}
        | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
        *("prefixed", _INST, _LLAMA_2),
    ),
    "llama3": (
        "llama",
        {"tie_word_embeddings": True}
        | {
            "rope_parameters": _SCALED
            | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        },
        *("bytes", _HEADERS, _LLAMA_3),
    ),
    "mistral": ("mistral", {"sliding_window": 37}, "prefixed", _INST, _MISTRAL),
    "gemma": ("gemma", {"hidden_act": "gelu", "num_key_value_heads": 1}, "spaces", _TURNS, _GEMMA),
    "gemma2": (
        "gemma2",
        {"sliding_window": 37, "query_pre_attn_scalar": 5}
        | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
        *("spaces", _TURNS, _GEMMA),
    ),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
        | {"rope_parameters": _SCALED | {"rope_type": "yarn", "beta_fast": 4.0}},
        *("bytes", _IM, _CHATML),
    ),
    "qwen3": ("qwen3", {}, "bytes", _IM, _QWEN_3),
}
OLDER = tuple(FAMILIES)

_SLIDING, _FULL, _LINEAR = "sliding_attention", "full_attention", "linear_attention"
_YARN = _SCALED | {"rope_type": "yarn", "beta_fast": 4.0}
_WINDOWS = {"sliding_window": 37, "layer_types": [_SLIDING, _FULL], "attention_bias": True}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8}
_DELTA_NET |= {"linear_value_head_dim": 12, "layer_types": [_LINEAR, _FULL]}
_PARTLY = {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
_LONG = {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
_LONG |= {"short_factor": [1.0, 1.1, 1.5, 2.0], "long_factor": [1.0, 2.0, 5.0, 9.0]}
_NEWER = {
    "phi3": {"sliding_window": 37, "rope_parameters": _LONG, "hidden_size": 64}
    | {"original_max_position_embeddings": 256},
    "smollm3": _WINDOWS | {"use_sliding_window": True, "no_rope_layers": [0, 1], "mlp_bias": True},
    "olmo3": _WINDOWS
    | {"rope_parameters": {_FULL: _YARN, _SLIDING: {"rope_type": "default", "rope_theta": 99.0}}},
    "gemma3_text": _WINDOWS
    | {"query_pre_attn_scalar": 5, "final_logit_softcapping": 4.0, "rope_local_base_freq": 99.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma4_text": _WINDOWS
    | {"num_hidden_layers": 4, "layer_types": [_SLIDING, _FULL] * 2, "num_kv_shared_layers": 2}
    | {"global_head_dim": 24, "attention_k_eq_v": True, "num_global_key_value_heads": 4}
    | {"hidden_size_per_layer_input": 8, "use_double_wide_mlp": True}
    | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 16}
    | {"final_logit_softcapping": 4.0},
    "qwen3_moe": _EXPERTS
    | {"use_sliding_window": True, "sliding_window": 37, "mlp_only_layers": [0]},
    "qwen3_5_text": _DELTA_NET
    | {"num_hidden_layers": 4, "layer_types": [_LINEAR, _FULL] * 2}
    | {"rope_parameters": _YARN | _PARTLY, "tie_word_embeddings": True},
    "qwen3_5_moe_text": _DELTA_NET | _EXPERTS | {"shared_expert_intermediate_size": 24},
    "gpt_oss": _WINDOWS
    | {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 64}
    | {"swiglu_limit": 2.0, "rope_parameters": _YARN | {"truncate": False}},
}
NEWER = tuple(_NEWER)
FAMILIES |= {name: (name, own, "bytes", _IM, _CHATML) for name, own in _NEWER.items()}


def family_tokenizer(name):
    *_, style, special, template = FAMILIES[name]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet = [chr(code) for code in range(33, 127)] + ["\n", "\t", "▁"]
    if style == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    elif style == "prefixed":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
    else:
        backend.normalizer, backend.decoder = (
            normalizers.Replace(" ", "▁"),
            decoders.Replace("▁", " "),
        )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(alphabet) + 30,
        special_tokens=special,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(["take the mug", "go to the box", "the mug is red"], trainer)
    backend.add_tokens(
        {"spaces": ["\n", "\n\n", "<b>"], "bytes": ["<think>", "</think>"]}.get(style, [])
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=special[0], chat_template=template
    )


def family_config(name, **changes):
    model_type, options, *_ = FAMILIES[name]
    tokenizer = family_tokenizer(name)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    ids = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    # Qwen has rows to spare, which new tokens can take.
    size = len(tokenizer) + 20 * name.startswith("qwen")
    ids |= {"vocab_size_per_layer_input": size} if model_type == "gemma4_text" else {}
    fields = copy.deepcopy(ids | shape | options | changes)
    return transformers.AutoConfig.for_model(model_type, vocab_size=size, **fields)


def write_family(name, folder, dtype=torch.float32, model=None, changes=(), **saving):
    """Its weights are large enough to reach the soft caps, and no bias or norm is trivial."""
    torch.manual_seed(0)
    model = model or transformers.AutoModelForCausalLM.from_config(
        family_config(name, **dict(changes))
    )
    for key, parameter in itertools.chain(model.named_parameters(), model.named_buffers()):
        if key.endswith("A_log"):  # As it starts, a DeltaNet forgets within a token or two.
            parameter.data = torch.linspace(-5, 0, len(parameter))
        elif parameter.requires_grad or key.endswith("layer_scalar"):
            parameter.data += 0.25 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, **saving)
    tokenizer = family_tokenizer(name)
    tokenizer.save_pretrained(folder)
    return folder


def load_in_torch(folder):
    """Only eager attention applies Gemma 2's cap."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def load_in_peft(adapter, **options):
    """As the manual says to."""
    base = json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    model, tokenizer = load_in_torch(base)[0], transformers.AutoTokenizer.from_pretrained(adapter)
    if len(tokenizer) > model.config.get_text_config().vocab_size:
        model.resize_token_embeddings(len(tokenizer))
    model.generation_config = transformers.GenerationConfig.from_pretrained(adapter)
    return peft.PeftModel.from_pretrained(model, adapter, **options), tokenizer


def exported(source, folder, *options):
    assert main(["export", str(source), str(folder), *options, "--config.mesh.fsdp=1"]) == 0
    return folder


def torch_logprobs(model, ids):
    """The log-probability of each token but the first."""
    ids = torch.tensor([list(ids)])
    return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def torch_turn_logprobs(model, tokenizer, messages):
    """Those of the last turn's text and end token, where a newline follows that token."""
    rows = [message.to_json() for message in messages]
    prompt = tokenizer.apply_chat_template(rows[:-1], add_generation_prompt=True)["input_ids"]
    whole = tokenizer.apply_chat_template(rows)["input_ids"]
    assert whole[: len(prompt)] == prompt
    assert tokenizer.decode(whole[-1]) == "\n"
    return torch_logprobs(model, whole[:-1])[len(prompt) - 1 :]


def assert_same_logprobs(ours, theirs):
    """Token by token, on two branches that are each longer than the sliding window."""
    rng, size = np.random.default_rng(0), ours.spec.config.vocab_size
    trunk = rng.integers(0, size, 100)
    examples, expected = [], []
    for branch in (np.concatenate([trunk, rng.integers(size - 20, size, 60)]) for _ in range(2)):
        logprobs = torch_logprobs(theirs, branch).detach().numpy()
        for position in range(1, len(branch), 5):
            weights = np.eye(len(branch), dtype=np.float32)[position]
            examples.append(Example(((ScoredTokens(branch.astype(np.int32), weights),),)))
            expected.append(logprobs[position - 1])
    assert np.std(expected) > 0.5
    np.testing.assert_allclose(
        score_examples(ours, examples, PackingConfig(row_tokens=256))[:, 0],
        expected,
        atol=1e-4,
        rtol=0,
    )
