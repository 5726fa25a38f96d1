import asyncio
import copy
import dataclasses
import random
from unittest import mock

import jax
import numpy as np
import pytest

from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import Message
from jaxplan.inference import kernels
from jaxplan.inference.engine import Engine
from jaxplan.model.architecture import Compute
from jaxplan.model.sharding import make_mesh
from tests.helpers import WORDS, chat, padded, plain_logprobs, plain_score, random_model
from tests.kernels import each_of, interpreted


def uncached(model, messages, max_tokens, length=512):
    """Greedy decoding that runs the whole sequence again for every token."""
    tokens, new = model.chat.prompt(messages), []
    while len(new) < max_tokens:
        logprobs = plain_logprobs(model.spec.config, model.params, padded(tokens + new, length))
        token = int(np.asarray(logprobs)[-1, len(tokens + new) - 1].argmax())
        if token in model.chat.stop_ids:
            return Completion(model.chat.decode(new))
        new.append(token)
    return Completion(model.chat.decode(new), cut=True)


def sentence(rng, length):
    return " " + " ".join(rng.choices(WORDS, k=length))


def together(*coroutines):
    async def gather():
        return await asyncio.gather(*coroutines)

    return asyncio.run(gather())


@pytest.mark.parametrize(("seed", "slots"), [(0, 3), (1, 3), (2, 40)])
def test_cached_generation_gives_the_tokens_of_uncached(model, seed, slots):
    """More episodes than slots, a shared opening, and histories that are sometimes rewritten."""
    engine, instruction = Engine(model, slots=slots), sentence(random.Random(seed), 30)

    async def episode(number):
        rng = random.Random(f"{seed} {number}")
        history = list(chat(instruction, "OK", sentence(rng, rng.choice([2, 60, 170]))))
        for _ in range(3):
            limit = rng.choice([1, 5, 11])
            reply = await engine.generate(history, Sampling(max_tokens=limit))
            assert reply == uncached(model, history, limit)
            said = reply.text if rng.random() < 0.7 else "go"
            history += [
                Message("assistant", said),
                Message("user", sentence(rng, rng.randint(1, 40))),
            ]

    together(*map(episode, range(7)))


def test_a_bias_opens_a_reply_with_its_token_once_it_closes_the_gap_and_then_has_no_effect(model):
    asked, engine = chat("go to the box"), Engine(model, slots=3)
    prompt, (token,) = model.chat.prompt(asked), model.chat.encode(" mug")
    logprobs = plain_logprobs(model.spec.config, model.params, padded(prompt, 512))
    opening = np.asarray(logprobs)[-1, len(prompt) - 1]
    gap = float(opening.max() - opening[token])
    short, enough, huge = together(
        *(
            engine.generate(asked, Sampling(max_tokens=9, opening_bias=(" mug", bias)))
            for bias in (gap - 0.01, gap + 0.01, 1e9)
        )
    )
    assert short == uncached(model, asked, 9) != enough
    rest = uncached(model, [*asked, Message("assistant", " mug")], 8)
    assert enough.text == huge.text == f" mug{rest.text}"


@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices, as a CPU is given")
def test_generation_is_the_same_on_a_sharded_model(model):
    engine = Engine(random_model(mesh=make_mesh(data=2, fsdp=2, tensor=2)), slots=2)
    (reply,) = together(engine.generate(chat("go to the box"), Sampling(max_tokens=12)))
    assert reply == uncached(model, chat("go to the box"), 12)


@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices, as a CPU is given")
@each_of("blockwise", "triton", "tpu")
def test_one_copy_on_all_devices_gives_the_same_text_with_each_kernel(kernel, monkeypatch):
    """The second turn goes on in a page that the first began, on another device."""
    attention = interpreted(kernel, "jaxplan.inference.attention")
    monkeypatch.setattr("jaxplan.inference.paged.paged_attention", lambda _: attention)
    # Triton's interpreter can't run on several threads, which simulated devices are.
    model = random_model(mesh=make_mesh(data=1, fsdp=1 if kernel == "triton" else 4), layers=1)
    spec = dataclasses.replace(model.spec, compute=Compute(dtype="float32", attention=kernel))
    engine = Engine(dataclasses.replace(model, spec=spec), slots=2, generation="all")
    engine.shapes = engine.shapes._replace(prefill=((2, 64),), decode=((2, 2),))
    assert engine.model.mesh.size == model.mesh.size
    rng = random.Random(0)
    opening = sentence(rng, 110)
    for turns in ((), ("go", sentence(rng, 150))):
        chats = [chat(opening + ending, *turns) for ending in (" box", " red mug" * 4)]
        replies = together(*(engine.generate(own, Sampling(max_tokens=5)) for own in chats))
        assert replies == [uncached(model, own, 5) for own in chats]


def test_a_failure_reaches_its_requests_and_the_next_one_works(model):
    engine, prompt = Engine(model, slots=3), chat("go to the box")
    failing = mock.patch.object(kernels, "decode", side_effect=RuntimeError("lost"))
    with failing, pytest.raises(RuntimeError, match="lost"):
        together(engine.generate(prompt, Sampling(max_tokens=5)))
    assert together(engine.generate(prompt, Sampling(max_tokens=5))) == [uncached(model, prompt, 5)]


