"""A round of RL: groups of episodes by the policy so far, stored so that the round can resume."""

import dataclasses
import gc
import random
import statistics
from collections.abc import Callable, Sequence

from etils import epath

from jaxplan import Agent, JaxplanError, LanguageModel, Model, Sampling
from jaxplan.core import files
from jaxplan.core.progress import logger
from jaxplan.core.protocols import MakeEnvironment, Retrying
from jaxplan.core.rows import Row
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import score_tokens
from jaxplan.methods.rl.config import RlSection
from jaxplan.methods.rl.explorer import Counting, Explorer
from jaxplan.methods.rl.groups import Rollout, with_advantages
from jaxplan.methods.rl.rewards import Reward, information_gain
from jaxplan.methods.rl.steps import discounted_returns
from jaxplan.pipeline.models import Loader
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import play_episode, require_no_error
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import run_jobs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rounds:
    """Gives the examples of each round of the run `name`. Rounds take the `tasks` in turn."""

    workdir: Workdir
    name: str
    config: RlSection
    playing: EvalConfig
    loader: Loader
    packing: PackingConfig
    make_env: MakeEnvironment
    make_agent: Callable[[LanguageModel], Agent]
    tasks: Sequence[str]
    reward: Reward
    reference: Model | None

    def __call__(self, model: Model, number: int) -> list[Example]:
        rollouts = self._rollouts(model, number)
        if not (kept := with_advantages(rollouts, self.config.step_weight)):
            raise JaxplanError(f"No episode of round {number} could be played. See the warnings.")
        useful = len({rollout.group for rollout, own in kept if own.any()})
        self._report(number, rollouts, useful)
        if not (path := self.workdir.data(f"{self.name}/logprobs_{number}")).exists():
            examples = [Example((rollout.scored(),), rollout.group) for rollout, _ in kept]
            old = reference = score_tokens(model, examples, self.packing)
            if self.reference and useful:  # Else the KL term would train on one stand-in episode.
                reference = score_tokens(self.reference, examples, self.packing)
            pairs = zip(old, reference, strict=True)
            files.write_jsonl(
                path, ({"old": o.tolist(), "reference": r.tolist()} for o, r in pairs)
            )
        # A group's examples are one `episode`, so they stay together and grow one forest.
        return [
            Example(
                (rollout.with_advantage(advantage, row["old"], row["reference"]),), rollout.group
            )
            for (rollout, advantage), row in zip(kept, files.read_jsonl(path), strict=True)
        ]

    def _rollouts(self, model: Model, number: int) -> list[Rollout]:
        config, path = self.config, self.workdir.data(f"{self.name}/round_{number}")
        if not path.exists():
            groups = range((number - 1) * config.tasks, number * config.tasks)
            self._play(model, [(group, n) for group in groups for n in range(config.group)], path)
            gc.collect()  # Frees the engine, which holds cycles.
        return list(map(Rollout.from_json, files.read_jsonl(path)))

    def _play(self, model: Model, members: list[tuple[int, int]], path: epath.Path) -> None:
        engine, playing = self.loader.engine(model), self.playing
        agent = self.make_agent(explorer := Explorer(engine, model.chat))
        parse_action, make_env = (
            self.make_env().parse_action,
            guarded(self.make_env, playing.limits),
        )

        async def play(member: tuple[int, int]) -> Row:
            task, seed = self.tasks[member[0] % len(self.tasks)], f"{self.loader.seed} {member}"
            steps, gain = self.config.max_steps or playing.max_steps, 0.0
            with explorer.tracing(seed) as traces:
                # The steps of several attempts can't be told apart, so only the episode counts.
                counting = Counting(agent, traces)
                player = agent if isinstance(agent, Retrying) else counting
                episode = await play_episode(
                    make_env, player, split="train", task=task, max_steps=steps
                )
            require_no_error(episode)
            if self.reward.information:
                draws = Sampling(
                    max_tokens=playing.max_tokens, seed=random.Random(seed).getrandbits(30)
                )
                gain = await information_gain(engine, episode, parse_action, draws)
            ends, reward = counting.step_ends(episode), self.reward(episode, gain)
            returns = discounted_returns(self.reward.by_step(episode), self.config.discount)
            return Rollout(member[0], episode, reward, traces, returns[: len(ends)], ends).to_json()

        limits = playing.limits.fitted_to(self.make_env())
        run_jobs(play, members, label="episodes", limits=limits, path=path)

    def _report(self, number: int, rollouts: Sequence[Rollout], useful: int) -> None:
        self.reward.warn_of_unknown_kinds([rollout.episode for rollout in rollouts])
        won = statistics.fmean(rollout.episode.success for rollout in rollouts)
        calls = statistics.fmean(len(self.reward.calls(rollout.episode)) for rollout in rollouts)
        logger.info(
            f"  round {number} of {self.config.rounds}: won {won:.0%} with {calls:.2f} calls an "
            f"episode; returns differ in {useful} of {self.config.tasks} groups"
        )
