"""The endpoint against a real llama.cpp."""

import asyncio

import pytest

from benchmarks.peers.job import MODEL
from jaxplan.core import turns, usage
from jaxplan.core.errors import ContextOverflowError, InputError, JaxplanError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import Message, ToolCall
from tests.chat_mocks import endpoint_at
from tests.helpers import chat
from tests.llama_server import CONTEXT, KEY, KEY_VARIABLE, MODEL_NAME, serving

QUESTION = "What is the capital of France?"
KNOWSELF = Sampling(max_tokens=3, stop=(turns.OBSERVATION, turns.KNOWLEDGE_OPEN))


def client(url, model=None, **options):
    return endpoint_at(url, model, key_variable=KEY_VARIABLE, **options)


def generated(endpoint, messages, **sampling):
    with usage.counting() as counts:
        return asyncio.run(endpoint.generate(messages, Sampling(**sampling))), counts


def test_the_right_key_and_name_pass_and_wrong_ones_fail(llama_server, monkeypatch):
    for name in (None, MODEL_NAME):
        asyncio.run(client(llama_server, name).check())
    with pytest.raises(InputError, match=r"endpoint.model 'smolm2'. Did you mean 'smollm2'"):
        asyncio.run(client(llama_server, "smolm2").check())
    monkeypatch.setenv(KEY_VARIABLE, "wrong")
    with pytest.raises(InputError, match=f"{KEY_VARIABLE} holds a key that it refuses"):
        asyncio.run(client(llama_server).check())


def test_text_and_token_counts_are_those_of_transformers(llama_server):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    endpoint = client(llama_server)
    for messages in (chat(QUESTION), chat(QUESTION, "The capital of")):
        is_open = messages[-1].role == "assistant"
        prompt = tokenizer.apply_chat_template(
            [{"role": message.role, "content": message.content} for message in messages],
            add_generation_prompt=not is_open,
            continue_final_message=is_open,
            return_tensors="pt",
        )
        length = prompt["input_ids"].shape[1]
        new = model.generate(**prompt, max_new_tokens=4, do_sample=False)[0, length:]
        reply, counts = generated(endpoint, messages, max_tokens=4)
        assert reply == Completion(tokenizer.decode(new), cut=True)
        assert counts == {"tokens_read": length, "tokens_written": 4, "cut_replies": 1}


def test_a_stop_string_ends_a_reply_and_one_that_comes_first_is_no_fault(llama_server):
    for stop, text in ((" is", "The capital of France"), ("The", "")):
        reply, counts = generated(client(llama_server), chat(QUESTION), max_tokens=8, stop=(stop,))
        assert (reply, set(counts)) == (Completion(text), {"tokens_read", "tokens_written"})


def test_a_prompt_beyond_the_context_is_an_overflow(llama_server):
    with pytest.raises(ContextOverflowError):
        generated(client(llama_server), chat("a " * CONTEXT))


def test_the_weights_behind_a_name_are_known(llama_server, smollm2_gguf):
    import gguf

    tensors = gguf.GGUFReader(smollm2_gguf).tensors
    count, size = sum(t.n_elements for t in tensors), sum(t.n_bytes for t in tensors)
    asyncio.run((endpoint := client(llama_server)).check())
    assert endpoint.served.facts == {
        "endpoint_model": MODEL_NAME,
        "endpoint_weights": f"{count} parameters in {size} bytes",
        "endpoint_snapshot": MODEL_NAME,
    }


def test_a_history_with_a_call_an_empty_turn_and_a_lone_surrogate_is_taken(llama_server):
    call = Message("assistant", "", tool_calls=(ToolCall("look_up", {"country": "France"}),))
    history = [*chat("\ud83d", "", QUESTION), call, Message("tool", "Paris")]
    assert generated(client(llama_server), history, max_tokens=2)[0].text


@pytest.mark.usefixtures("llama_server")  # It sets the key.
def test_a_model_that_thinks_gets_room_and_then_an_error(smollm2_gguf, tmp_path):
    """This template opens a thinking block, which SmolLM2 never closes."""
    (template := tmp_path / "thinking.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n"
        "{{ m.reasoning_content }}\n</think>\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    )
    error = pytest.raises(InputError, match=r"endpoint\.thinking_tokens, which is 4.*command.$")
    with serving(smollm2_gguf, "--chat-template-file", template) as url, error:
        generated(client(url, thinking_tokens=4), chat("Tell a story."), max_tokens=3, stop=(" ",))


def test_it_cannot_score(llama_server):
    with pytest.raises(InputError, match=r"can't score a given text .it gives no log-prob"):
        asyncio.run(client(llama_server, tokenizer=MODEL).score(chat(QUESTION), ["Paris"]))


def test_a_run_stops_at_its_budget_and_goes_on_with_a_larger_one(llama_server, tmp_path):
    def run(budget):
        endpoint = client(llama_server, budget=budget, concurrency=2)
        endpoint.keep_replies(tmp_path)

        async def ask_all():
            samplings = [Sampling(max_tokens=4, temperature=1.0, seed=seed) for seed in range(6)]
            return await asyncio.gather(*(endpoint.generate(chat(QUESTION), s) for s in samplings))

        return asyncio.run(ask_all())

    with pytest.raises(JaxplanError, match=r"Raise endpoint\.budget"):
        run(1)
    assert len(list(tmp_path.iterdir())) == 2
    replies = run(1000)
    assert run(0) == replies
    assert len(set(replies)) > 1
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())


def test_situation_tokens_pass_as_text_and_fail_as_control_tokens(
    llama_server, smollm2_gguf, tmp_path, caplog
):
    assert asyncio.run(client(llama_server).generate(chat(QUESTION), KNOWSELF)).text
    assert "Can't tell" not in caplog.text
    # One of SmolLM2's control tokens has a name of the same length.
    renamed = smollm2_gguf.read_bytes().replace(b"<repo_name>", turns.KNOWLEDGE.encode())
    (path := tmp_path / "control.gguf").write_bytes(renamed)
    with serving(path) as url:
        with pytest.raises(InputError, match=r"strips the situation token \[Knowledge\]"):
            asyncio.run(client(url).generate(chat(QUESTION), KNOWSELF))
        assert generated(client(url), chat(QUESTION), max_tokens=1)[0].text == "The"
    # Here the markers come through, but so does the token that ends a turn.
    with serving(path, "--special") as url:
        assert asyncio.run(client(url).generate(chat(QUESTION), KNOWSELF)).text
        with pytest.raises(InputError, match="without --special"):
            asyncio.run(client(url).check())
    assert "Can't tell" not in caplog.text
    path.unlink()
