"""The public functions, against `transformers` and PyTorch, and the loops in `examples`."""

import asyncio
import math
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

import jaxplan
from examples import rpo_loop, sft_loop
from jaxplan import InputError, Message
from tests.families import load_in_torch, torch_turn_logprobs, write_family
from tests.helpers import write_rows

ONE = {"fsdp": 1}
TALKS = [("take the mug", "the mug is red"), ("go", "go to the box"), ("the box", "take")]
ROWS = [
    {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
    for q, a in TALKS
]
PAIRS = [{"prompt": q, "chosen": a, "rejected": "the the"} for q, a in TALKS]
TOKENS = np.arange(3 * 50).reshape(3, 50) % 97
SGD = optax.sgd(0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_family("gemma2", tmp_path_factory.mktemp("gemma2"))


@pytest.fixture(scope="module")
def loaded(folder):
    return jaxplan.load_model(folder, dtype="float32", mesh=ONE)


def their_logits(folder):
    return load_in_torch(folder)[0](torch.tensor(TOKENS)).logits.detach().numpy()


@pytest.mark.parametrize("axes", [None, {"batch": 2, "model": 2}, {"x": 2, "y": 2}])
def test_logits_are_those_of_transformers_on_any_mesh(folder, axes):
    mesh = axes and jax.make_mesh(tuple(axes.values()), tuple(axes))
    model = jaxplan.load_model(folder, dtype="float32", mesh=mesh)
    np.testing.assert_allclose(model.logits(model.params, TOKENS), their_logits(folder), atol=1e-4)
    used = {device for leaf in jax.tree.leaves(model.params) for device in leaf.devices()}
    assert len(used) == (4 if axes else 8)


def test_logits_work_under_jit_and_grad(folder, loaded):
    def mean_square(params, tokens):
        return jnp.square(loaded.logits(params, tokens)).mean()

    ours = jax.jit(jax.grad(mean_square))(loaded.params, TOKENS)["embedding"]
    theirs, _ = load_in_torch(folder)
    theirs(torch.tensor(TOKENS)).logits.square().mean().backward()
    expected = theirs.get_input_embeddings().weight.grad.numpy()
    np.testing.assert_allclose(ours[: len(expected)], expected, atol=1e-3 * abs(expected).max())


@pytest.mark.quick
def test_steps_are_pure_and_give_the_losses_and_the_saved_model_of_pytorch(
    folder, loaded, tmp_path
):
    theirs, tokenizer = load_in_torch(folder)
    descent, expected = torch.optim.SGD(theirs.parameters(), 0.1), []
    for _ in range(2):
        talks = [[Message("user", q), Message("assistant", a)] for q, a in TALKS]
        loss = -torch.cat([torch_turn_logprobs(theirs, tokenizer, talk) for talk in talks]).mean()
        descent.zero_grad()
        loss.backward()
        descent.step()
        expected.append(loss.item())

    first, batch = jaxplan.init_train_state(loaded, SGD), jaxplan.make_batch(loaded, ROWS)
    step = jaxplan.make_train_step(loaded, jaxplan.sft_loss, SGD)
    second, metrics = step(first, batch)
    assert step(first, batch)[1]["loss"] == metrics["loss"]
    third, later = jax.jit(step)(second, batch)
    assert [metrics["loss"], later["loss"]] == pytest.approx(expected, rel=1e-4)
    saved = jaxplan.save_model(loaded.with_params(third.params), tmp_path / "saved")
    trained = theirs(torch.tensor(TOKENS)).logits.detach().numpy()
    np.testing.assert_allclose(their_logits(saved), trained, atol=2e-3)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adafactor(1e-2, min_dim_size_to_factor=8),
        optax.MultiSteps(optax.inject_hyperparams(optax.lion)(1e-3), 2),
        optax.chain(SGD, optax.contrib.reduce_on_plateau()),
        pytest.param(optax.lbfgs(memory_size=2), marks=pytest.mark.slow),
    ],
    ids=["factored", "accumulating", "watching_the_loss", "line_search"],
)
def test_any_optimizer_lowers_the_loss_on_several_devices(folder, optimizer):
    model = jaxplan.load_model(folder, dtype="float32", mesh={"fsdp": 2})
    state, batch = jaxplan.init_train_state(model, optimizer), jaxplan.make_batch(model, ROWS)
    step, losses = jaxplan.make_train_step(model, jaxplan.sft_loss, optimizer), []
    for _ in range(3):
        state, metrics = step(state, batch)
        losses.append(metrics["loss"])
    assert losses[-1] < losses[0]


