import json
from unittest import mock

import jax
import numpy as np
import pytest
import tokenizers
from transformers import PreTrainedTokenizerFast

from jaxplan.core.errors import InputError
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.data.batch import PackingConfig
from jaxplan.data.scoring import score_examples
from jaxplan.model.devices import default_dtype
from jaxplan.model.from_scratch import tiny_model
from jaxplan.model.replica import for_generation
from jaxplan.model.sharding import laid_out, make_mesh
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.model.vocabulary import with_situation_tokens
from tests.helpers import (
    SHAPE,
    branching_examples,
    padded,
    plain_logprobs,
    plain_score,
    random_model,
)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"tied_head": False, "kv_heads": 4}, 1e-5),
        ({"kv_heads": 1}, 1e-5),
        ({"dtype": "bfloat16"}, 0.05),
    ],
)
def test_the_decoder_equals_one_written_apart(options, tolerance):
    model, examples = random_model(**options), branching_examples(0, count=4, sides=1)
    config = model.spec.config
    expected = [sum(plain_score(config, model.params, s) for s in e.sides[0]) for e in examples]
    np.testing.assert_allclose(
        score_examples(model, examples, PackingConfig())[:, 0], expected, rtol=tolerance
    )
    assert {leaf.dtype for leaf in jax.tree.leaves(model.params)} == {np.dtype("float32")}


def test_situation_tokens_get_rows_from_their_old_spelling_even_past_the_padding():
    letters = "abcdefghijkl"
    words = [f" {a}{b}" for a in letters for b in letters][:122]
    trained = train_tokenizer(words)
    spec = json.loads(trained.backend_tokenizer.to_str())
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["special"]]
    backend = tokenizers.Tokenizer.from_str(json.dumps(spec))
    foreign = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=trained.chat_template)
    before = tiny_model(foreign, copying_heads=False, mesh={"data": 1}, **SHAPE)
    after, size = with_situation_tokens(before), before.spec.config.vocab_size
    assert (size, len(before.params["head"]), len(after.params["head"])) == (382, 384, 512)
    for table in ("embedding", "head"):
        old, new = np.asarray(before.params[table]), np.asarray(after.params[table])
        np.testing.assert_array_equal(new[:size], old[:size])
        for marker in SITUATION_TOKENS:
            (token,) = after.chat.encode(marker)
            np.testing.assert_allclose(
                new[token], old[before.chat.encode(marker)].mean(0), atol=1e-7
            )
    assert with_situation_tokens(after) is after


@pytest.mark.parametrize("side", [4, 8, 16])
def test_a_tensor_axis_of_8_lies_on_any_square_tpu_slice(side):
    same = {"platform": "tpu", "device_kind": "TPU v6 lite", "core_on_chip": 0, "slice_index": 0}
    chips = [
        mock.Mock(id=n, coords=(*divmod(n, side), 0), process_index=n // 4, **same)
        for n in range(side**2)
    ]
    with mock.patch("jaxplan.model.sharding.mesh_of", lambda devices, _: devices):
        assert (
            sorted(laid_out(chips, (1, side**2 // 8, 1, 1, 8)), key=lambda chip: chip.id) == chips
        )


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"fsdp": 3}, "don't fit 8 devices"),
        ({"data": 4, "fsdp": 4}, "don't fit 8 devices"),
        ({"data": 1, "fsdp": 3}, "mesh.fsdp=3 doesn't divide embedding"),
        ({"data": 1, "sequence": 6}, "a multiple of 128"),
        ({"tensor": 4}, "2 key-value heads"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        random_model(mesh=make_mesh(**sizes))


def test_a_new_model_with_copying_heads_favours_a_repeat_before_any_training():
    shape = SHAPE | {"width": 128, "head_dim": 32}
    tokens = np.tile(np.random.default_rng(0).permutation(256)[:40], 2)

    def share_outranked(copying_heads):
        model = tiny_model([], copying_heads=copying_heads, mesh={"data": 1}, **shape)
        logprobs = plain_logprobs(model.spec.config, model.params, padded(tokens))[-1, 40:79]
        return (logprobs < logprobs[np.arange(39), tokens[41:], None]).mean()

    assert share_outranked(False) == pytest.approx(0.5, abs=0.15)
    assert share_outranked(True) > 0.8


@pytest.mark.parametrize(
    ("flags", "width", "dtype"),
    [("avx2", 576, "float32"), ("avx512_bf16", 128, "float32"), ("avx512_bf16", 576, "bfloat16")],
)
def test_a_cpu_computes_in_bfloat16_only_if_it_has_that(monkeypatch, flags, width, dtype):
    monkeypatch.setattr("pathlib.Path.exists", lambda _: True)
    monkeypatch.setattr("pathlib.Path.read_text", lambda _: f"flags : sse {flags}")
    assert default_dtype(width) == dtype


def test_the_copy_for_generation_holds_the_same_weights_split_by_tensor_alone():
    whole = random_model(mesh=make_mesh(data=2, fsdp=2, tensor=2))
    replica = for_generation(whole)
    assert dict(replica.spec.mesh.shape) == {
        "data": 1,
        "fsdp": 1,
        "sequence": 1,
        "expert": 1,
        "tensor": 2,
    }
    assert len(replica.params["embedding"].devices()) == 2
    np.testing.assert_array_equal(replica.params["embedding"], whole.params["embedding"])
