import collections

import pytest

import jaxplan
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec


@pytest.fixture(scope="module")
def env():
    return jaxplan.make_env("house-rules")


def played(env, task):
    demonstration = Demonstration(env, DemonstrationSpec(task))
    return list(demonstration), demonstration.success


def test_the_contract():
    jaxplan.check_environment("house-rules")


def test_the_entry_that_the_expert_asks_for_holds_what_it_then_knows(env):
    for task in env.tasks("valid_seen"):
        steps, won = played(env, task)
        asking = [step for step in steps if step.advice.query]
        assert won
        assert bool(asking) == ("rules of this house" in steps[0].history[-1].content)
        if asking:
            (query,) = {step.advice.query for step in asking}
            words = env.knowledge()[query].rstrip(".").split()
            fact = f"For the {words[-1]} " if "kept" in words else f"need a {words[-2]} "
            assert [fact in step.advice.thought for step in steps] == [s in asking for s in steps]


def test_houses_differ_in_their_rules(env):
    texts = collections.defaultdict(set)
    for task in env.tasks("valid_seen"):
        env.reset(task)
        for title, text in env.knowledge().items():
            texts[title].add(text)
    assert (len(texts["keeping mug"]), len(texts["serving mug"])) == (4, 3)


@pytest.mark.parametrize(
    ("task", "actions"),
    [
        ("train/household-0", ["put cellphone 1 in/on desk 1"]),
        ("train/household-2", ["go to fridge 1", "cool apple 1 with fridge 1"]),
    ],
)
def test_breaking_a_rule_loses_the_task(env, task, actions):
    before = [step.advice.action for step in played(env, task)[0] if not step.advice.query]
    env.reset(task)
    *others, last = map(env.step, [*before, *actions])
    assert not any(outcome.done for outcome in others)
    assert (last.done, last.success) == (True, False)
    assert last.observation.endswith("rules of this house.")
