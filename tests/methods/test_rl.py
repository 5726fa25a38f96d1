import asyncio
import dataclasses
import itertools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import Completion, Help, Message, Sampling, Turn
from jaxplan.core.records import Step
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.data.examples import Example
from jaxplan.data.scoring import score_tokens
from jaxplan.methods.rl.explorer import Counting, Explorer, Trace
from jaxplan.methods.rl.groups import Rollout, with_advantages
from jaxplan.methods.rl.rewards import Reward, advantages, information_gain
from jaxplan.methods.rl.steps import discounted_returns
from jaxplan.train import loop
from jaxplan.train.cost import distinct_tokens
from jaxplan.train.losses import PolicyLoss
from jaxplan.train.settings import TrainSettings
from jaxplan.train.step import summed_gradient
from tests.helpers import Scripted, chat, padded, plain_logprobs
from tests.lakes import FALLS, WINS, Pond, played, saying

LAYOUT = PackingConfig(row_tokens=256)
forest_gradient = jax.jit(summed_gradient, static_argnums=(0, 1))


@pytest.fixture(scope="module")
def won():
    asks = (f"[Simulation] {plan}" for plan in (FALLS, FALLS, WINS))
    return played(saying(*asks, *["Action: right"] * 2))


def group(episode, rewards, number=0):
    """They share their first 20 tokens, and the last wrote in two sequences."""
    rng = np.random.default_rng(number)
    trunk = rng.integers(0, 200, 20).tolist()

    def trace():
        return Trace(trunk + rng.integers(0, 200, 9).tolist(), [19, 20, 21, 27, 28])

    traces = [[trace()] for _ in rewards]
    traces[-1].append(trace())
    return [Rollout(number, episode, *own) for own in zip(rewards, traces, strict=True)]


def alone(model, params, rollout):
    def written(trace):
        tokens, places = np.array(trace.tokens), np.array(trace.written)
        logprobs = plain_logprobs(model.spec.config, params, padded(tokens, 32))[-1]
        return logprobs[places - 1, tokens[places]]

    return jnp.concatenate(list(map(written, rollout.traces)))


def test_a_group_is_one_forest_with_the_gradient_of_one_episode_at_a_time(model, won):
    kept = with_advantages([*group(won, [1, 0, 0.5, 0.1]), *group(won, [0.3, 0.3], 1)])
    assert [own[0] for _, own in kept] == pytest.approx([0.6, -0.4, 0.1, -0.3])
    now = score_tokens(model, [Example((rollout.scored(),)) for rollout, _ in kept], LAYOUT)
    # Far enough from the policy now that some ratios are clipped, on each side.
    rng = np.random.default_rng(0)
    old, reference = ([own + rng.normal(0, 0.3, len(own)) for own in now] for _ in range(2))

    def by_formula(params):
        terms = []
        for (rollout, advantage), before, start in zip(kept, old, reference, strict=True):
            logprobs = alone(model, params, rollout)
            ratio = jnp.exp(logprobs - before)
            bounded = jnp.minimum(ratio, 1.2) if advantage[0] > 0 else jnp.maximum(ratio, 0.8)
            kl = jnp.exp(start - logprobs) - (start - logprobs) - 1
            terms.append(-bounded * advantage + 0.1 * kl)
        return jnp.concatenate(terms).mean()

    examples = [
        Example((rollout.with_advantage(advantage, *rest),))
        for (rollout, advantage), *rest in zip(kept, old, reference, strict=True)
    ]
    assert distinct_tokens(examples) == 20 + 5 * 9
    batch = forest_batch(examples, LAYOUT, mesh=model.spec.mesh, slots=4)
    sums, gradient = forest_gradient(model.spec, PolicyLoss(kl=0.1), model.params, {}, batch)
    expected, expected_gradient = jax.jit(jax.value_and_grad(by_formula))(model.params)
    assert 0 < sums.metrics["clipped"] < sums.divisor
    np.testing.assert_allclose(sums.loss / sums.divisor, expected, rtol=1e-3)
    for ours, theirs in zip(*map(jax.tree.leaves, (gradient, expected_gradient)), strict=True):
        np.testing.assert_allclose(ours / sums.divisor, theirs, atol=1e-3 * np.abs(theirs).max())


def test_equal_rewards_give_no_gradient_and_no_nan(model, won):
    ((rollout, advantage),) = with_advantages(group(won, [0.1] * 3))
    (now,) = score_tokens(model, [Example((rollout.scored(),))], LAYOUT)
    example = Example((rollout.with_advantage(advantage, now, now),))
    batch = forest_batch([example], LAYOUT, mesh=model.spec.mesh, slots=4)
    sums, gradient = forest_gradient(model.spec, PolicyLoss(kl=0.1), model.params, {}, batch)
    assert sums.divisor == 5
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(gradient)) < 1e-5


@given(st.lists(st.floats(-10, 10), min_size=2, max_size=16))
def test_advantages_sum_to_nothing(rewards):
    assert sum(advantages(rewards)) == pytest.approx(0, abs=1e-9)
    assert not any(advantages([rewards[0]] * len(rewards)))


def test_an_episode_that_its_environment_broke_is_not_blamed_on_the_policy(won):
    *sound, last = group(won, [1, 1, 0])
    broken = dataclasses.replace(last, episode=dataclasses.replace(won, ending="error"))
    assert [own.tolist() for _, own in with_advantages([*sound, broken])] == [[0] * 5]
    assert Rollout.from_json(broken.to_json()) == broken


