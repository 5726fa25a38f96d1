"""Today's families against `transformers`, which takes one sequence at a time."""

import asyncio

import jax
import numpy as np
import pytest
import torch

from jaxplan.core.protocols import Sampling
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.inference.engine import Engine
from jaxplan.model import lora
from jaxplan.model.huggingface.export import write_model
from jaxplan.train.losses import RpoLoss
from jaxplan.train.step import summed_gradient
from tests.families import NEWER, load_in_torch, torch_logprobs, write_family
from tests.helpers import branching_examples, chat, opened

pytestmark = pytest.mark.slow

EIGHT = {"fsdp": 2, "expert": 2, "tensor": 2}
LOSS = RpoLoss(beta=0.01)


def our_gradient(model, pairs, folder, rows=1):
    """The loss, and its gradient as the weights of a model in `transformers`."""
    packing = PackingConfig(row_tokens=1024, rows_per_device=rows)
    batch = forest_batch(pairs, packing, mesh=model.mesh, slots=len(pairs))
    step = jax.jit(summed_gradient, static_argnums=(0, 1))
    sums, gradient = step(model.spec, LOSS, *lora.split(model.spec, model.params), batch)
    folder.mkdir()
    write_model(model.with_params(gradient), folder, "float32")
    return sums.loss, load_in_torch(folder)[0].state_dict()


def torch_loss(model, pairs):
    def logprob(side):
        return sum(torch_logprobs(model, s.tokens) @ torch.tensor(s.weights[1:]) for s in side)

    total = 0
    for pair in pairs:
        chosen, rejected = map(logprob, pair.sides)
        margin = LOSS.beta * (chosen - pair.reference[0] - rejected + pair.reference[1])
        length = max(1, sum(sequence.weights.sum() for sequence in pair.sides[0]))
        total += -torch.nn.functional.logsigmoid(margin) - chosen / float(length)
    return total


def assert_same_gradient(ours, theirs, loss):
    loss.backward()
    assert ours[0] == pytest.approx(loss.item(), rel=1e-5)
    for name, weight in theirs.named_parameters():
        scale = weight.grad.abs().max().item()
        assert scale > 0, name
        np.testing.assert_allclose(
            ours[1][name], weight.grad, atol=1e-3 * scale + 1e-6, err_msg=name
        )


@pytest.mark.parametrize(
    ("name", "mesh"),
    [(name, mesh) for name in NEWER for mesh in ({}, EIGHT)]
    + [("gpt_oss", {"expert": 8}), ("gpt_oss", {"sequence": 8})]
    + [("qwen3_5_moe_text", {"sequence": 2, "expert": 2, "tensor": 2})]
    + [("gemma4_text", {"fsdp": 2, "sequence": 4})],
    ids=str,
)
def test_the_gradient_on_branching_pairs(name, mesh, tmp_path):
    folder = write_family(name, tmp_path / "model")
    pairs, theirs = branching_examples(1, count=5, sides=2, longest=100), load_in_torch(folder)[0]
    ours = our_gradient(opened(folder, **mesh), pairs, tmp_path / "gradient", rows=1 if mesh else 2)
    assert_same_gradient(ours, theirs, torch_loss(theirs, pairs))


def test_balancing_counts_a_shared_token_in_each_sequence_that_has_it(tmp_path):
    changes = {"output_router_logits": True, "router_aux_loss_coef": 3.0, "mlp_only_layers": []}
    folder = write_family("qwen3_moe", tmp_path / "model", changes=changes)
    pairs, theirs = branching_examples(2, count=9, sides=2), load_in_torch(folder)[0]
    sequences = [s.tokens for pair in pairs for side in pair.sides for s in side]
    imbalance = torch.stack([theirs(torch.tensor([list(s)])).aux_loss for s in sequences]).mean()
    ours = our_gradient(opened(folder), pairs, tmp_path / "gradient")
    assert_same_gradient(ours, theirs, torch_loss(theirs, pairs) + 3.0 * len(pairs) * imbalance)


def assert_greedy(theirs, prompt, reply):
    """Each token is the likeliest after those before it, in a pass that uses no cache."""
    logits = theirs(torch.tensor([[*prompt, *reply.tokens]])).logits[0, len(prompt) - 1 : -1]
    assert logits.argmax(-1).tolist() == list(reply.tokens)


@pytest.mark.parametrize(
    ("name", "mesh", "generation"),
    [(name, {}, "host") for name in NEWER]
    + [(name, EIGHT, "host") for name in ("gemma4_text", "qwen3_5_moe_text", "gpt_oss")]
    + [(name, {"fsdp": 8}, "all") for name in ("gemma2", "qwen3_5_text")],
    ids=str,
)
def test_greedy_episodes_that_share_their_start(name, mesh, generation, tmp_path):
    folder = write_family(name, tmp_path)
    ours, theirs = opened(folder, **mesh), load_in_torch(folder)[0]
    engine, read = Engine(ours, slots=3, ignore_eos=True, generation=generation), []

    async def play(task):
        talk = ["the mug is red. " * 12 + task]
        for _ in range(3):
            reply = await engine.generate(chat(*talk), Sampling(max_tokens=12))
            read.append(len(prompt := ours.chat.prompt(chat(*talk))))
            assert_greedy(theirs, prompt, reply)
            talk += [f"take {task}", "the box"]

    async def play_all():
        await asyncio.gather(*map(play, ("a", "bb", "go to the box", "a", "cup", "red")))

    asyncio.run(play_all())
    assert engine.prefilled_tokens < 0.5 * sum(read)
