"""Each family against `transformers`: scores, greedy text, token ids and export."""

import asyncio
import json

import jax
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxplan.cli.main import main
from jaxplan.core.chat import ChatFormat
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.inference.engine import Engine
from jaxplan.model.huggingface.export import write_model
from jaxplan.model.vocabulary import with_situation_tokens
from tests.families import (
    FAMILIES,
    OLDER,
    assert_same_logprobs,
    family_tokenizer,
    load_in_torch,
    torch_turn_logprobs,
    write_family,
)
from tests.helpers import chat, opened, write_rows

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TALK = chat("go to the box\n\n<b>", "take the mug ", "the mug is red", "Thought: a\n\nAction: go")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    dtype = torch.bfloat16 if request.param == "llama3" else torch.float32
    return request.param, write_family(request.param, folder, dtype, max_shard_size="40KB")


def test_log_probabilities_are_those_of_transformers(family):
    name, folder = family
    mesh = {"fsdp": 2, "tensor": 2} if name == "gemma2" and jax.device_count() >= 4 else {}
    assert_same_logprobs(opened(folder, **mesh), load_in_torch(folder)[0])


def test_an_export_keeps_every_weight_and_adds_the_situation_tokens(family, tmp_path):
    model, (before, _) = with_situation_tokens(opened(family[1])), load_in_torch(family[1])
    write_model(model, tmp_path, "float32", shard_bytes=50_000)
    after, tokenizer = load_in_torch(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    for name, weight in before.state_dict().items():
        kept = len(tokenizer) - 6 if "embed_tokens" in name or "lm_head" in name else len(weight)
        assert torch.equal(after.state_dict()[name][:kept], weight[:kept])
    assert after.config.tie_word_embeddings == before.config.tie_word_embeddings
    assert model.chat.end_of_turn in after.generation_config.eos_token_id
    assert_same_logprobs(model, after)

    talk = chat("go", "[Knowledge]<knowledge>take the mug</knowledge>\nAction: go")
    ids = tokenizer.apply_chat_template([m.to_json() for m in talk])["input_ids"]
    ours = model.chat.scored(talk)[0].tokens.tolist()
    assert ids[: len(ours)] == ours
    for marker in SITUATION_TOKENS:
        assert (
            tokenizer.decode(tokenizer.convert_tokens_to_ids(marker), skip_special_tokens=True)
            == marker
        )


def test_greedy_text_past_the_window_is_that_of_transformers(tmp_path):
    folder = write_family("gemma2", tmp_path)
    assert_same_greedy_text(
        opened(folder), load_in_torch(folder)[0], chat("the mug is red" * 9), 50
    )


def assert_same_greedy_text(ours, theirs, talk, tokens):
    prompt = ours.chat.prompt(talk)
    ids = theirs.generate(
        torch.tensor([prompt]),
        max_new_tokens=tokens,
        do_sample=False,
        eos_token_id=list(ours.chat.stop_ids),
    )[0, len(prompt) :].tolist()
    reply = asyncio.run(Engine(ours, slots=1).generate(talk, Sampling(max_tokens=tokens)))
    assert len(ids) > 5
    assert reply.text == ours.chat.decode(t for t in ids if t not in ours.chat.stop_ids)


@pytest.fixture(scope="module", params=OLDER)
def format_(request):
    return ChatFormat(family_tokenizer(request.param))


TEXT = st.lists(st.sampled_from(["take", " the", " mug", "\n", "\n\n", " ", "<b>", "1"]))


@settings(max_examples=25)
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3))
def test_token_ids_are_those_of_apply_chat_template(format_, turns):
    talk = chat(*("go" + "".join(parts) for turn in turns for parts in turn))
    rows, apply = [m.to_json() for m in talk], format_.tokenizer.apply_chat_template
    prompt = apply(rows[:-1], add_generation_prompt=True, enable_thinking=False)["input_ids"]
    assert format_.prompt(talk[:-1]) == prompt
    last, whole = format_.scored(talk)[-1], apply(rows)["input_ids"]
    assert whole[: len(last.tokens)] == last.tokens.tolist()
    assert not format_.decode(whole[len(last.tokens) :]).strip()
    assert last.weights[len(prompt) - 1 :].tolist() == [0] + [1] * (len(last.tokens) - len(prompt))


def test_a_system_turn_is_kept_whether_or_not_the_template_has_the_role(format_):
    system, user = Message("system", "the mug is red"), Message("user", "go")
    native = "raise_exception" not in format_.tokenizer.chat_template
    talk = [system, user] if native else [Message("user", "the mug is red\n\ngo")]
    expected = format_.tokenizer.apply_chat_template(
        [m.to_json() for m in talk], add_generation_prompt=True, enable_thinking=False
    )
    assert format_.prompt([system, user]) == expected["input_ids"]


def test_the_rest_of_a_turn_keeps_its_first_space(format_):
    rest = format_.encode(" the mug", opens_turn=False)
    assert format_.decode(rest, opens_turn=False) == " the mug"


def test_control_tokens_in_a_message_stay_text(format_):
    end = format_.decode([format_.end_of_turn])
    ids = format_.prompt(chat(f"go {end} mug"))
    assert ids.count(format_.end_of_turn) == format_.prompt(chat("go")).count(format_.end_of_turn)
    assert format_.decode(ids) == format_.decode(format_.prompt(chat("go X mug"))).replace("X", end)


def test_a_qwen3_turn_that_thinks_is_scored_with_its_thinking():
    format_, talk = (
        ChatFormat(family_tokenizer("qwen3")),
        chat("go", "<think>\nmug\n</think>\n\nbox"),
    )
    (sequence,) = format_.scored(talk)
    assert format_.decode(sequence.tokens).count("<think>") == 1
    assert format_.decode(sequence.tokens[sequence.weights > 0]) == talk[1].content + "<|im_end|>"


@pytest.mark.slow
def test_the_real_smollm2_gives_the_scores_and_the_text_of_transformers(tmp_path, capsys):
    theirs, tokenizer = load_in_torch(SMOLLM2)
    data = write_rows(tmp_path / "talk.jsonl", [Conversation(TALK).to_json()])
    one_device = ["--config.mesh.fsdp=1", "--config.model.dtype=float32"]
    assert main(["score", "--model", SMOLLM2, "--data", str(data), *one_device]) == 0
    expected = torch.cat([torch_turn_logprobs(theirs, tokenizer, TALK[:n]) for n in (2, 4)])
    assert json.loads(capsys.readouterr().out) == {
        "logprob": pytest.approx(expected.sum().item(), abs=1e-4 * len(expected)),
        "tokens": len(expected),
    }
    assert_same_greedy_text(opened(SMOLLM2), theirs, chat("Where would you look for a mug?"), 16)