def test_a_large_cache_starts_small_and_grows_without_losing_what_it_holds(model, monkeypatch):
    monkeypatch.setattr("jaxplan.inference.cache._FIRST_BYTES_ON_A_CPU", 0)
    monkeypatch.setattr("jaxplan.inference.cache._FIRST_SHARE_OF_A_DEVICE", 0)
    engine, history = Engine(model, slots=3), chat(" red mug" * 50)
    together(engine.generate(history, Sampling(max_tokens=2)))
    pages = engine._pages
    history += chat("", "go", " blue box" * 150)[1:]
    (reply,) = together(engine.generate(history, Sampling(max_tokens=6)))
    assert (engine._pages > pages, engine.prefilled_tokens < 420) == (True, True)
    assert reply == uncached(model, history, 6)


def test_episodes_that_share_pages_each_get_their_own_text(model):
    """They part ways inside the third page, and one then rewrites the first."""
    rng, engine = random.Random(0), Engine(model, slots=3)
    instruction = " red mug" * 150
    chats = [chat(instruction + sentence(rng, length)) for length in (20, 3, 100)]
    for group in (chats, [chat(instruction[:200] + " mug"), *chats[1:]], chats):
        replies = together(*(engine.generate(own, Sampling(max_tokens=9)) for own in group))
        assert replies == [uncached(model, own, 9) for own in group]


@pytest.mark.parametrize("temperature", [0.0, 0.1])
def test_drafts_save_steps_and_change_no_token(model, temperature):
    """A random model soon loops, so its drafts are often right."""

    def replies(drafts):
        engine, rng = Engine(model, slots=3, drafts=drafts), random.Random(1)
        sampling = Sampling(max_tokens=61, temperature=temperature)
        asked = (engine.generate(chat(sentence(rng, 30)), sampling) for _ in range(3))
        with mock.patch.object(kernels, "decode", wraps=kernels.decode) as decode:
            return together(*asked), decode.call_count

    (plain, plain_bursts), (drafted, bursts) = replies(False), replies(True)
    assert drafted == plain
    assert bursts < plain_bursts


def test_the_instruction_is_computed_once_and_a_turn_computes_only_what_is_new(model):
    engine, instruction = Engine(model, slots=3), " mug" * 200

    async def episode(task):
        history = chat(instruction, "OK", task * 20)
        for _ in range(3):
            await engine.generate(history, Sampling(max_tokens=2))
            history += chat("", "go", " box")[1:]

    together(*map(episode, [" red", " blue", " the", " to", " open", " take"]))
    distinct = 208 + 6 * (22 + 2 * 6)
    assert engine.prefilled_tokens <= distinct + 6 * 3


def test_generation_ends_at_the_end_of_the_turn_and_at_a_stop_string(model):
    prompt = chat("go to the box")
    whole = uncached(model, prompt, 20).text
    stop = next(char for char in whole[3:] if char.isascii() and char not in whole[:3])
    (stopped,) = together(Engine(model, slots=3).generate(prompt, Sampling(stop=(stop,))))
    assert stopped == Completion(whole.partition(stop)[0])

    logprobs = plain_logprobs(model.spec.config, model.params, padded(model.chat.prompt(prompt)))
    likeliest = int(logprobs[-1, len(model.chat.prompt(prompt)) - 1].argmax())
    table = model.params["embedding"]
    eager = model.params | {"embedding": table.at[model.chat.end_of_turn].set(9 * table[likeliest])}
    ending = dataclasses.replace(model, params=eager)
    (reply,) = together(Engine(ending, slots=3).generate(prompt, Sampling(max_tokens=50)))
    assert reply == uncached(ending, prompt, 50)
    assert not reply.cut


@pytest.mark.parametrize(
    ("written", "ends", "expected"),
    [
        ("a STOP b</think>go STOP on", False, Completion("<think>\na STOP b</think>go ")),
        ("a STOP and on", False, Completion("<think>\na STOP and on", cut=True)),
        ("go STOP on", True, Completion("go ")),
    ],
)
def test_a_reply_starts_as_thinking_if_its_prompt_does(model, written, ends, expected):
    tokenizer = copy.deepcopy(model.chat.tokenizer)
    tokenizer.chat_template += "{% if add_generation_prompt %}<think>{% endif %}"
    thinker = dataclasses.replace(model, chat=ChatFormat(tokenizer))
    script = model.chat.encode(written, opens_turn=False) + [model.chat.end_of_turn] * ends
    tokens = iter(script)

    def decode(spec, stop_ids, width, params, cache, decoding):
        return cache, np.full((1, len(decoding.position)), next(tokens))

    with mock.patch.object(kernels, "decode", decode):
        sampling = Sampling(max_tokens=len(script), stop=("STOP",))
        assert together(Engine(thinker, slots=3).generate(chat("go"), sampling)) == [expected]


