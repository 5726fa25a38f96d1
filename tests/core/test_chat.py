import copy

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.records import Message
from jaxplan.core.turns import SITUATION_TOKENS
from tests.helpers import chat

# A Llama-like template: a BOS, and a header whose last character can merge with the reply's first.
TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<eot>\n"
    "{% endfor %}{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
FORGETFUL = TEMPLATE.replace("m.content", "m.content if loop.last else m.content.split('|')[-1]")
TALK = chat("go to the box", "take the mug", "the mug is red", "open the box")


def bpe_format(template=TEMPLATE, **special):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<bos>", "<eos>", "<start>", "<eot>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["assistant\n\nhello"] * 9 + ["the mug", "the box"], trainer)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", 0)]
    )
    special = {"bos_token": "<bos>", "eos_token": "<eos>"} | special
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **special)
    tokenizer.add_tokens(list(SITUATION_TOKENS))
    return ChatFormat(tokenizer)


@pytest.fixture(scope="module")
def bpe():
    return bpe_format()


def scored_text(format_, sequence):
    return format_.decode(sequence.tokens[sequence.weights == 1])


def test_prompts_are_those_of_transformers(bpe):
    rows = [message.to_json() for message in TALK[:3]]
    expected = bpe.tokenizer.apply_chat_template(rows, add_generation_prompt=True)["input_ids"]
    assert bpe.prompt(TALK[:3]) == expected


def test_a_turn_scores_its_text_and_its_end_but_not_its_header(bpe):
    (sequence,) = bpe.scored(TALK)
    assert scored_text(bpe, sequence) == "take the mug<eot>open the box<eot>"
    (last,) = bpe.scored(TALK, start=3)
    assert scored_text(bpe, last) == "open the box<eot>"


def test_training_sees_the_prompt_of_generation_though_tokens_would_merge_across_it(bpe):
    talk = chat("hi", "\nhello")
    prompt = bpe.prompt(talk[:1])
    whole = bpe.tokenizer.apply_chat_template([m.to_json() for m in talk])["input_ids"]
    assert whole[: len(prompt)] != prompt
    (sequence,) = bpe.scored(talk)
    assert sequence.tokens[: len(prompt)].tolist() == prompt
    assert scored_text(bpe, sequence) == "\nhello<eot>"


@pytest.mark.parametrize(("bos", "count"), [("<bos>", 1), (None, 0)])
def test_bos_comes_from_the_template_alone(bos, count):
    (sequence,) = bpe_format(bos_token=bos).scored(TALK)
    assert sequence.tokens.tolist().count(0) == count


def test_the_end_of_a_turn_is_scored_when_it_is_also_the_padding():
    format_ = bpe_format(eos_token="<eot>", pad_token="<eot>")
    assert scored_text(format_, format_.scored(TALK)[0]).count("<eot>") == 2


def test_generation_stops_at_the_end_of_a_turn_as_well_as_at_eos(bpe):
    assert {bpe.decode([token]) for token in bpe.stop_ids} == {"<eot>", "<eos>"}


def test_a_template_that_drops_earlier_thinking_scores_each_turn_in_its_own_context():
    format_, talk = bpe_format(FORGETFUL), chat("a", "think|one", "b", "ponder|two")
    first, second = format_.scored(talk)
    assert [scored_text(format_, s) for s in (first, second)] == [
        "think|one<eot>",
        "ponder|two<eot>",
    ]
    assert "think" not in format_.decode(second.tokens)


def test_observations_get_their_weight_and_the_opening_none(bpe):
    (sequence,) = bpe.scored(TALK, observation_weight=0.5)
    between = bpe.decode(sequence.tokens[sequence.weights == 0.5])
    assert between == "\n<start>user\nthe mug is red<eot>\n<start>assistant\n"


@pytest.mark.parametrize(
    ("span", "expected"),
    [((0, 4), "[Reflection]good<eot>"), ((16, 20), "oops[Reflection]<eot>"), ((0, 20), "")],
)
def test_unscored_ranges(bpe, span, expected):
    talk = [Message("user", "hi"), Message("assistant", "oops[Reflection]good", (span,))]
    assert scored_text(bpe, bpe.scored(talk)[0]) == expected


@given(st.lists(st.sampled_from(["<eot>", "<start>", "[Knowledge]", "<", " ", "é", "mug"])))
def test_control_tokens_in_an_observation_stay_text(bpe, parts):
    text, added = "".join(parts), bpe.tokenizer.added_tokens_decoder
    ids, bare = (bpe.prompt([Message("user", content)]) for content in (text, ""))
    assert [t for t in ids if t in added] == [t for t in bare if t in added]
    assert text in bpe.decode(ids)


def test_situation_tokens_are_single_and_survive_decoding(bpe):
    for marker in SITUATION_TOKENS:
        (token,) = bpe.encode(marker)
        assert bpe.tokenizer.decode([token], skip_special_tokens=True) == marker


def test_an_open_assistant_turn_is_continued(bpe):
    assert bpe.decode(bpe.prompt(TALK[:2])).endswith("assistant\ntake the mug")


def test_a_tokenizer_without_a_template_is_refused(bpe):
    tokenizer = copy.deepcopy(bpe.tokenizer)
    tokenizer.chat_template = None
    with pytest.raises(InputError, match="no chat template"):
        ChatFormat(tokenizer)