def test_steps_from_one_observation_are_compared_by_their_returns(won):
    def rollout(observations, reward, asks=()):
        steps = tuple(
            Step(seen, "", "go", help=[Help("knowledge")] * (seen in asks)) for seen in observations
        )
        episode, price = dataclasses.replace(won, steps=steps, reward=reward), Reward(price=0.1)
        returns = discounted_returns(price.by_step(episode), 0.5)
        trace = Trace(list(range(9)), list(range(1, 2 * len(steps) + 1)))
        return Rollout(0, episode, price(episode), [trace], returns, [2, 4, 6][: len(steps)])

    rollouts = [rollout("ab", 1), rollout("acb", 1, asks="b"), rollout("ac", 0)]
    assert rollouts[1].returns == pytest.approx([0.225, 0.45, 0.9])
    # The means: of episodes 1.9 / 3, from `a` 0.725 / 3, from `b` 0.95, and from `c` 0.225.
    a, whole = 0.725 / 3, 1.9 / 3
    expected = [
        1 - whole + 2 * np.array([0.5 - a, 0.05]),
        0.9 - whole + 2 * np.array([0.225 - a, 0.225, -0.05]),
        0 - whole + 2 * np.array([-a, -0.225]),
    ]
    for (_, own), by_step in zip(with_advantages(rollouts, 2), expected, strict=True):
        np.testing.assert_allclose(own, by_step.repeat(2))
    assert Rollout.from_json(rollouts[1].to_json()) == rollouts[1]
    # Two wins are alike as episodes, and the shorter way is still the better one.
    wins = [rollout("ab", 1), rollout("acb", 1)]
    assert [own[0] for _, own in with_advantages(wins, 1)] == [0.125, -0.125]
    assert [own.any() for _, own in with_advantages(wins)] == [False]


def test_a_steps_tokens_include_those_of_its_simulations(won):
    traces = [Trace([], [])]
    turns = iter([*(f"[Simulation] {plan}" for plan in (FALLS, WINS)), *["Action: right"] * 2])

    async def agent(history):
        traces[0].written += [0] * 3
        return Turn(next(turns))

    counting = Counting(agent, traces)
    assert counting.step_ends(played(counting)) == [9, 12]


def test_rewards_by_hand(won):
    rule, thought = Help("knowledge", answer="Look."), Help("reflection")
    helped = (Step("", "a", "up", help=[rule]), Step("", "b", "up", help=[thought]))
    episode = dataclasses.replace(won, steps=won.steps + helped)
    assert Reward(price=0.1)(episode) == pytest.approx(1 - 0.5)
    assert Reward(price=0.1, priced=["knowledge"])(episode) == pytest.approx(1 - 0.1)
    assert Reward(variety=0.5, information=2)(episode, 0.25) == pytest.approx(1 + 0.4 + 0.5)
    assert Reward(variety=0.5)(dataclasses.replace(won, steps=())) == 1.5


def test_information_is_the_fall_in_the_entropy_of_the_action(won):
    def reply(messages, sampling):
        helped = "Prediction" in messages[-2].content or "</knowledge>" in messages[-1].content
        return "\nAction: " + ("right" if helped or sampling.seed else "down")

    def gain(episode):
        return asyncio.run(
            information_gain(Scripted(reply), episode, Pond().parse_action, Sampling())
        )

    before = -(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25)) / 2
    advised = Step("", "[Knowledge]<knowledge>Go.</knowledge>\nAction: up", "up")
    assert gain(won) == pytest.approx(before)
    assert gain(dataclasses.replace(won, steps=(advised,))) == pytest.approx(before)
    assert gain(dataclasses.replace(won, steps=won.steps[1:])) == 0


def test_only_what_the_policy_drew_is_scored_and_a_turn_extends_the_last(model):
    form, asked = model.chat, []

    async def generate(messages, sampling):
        asked.append(sampling)
        return Completion(" go", tokens=(*form.encode(" go"), form.end_of_turn))

    explorer = Explorer(types.SimpleNamespace(generate=generate), form)

    async def play():
        with explorer.tracing("seed") as traces:
            await explorer.generate([*chat("box"), Message("assistant", " red")], Sampling())
            for _ in range(2):
                await explorer.generate(chat("box", " red go", "mug"), Sampling())
        return traces

    written = [form.decode(trace.tokens[n] for n in trace.written) for trace in asyncio.run(play())]
    assert written == [" go<|end|> go<|end|>", " go<|end|>"]
    assert len({sampling.seed for sampling in asked}) == 3
    assert {sampling.temperature for sampling in asked} == {1}


@pytest.mark.parametrize(("groups", "sizes"), [(17, [72, 64]), (10, [40, 40]), (32, [128, 128])])
def test_a_rounds_updates_share_out_the_groups_that_are_left(groups, sizes):
    examples = [Example((), n // 8) for n in range(8 * groups)]
    how = TrainSettings(learning_rate=1, batch_size=128, steps=2, even_batches=True)
    first, second = itertools.islice(loop._batches(examples, how), 2)
    assert [len(first), len(second)] == sizes
    assert not {each.episode for each in first} & {each.episode for each in second}