def test_an_opening_bias_waits_for_the_answer_and_the_thinking_is_kept(model):
    tokenizer = copy.deepcopy(model.chat.tokenizer)
    tokenizer.chat_template += "{% if add_generation_prompt %}<think>{% endif %}"
    thinker = dataclasses.replace(model, chat=ChatFormat(tokenizer))
    thought, rest = (model.chat.encode(text, opens_turn=False) for text in ("a</think>", "go"))
    script = iter([*thought, *rest[:1], *rest, model.chat.end_of_turn])

    def decode(spec, stop_ids, width, params, cache, decoding):
        token = decoding.favoured[0] if decoding.bias[0] else next(script)
        return cache, np.full((1, len(decoding.position)), token)

    with mock.patch.object(kernels, "decode", decode):
        sampling = Sampling(max_tokens=40, opening_bias=("[Knowledge]", 5.0))
        (said,) = together(Engine(thinker, slots=3).generate(chat("go"), sampling))
    assert said == Completion("<think>\na</think>[Knowledge]go")
    assert model.chat.decode(said.tokens) == "a</think>[Knowledge]go<|end|>"


def test_samples_follow_the_distribution_and_depend_only_on_the_seed(model):
    engine, prompt = Engine(model, slots=40), chat("take the mug")

    def sample(seed):
        return engine.generate(prompt, Sampling(max_tokens=1, temperature=0.5, seed=seed))

    texts = [reply.text for reply in together(*map(sample, range(1000)))]
    assert [together(sample(seed))[0].text for seed in range(5)] == texts[:5]
    ids = model.chat.prompt(prompt)
    logprobs = np.asarray(plain_logprobs(model.spec.config, model.params, padded(ids)))
    weights = np.exp(logprobs[-1, len(ids) - 1] / 0.5)
    top = model.chat.decode([weights.argmax()])
    expected = sum(w for token, w in enumerate(weights) if model.chat.decode([token]) == top)
    assert texts.count(top) / 1000 == pytest.approx(expected / weights.sum(), abs=0.05)


@pytest.mark.parametrize("top_p", [0.0, 0.3])
def test_top_p_samples_just_the_tokens_that_sorting_keeps(model, top_p):
    engine, prompt = Engine(model, slots=40), chat("take the mug")
    ids = model.chat.prompt(prompt)
    logprobs = plain_logprobs(model.spec.config, model.params, padded(ids))[-1, len(ids) - 1]
    shares = np.asarray(jax.nn.softmax(logprobs / 0.7))
    order = np.argsort(-shares)
    kept = order[: 1 + np.searchsorted(shares[order].cumsum(), top_p)]
    asked = (Sampling(max_tokens=1, temperature=0.7, top_p=top_p, seed=n) for n in range(300))
    replies = together(*(engine.generate(prompt, sampling) for sampling in asked))
    assert {reply.tokens[0] for reply in replies} == set(kept)
    assert (len(kept) > 1) == bool(top_p)


def test_long_prompts_are_read_in_large_chunks_and_give_the_same_text(model):
    engine, rng = Engine(model, slots=4), random.Random(0)
    engine.shapes = engine.shapes._replace(prefill=((2, 160), (4, 32), (2, 32)))
    prompts = [chat(sentence(rng, length)) for length in (400, 3, 170, 90)]
    with mock.patch.object(kernels, "prefill", wraps=kernels.prefill) as prefill:
        replies = together(*(engine.generate(own, Sampling(max_tokens=4)) for own in prompts))
    assert replies == [uncached(model, own, 4) for own in prompts]
    assert {call.args[4].shape for call in prefill.call_args_list} == set(engine.shapes.prefill)


def test_a_prompt_that_fills_the_context_is_refused_and_one_that_nearly_does_is_cut(model):
    engine = Engine(model, slots=3)
    with pytest.raises(ContextOverflowError):
        together(engine.generate(chat(" mug" * 509), Sampling()))
    (reply,) = together(engine.generate(chat(" mug" * 506), Sampling()))
    assert reply == uncached(model, chat(" mug" * 506), 3)


def test_candidates_are_scored_after_the_prompt(model):
    prompt, candidates = chat("go to", "take the"), [" red mug", " red box 1", ""]
    (scores,) = together(Engine(model, slots=3).score(prompt, candidates))
    for text, score in zip(candidates, scores, strict=True):
        ids, new = model.chat.prompt(prompt), model.chat.encode(text)
        sequence = ScoredTokens(np.array(ids + new), np.array([0] * len(ids) + [1] * len(new)))
        expected = float(plain_score(model.spec.config, model.params, sequence))
        assert score == pytest.approx(expected, rel=1e-5)


def test_all_steps_of_more_episodes_than_slots_are_prefilled_about_once(model):
    engine, rng = Engine(model, slots=3), random.Random(0)
    talks = [chat(*(sentence(rng, 40) for _ in range(7))) for _ in range(4)]
    histories = [talk[:end] for talk in talks for end in (7, 5, 3, 1)]
    replies = together(*(engine.generate(history, Sampling(max_tokens=2)) for history in histories))
    assert replies == [uncached(model, history, 2) for history in histories]
    assert engine.prefilled_tokens <= sum(len(model.chat.prompt(talk)) for talk in talks)