@pytest.mark.quick
def test_generation_is_that_of_transformers_and_copies_of_a_chat_are_sampled_apart(folder, loaded):
    theirs, tokenizer = load_in_torch(folder)
    chats, expected = [row["messages"][:1] for row in ROWS], []
    for chat in chats:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        stops = list(loaded.chat.stop_ids)
        ids = theirs.generate(torch.tensor([prompt]), max_new_tokens=6, eos_token_id=stops)[0]
        expected.append(tokenizer.decode([n for n in ids[len(prompt) :] if n not in stops]))
    assert jaxplan.generate(loaded, chats, max_tokens=6) == expected
    samples = [jaxplan.generate(loaded, chats[:1] * 4, temperature=2.0) for _ in range(2)]
    assert samples[0] == samples[1]
    assert len(set(samples[0])) == 4


def test_a_steps_loss_has_the_gradient_that_the_step_follows(loaded):
    state, batch = jaxplan.init_train_state(loaded, SGD), jaxplan.make_batch(loaded, ROWS)
    step = jaxplan.make_train_step(loaded, jaxplan.sft_loss, SGD)

    def metric(params, name):
        return step(state._replace(params=params), batch)[1][name]

    gradient = jax.jit(jax.grad(metric), static_argnums=1)(state.params, "loss")
    after = step(state, batch)[0].params
    for d, old, new in zip(*map(jax.tree.leaves, (gradient, state.params, after)), strict=True):
        np.testing.assert_allclose(old - 0.1 * d, new, atol=1e-5)
    with pytest.raises(InputError, match="only the loss can be differentiated"):
        jax.grad(metric)(state.params, "grad_norm")


@pytest.mark.parametrize(
    "axes", [("model", "x"), pytest.param(("batch", "model"), marks=pytest.mark.slow)]
)
def test_a_loop_inside_the_callers_explicit_mesh_gives_what_it_does_outside(
    folder, loaded, axes, tmp_path
):
    def loop(model, tokens):
        model = jaxplan.with_lora(model, 4)
        step = jaxplan.make_train_step(model, jaxplan.rpo_loss(), SGD)
        batch = jaxplan.make_batch(model, PAIRS, reference=model)
        model = model.with_params(step(jaxplan.init_train_state(model, SGD), batch)[0].params)
        texts = jaxplan.generate(model, [ROWS[0]["messages"][:1]], max_tokens=4)
        return model, np.asarray(model.logits(model.params, tokens)), texts

    _, expected, expected_texts = loop(loaded, TOKENS[:2])
    with jax.set_mesh(mesh := jax.make_mesh((2, 2), axes)):
        tokens = jax.device_put(TOKENS[:2], jax.P(axes[0]))
        model, logits, texts = loop(jaxplan.load_model(folder, dtype="float32", mesh=mesh), tokens)
        saved = jaxplan.save_model(model, tmp_path / "saved")
    assert texts == expected_texts
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    np.testing.assert_allclose(their_logits(saved)[:2], expected, atol=2e-3)
    assert abs(expected - their_logits(folder)[:2]).max() > 0.01


def test_token_ids_have_the_loss_of_transformers(folder, loaded):
    labels, mask = np.where(TOKENS % 3, TOKENS, -100), np.ones_like(TOKENS)
    labels[0, 40:], mask[0, 40:] = -100, 0
    columns = {"input_ids": TOKENS, "labels": labels, "attention_mask": mask}
    expected = load_in_torch(folder)[0](**{k: torch.tensor(v) for k, v in columns.items()}).loss
    rows = [{key: column[n].tolist() for key, column in columns.items()} for n in range(3)]
    batch = jaxplan.make_batch(loaded, rows, row_tokens=[128])
    assert stepped(loaded, jaxplan.sft_loss, batch) == pytest.approx(expected.item(), rel=1e-4)


def test_examples_that_were_tokenised_before_make_the_same_batch(loaded):
    given = (PAIRS, jaxplan.make_examples(loaded, PAIRS))
    batches = (jaxplan.make_batch(loaded, rows, reference=loaded) for rows in given)
    jax.tree.map(np.testing.assert_array_equal, *batches)


