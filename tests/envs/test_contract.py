"""Every environment passes the check that users run on their own, and broken ones don't."""

import gymnasium
import pytest

import jaxplan
from jaxplan.cli.main import main


class Echo(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(100)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.word = f"word{self.np_random.integers(1000)}"
        return f"Say {self.word}.", {"instruction": "Repeat."}

    def step(self, action):
        won = action == self.word
        return "Hm.", 2.0 if won else -0.25, won, False, {"length": len(action)}


gymnasium.register("Echo-v0", entry_point=Echo, max_episode_steps=3)


@pytest.mark.parametrize("name", ["households", "webshop-generated", "gymnasium:Echo-v0"])
def test_the_environments_that_need_no_data(name):
    jaxplan.check_environment(name)


@pytest.mark.parametrize("name", ["alfworld", "webshop", "hotpotqa"])
def test_the_environments_on_their_real_data(real_data, name):
    jaxplan.check_environment(name, data_dir=real_data / name)


class Counter(jaxplan.Environment):
    name, splits = "counter", ("test",)

    def tasks(self, split):
        return ["a"]

    def instruction(self):
        return "Count."

    def reset(self, task):
        self.count = 0
        return "0"

    def step(self, action):
        self.count += 1
        return jaxplan.Outcome(str(self.count))


class Shared(Counter):
    log = []  # noqa: RUF012

    def step(self, action):
        self.log.append(action)
        return jaxplan.Outcome(str(len(self.log)))


class Fussy(Counter):
    def step(self, action):
        return jaxplan.Outcome(action.split()[0])


class Twinned(Counter):
    def clone(self):
        return self


class Misled(Counter, jaxplan.Expert):
    def expert(self):
        return self

    def advise(self):
        return jaxplan.Advice("Hm.", "count", "always", "count")


@pytest.mark.parametrize(
    ("env", "rule"),
    [(Shared, "two instances"), (Fussy, "any text"), (Twinned, "a clone"), (Misled, "must win")],
)
def test_a_broken_rule_is_named(env, rule):
    jaxplan.check_environment(Counter)
    with pytest.raises(jaxplan.InputError, match=rule):
        jaxplan.check_environment(env)


def test_gymnasiums_rewards_add_up_and_only_a_win_is_a_success():
    async def second_time_lucky(history):
        return jaxplan.Turn(f"Action: {history[2].content[4:-1] if len(history) > 3 else 'no'}")

    async def never(history):
        return jaxplan.Turn("Action: no")

    (won,), (lost,) = (
        jaxplan.play(agent, "gymnasium:Echo-v0", "test", episodes=1)
        for agent in (second_time_lucky, never)
    )
    assert (won.reward, won.success, won.instruction) == (1.75, True, "Repeat.")
    assert (lost.reward, lost.success, lost.metrics) == (-0.75, False, {"length": 2})


@pytest.mark.parametrize(
    ("name", "cause"), [("CartPole-v1", "gives text"), ("No-v0", "can't make")]
)
def test_a_gymnasium_environment_that_wont_do(capsys, name, cause):
    assert main(["play", "--env", f"gymnasium:{name}"]) == 2
    assert cause in capsys.readouterr().err