def test_a_tiny_model_learns_its_rows_and_leaves_its_twin_as_it_was(tmp_path):
    texts, shape = [text for talk in TALKS for text in talk], {"width": 32, "layers": 2}
    model, twin = (jaxplan.tiny_model(texts, mesh=ONE, context=128, **shape) for _ in range(2))
    before, optimizer = (
        jax.tree.map(np.array, model.params),
        optax.contrib.schedule_free_adamw(1e-2),
    )
    first = state = jaxplan.init_train_state(model, optimizer)
    step = jaxplan.make_train_step(model, jaxplan.sft_loss, optimizer, donate=True)
    for _ in range(60):
        state, _ = step(state, batch := jaxplan.make_batch(model, ROWS))
    chats = [row["messages"][:1] for row in ROWS]
    with pytest.raises(InputError, match="weights of `model` were donated"):
        jaxplan.generate(model, chats)
    with pytest.raises(InputError, match="state was donated"):
        step(first, batch)
    jax.tree.map(np.testing.assert_array_equal, twin.params, before)
    trained = twin.with_params(jax.device_get(state.params))
    again = jaxplan.load_model(jaxplan.save_model(trained, tmp_path / "tiny"), mesh=ONE)
    for each in (trained, again):
        assert jaxplan.generate(each, chats) == [answer for _, answer in TALKS]

    def first_reply(**options):
        engine, sampling = jaxplan.Engine(trained, **options), jaxplan.Sampling(max_tokens=20)
        return asyncio.run(engine.generate([Message("user", "go")], sampling))

    assert (first_reply().cut, first_reply(ignore_eos=True).cut) == (False, True)


def test_a_random_model_has_the_shapes_of_the_real_one(folder):
    real, made = (
        make(str(folder), lora=2, mesh=ONE) for make in (jaxplan.load_model, jaxplan.random_model)
    )
    assert jax.tree.map(jnp.shape, made.params["layers"]) == jax.tree.map(
        jnp.shape, real.params["layers"]
    )
    assert made.params["embedding"].shape == real.params["embedding"].shape


def test_rows_that_are_marked_bad_are_left_out_of_a_batch(loaded):
    marked = [ROWS[1] | {"label": False}, ROWS[2] | {"success": False}]
    batches = (jaxplan.make_batch(loaded, rows) for rows in (ROWS[:1], ROWS[:1] + marked))
    jax.tree.map(np.testing.assert_array_equal, *batches)


def stepped(model, loss, batch, optimizer=SGD):
    state = jaxplan.init_train_state(model, optimizer)
    return jaxplan.make_train_step(model, loss, SGD)(state, batch)[1]["loss"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.logits(m.params, [1, 2]), r"shape \[rows, tokens\]"),
        (lambda m: m.logits(m.params, [[1, 9999]]), "ids must be from 0"),
        (lambda m: jax.jit(lambda p: m.logits(p, [[-1]]))(m.params), "ids must be from 0"),
        (lambda m: m.logits(m.params, np.ones((1, 513), int)), "context is 512"),
        (lambda m: m.with_params({"embedding": np.ones(3)}), "no parameter embedding of shape"),
        (lambda m: m.with_params(jaxplan.init_train_state(m, SGD)), "state.params"),
        (lambda m: jaxplan.make_batch(m, []), "None of these 0 rows"),
        (lambda m: jaxplan.make_batch(m, ROWS[0]), "list of dictionaries"),
        (lambda m: jaxplan.make_batch(m, [ROWS[0], {"text": "a"}]), r"rows\[1\]: a row needs"),
        (lambda m: jaxplan.make_batch(m, ROWS + PAIRS), r"rows\[3\].*not both"),
        (lambda m: jaxplan.make_batch(m, PAIRS), "need a reference"),
        (lambda m: m.logits(m.params, [[1], [1, 2]]), "differ in length"),
        (lambda m: jaxplan.make_batch("org/name", ROWS), "what `load_model` returns, not str"),
        (lambda m: jaxplan.make_batch(m, ROWS, reference=m), "Only pairs"),
        (lambda m: jaxplan.make_batch(m, ROWS, row_tokens=[100]), "multiples of 128"),
        (lambda m: jaxplan.make_batch(m, ROWS, batch_size=2), "batch_size.*at least 3"),
        (lambda m: jaxplan.make_batch(m, [{"input_ids": [1, 9999]}]), r"rows\[0\]: token ids"),
        (lambda m: jaxplan.make_batch(m, [{"input_ids": [1, 2], "labels": [2]}]), "equally long"),
        (lambda m: jaxplan.make_batch(m, [{"input_ids": [1, 2], "labels": [2, 3]}]), "shifted"),
        (lambda m: jaxplan.make_batch(m, [{"input_ids": [1]}]), "no scored token"),
        (lambda m: jaxplan.tiny_model("go"), "list of strings"),
        (lambda m: jaxplan.tiny_model(ROWS), "list of strings"),
        (lambda m: jaxplan.tiny_model([], layers=0), "layers must be a whole number"),
        (lambda m: jaxplan.with_lora(m, {"rank": 2, "targets": "query"}), "must be a list"),
        (lambda m: stepped(m, jaxplan.sft_loss, None, optax.adam(1)), "own model and optimizer"),
        (lambda m: stepped(m, lambda x, _: x.sum(), jaxplan.make_batch(m, ROWS)), "LossSums"),
        (
            lambda m: stepped(
                m, lambda x, _: jaxplan.LossSums(x, 1, {}), jaxplan.make_batch(m, ROWS)
            ),
            "one number as its loss",
        ),
        (lambda m: jaxplan.generate(m, [[Message("user", "go " * 600)]]), r"chats\[0\].*is 512"),
        (lambda m: jaxplan.save_model(m, "out", knowledge="none"), "must be a folder"),
        (lambda m: jaxplan.init_train_state(m, optax.adamw), "optax optimizer"),
        (lambda m: jaxplan.make_train_step(m, jaxplan.rpo_loss, SGD), r"rpo_loss\(beta"),
        (lambda m: jaxplan.rpo_loss(beta=-1), "beta must be a number of at least 0"),
        (lambda m: stepped(m, jaxplan.sft_loss, ROWS), "what `make_batch` returns"),
        (lambda m: stepped(m, jaxplan.rpo_loss(), jaxplan.make_batch(m, ROWS)), "needs pairs"),
        (
            lambda m: stepped(m, jaxplan.sft_loss, jaxplan.make_batch(m, PAIRS, reference=m)),
            "would learn the rejected side",
        ),
        (lambda m: jaxplan.generate(m, ROWS[0]["messages"]), r"chats\[0\] must be a list"),
        (lambda m: jaxplan.generate(m, ["go"]), r"chats\[0\] must be a list"),
        (lambda m: jaxplan.generate(m, ROWS, stop="go"), "list of strings"),
        (lambda m: jaxplan.generate(m, ROWS, max_tokens=0.5), "max_tokens must be a whole"),
        (lambda m: jaxplan.save_model(m, "out", dtype="int8"), "one of float32, bfloat16"),
    ],
)
def test_a_wrong_argument_is_an_error_with_its_cause(loaded, call, cause):
    with pytest.raises(InputError, match=cause):
        call(loaded)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float16"}, "dtype must be one of"),
        ({"mesh": {"model": 2}}, "sizes of the axes"),
        ({"mesh": {"data": 0.5}}, "mesh.data must be a whole number"),
        ({"lora": 0}, "rank must be a whole number"),
        ({"lora": {"r": 8}}, "one of rank, alpha, targets"),
        ({"lora": {"rank": 8, "targets": ["q_proj"]}}, "one of query"),
    ],
)
def test_a_wrong_option_of_load_model_is_an_error_with_its_cause(folder, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxplan.load_model(folder, **options)


def test_a_model_prints_as_one_line(loaded):
    assert re.fullmatch(r"<Model of [\d,]+ parameters: \d+ layers of width \d+>", repr(loaded))


def test_the_manuals_loop_runs(folder, tmp_path, monkeypatch):
    page = (pathlib.Path(__file__).parents[1] / "docs/guides/notebook.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)
    block = "".join(each for each in blocks if "runs/" not in each)  # The rest need a whole recipe.
    monkeypatch.chdir(tmp_path)
    exec(re.sub(r'"HuggingFaceTB/.*"', repr(str(folder)), block), {})
    assert abs(their_logits("tuned") - their_logits(folder)).max() > 0.01


def test_the_example_sft_loop_learns_its_rows(folder, tmp_path, capsys):
    sft_loop.main(folder, write_rows(tmp_path / "rows", ROWS), tmp_path / "out", 60, 1e-2)
    assert "with: 'the mug is red'" in capsys.readouterr().out
    theirs, tokenizer = load_in_torch(tmp_path / "out")
    talk = [Message("user", "go"), Message("assistant", "go to the box")]
    assert torch_turn_logprobs(theirs, tokenizer, talk).mean() > -0.5


def test_the_example_rpo_loop_starts_at_ln_2_and_falls(folder, tmp_path, capsys):
    rpo_loop.main(folder, write_rows(tmp_path / "pairs", PAIRS), tmp_path / "out", 5, 1e-3)
    first, *_, last = map(float, re.findall(r"dpo ([\d.]+)", capsys.readouterr().out))
    assert first == pytest.approx(math.log(2), abs=1e-3)
    assert last < 0.6
    assert abs(their_logits(tmp_path / "out") - their_logits(folder)).max() > 0.01
