"""The KnowSelf recipe's work on episodes, shared out among hosts and stored in the workdir."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from jaxplan import LanguageModel
from jaxplan.agents.few_shot import worked_examples
from jaxplan.core import turns
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.records import Pair
from jaxplan.core.rows import Row
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.agent import KnowSelfAgent
from jaxplan.methods.knowself.awareness import self_assessment
from jaxplan.methods.knowself.config import KnowSelfSection
from jaxplan.methods.knowself.guides import asking_first_if_lost
from jaxplan.methods.knowself.knowledge import experts_notes
from jaxplan.methods.knowself.knowledge_source import KnowledgeSource
from jaxplan.methods.knowself.lens import LENS_DATA
from jaxplan.methods.knowself.outcomes import Branches, OutcomeLabeller
from jaxplan.methods.knowself.probe import RETHINKERS, Match, Probe, ProbedEpisode, exactly
from jaxplan.methods.knowself.reading import Reading
from jaxplan.methods.knowself.selectors import PerTaskSelector, Selector, for_task
from jaxplan.methods.knowself.straying import strayed
from jaxplan.pipeline.expert_data import DemonstrationSource
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.episodes import play_episode, require_no_error
from jaxplan.rollout.guard import Guard, guarded
from jaxplan.rollout.jobs import run_jobs

# Called only if the work isn't stored already, because it loads a model.
MakeEngine = Callable[[], LanguageModel]
Specs = Sequence[DemonstrationSpec]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts:
    """Labels a step by whether the agent takes the expert's action.

    The agent plays in `make_env`, which is not the `source`'s environment if that is recorded.
    """

    workdir: Workdir
    config: KnowSelfSection
    playing: EvalConfig
    source: DemonstrationSource
    make_env: MakeEnvironment
    knowledge: KnowledgeSource

    def read(self, specs: Specs, name: str, *, first: float, again: float) -> list[Row]:
        """Stores the expert's episodes, with lookups at random steps."""
        reading = Reading(self.knowledge.selector, self._scored, first, again)
        return self._run(lambda _, spec: reading(self._guard(), spec), object, specs, name)

    def probe(self, make_engine: MakeEngine, specs: Specs, name: str) -> list[ProbedEpisode]:
        probe, guided = self._probe, self.config.first_step_guide
        games = self._games(spec.task for spec in specs) if guided else {}

        async def job(engine: LanguageModel, spec: DemonstrationSpec) -> Row:
            episode = await _if_it_fits(spec, self._probed(engine, spec))
            if episode and guided:
                searcher, steps = functools.partial(probe.turn, engine), self.playing.max_steps
                episode = await asking_first_if_lost(
                    episode, searcher, self._players_guard, games[spec.task], steps
                )
            return episode.to_json() if episode else {}

        return list(map(ProbedEpisode.from_json, self._run(job, make_engine, specs, name)))

    def mark(self, episodes: Sequence[ProbedEpisode], name: str) -> None:
        async def job(_: object, episode: ProbedEpisode) -> Row:
            return (await self._marked(episode)).to_json()

        self._run(job, object, episodes, name)

    def pairs(self, make_engine: MakeEngine, fresh: Specs, round_number: int) -> list[Row]:
        """Pairs on the round's share of stage 1's tasks, with one marked episode for each."""
        parse, scored, steps = (
            self.source.make_env().parse_action,
            self._scored,
            self.playing.max_steps,
        )
        marked = list({row["task"]: row for row in self.workdir.read_data("turns")}.values())
        games = (
            self._games(row["task"] for row in marked) if self.config.pairs == "episodes" else {}
        )

        async def collect(engine: LanguageModel, row: Row) -> list[Pair]:
            episode = ProbedEpisode.from_json(row)
            agent = self._agent(engine, episode)
            if not games:
                return await training_data.collect_pairs(episode, agent, parse, scored, self._match)
            own = await play_episode(
                self._players_guard, agent, split="train", task=games[episode.task], max_steps=steps
            )
            return training_data.episode_pairs(episode, require_no_error(own), scored)

        pairs = self._pairs_of_round(collect, make_engine, marked, round_number)
        logger.info(f"  {len(pairs)} pairs")
        return pairs

    def assess(self, make_engine: MakeEngine, run: str) -> list[Row]:
        """A row for each of the lens's held-out steps."""
        parse, max_tokens = self.source.make_env().parse_action, self.playing.max_tokens

        async def job(engine: LanguageModel, row: Row) -> Row:
            cases = ProbedEpisode.from_json(row).cases()
            steps = [await self_assessment(engine, case, parse, max_tokens) for case in cases]
            return {"task": row["task"], "steps": steps}

        rows = self._run(job, make_engine, self.workdir.read_data(LENS_DATA), f"awareness_{run}")
        return [step | {"task": row["task"]} for row in rows for step in row["steps"]]

    def _pairs_of_round(
        self,
        collect: Callable[[LanguageModel, Any], Awaitable[list[Pair]]],
        make_engine: MakeEngine,
        items: Sequence[Any],
        number: int,
    ) -> list[Row]:
        """Rounds take the items in turn."""

        async def job(engine: LanguageModel, item: Any) -> Row:
            return {"pairs": [pair.to_json() for pair in await collect(engine, item)]}

        count = min(self.config.round_tasks or len(items), len(items))
        own = [items[n % len(items)] for n in range((number - 1) * count, number * count)]
        name = "negatives" if number == 1 else f"negatives_{number}"
        return [pair for row in self._run(job, make_engine, own, name) for pair in row["pairs"]]

    async def _probed(self, engine: LanguageModel, spec: DemonstrationSpec) -> ProbedEpisode:
        return await self._probe(engine, self._guard(), spec)

    @functools.cached_property
    def _probe(self) -> Probe:
        """It plays the worked examples, so its first use must be outside a job."""
        examples, limits = self.config.probe_examples, self.playing.limits
        return Probe(
            rethink=RETHINKERS[self.config.rethink],
            second_tries=self.config.second_tries,
            exact_match=self.config.exact_match,
            match=self._match,
            skip_unreadable=self.config.skip_unreadable,
            examples=worked_examples(self.source.make_env, examples, limits),
            follow_rate=self.config.follow_rate if self.source.can_stray else 0.0,
            max_tokens=self.playing.max_tokens,
        )

    @functools.cached_property
    def _match(self) -> Match:
        return self.make_env().near_enough if self.config.lenient_match else exactly

    def _games(self, tasks: Iterable[str]) -> dict[str, str]:
        return self.source.playable(tasks, self.make_env())

    async def _marked(self, episode: ProbedEpisode) -> ProbedEpisode:
        return await training_data.mark_situations(
            episode, self._selector_for(episode), self._scored
        )

    def _agent(self, engine: LanguageModel, episode: ProbedEpisode) -> KnowSelfAgent:
        return KnowSelfAgent(
            engine, self._selector_for(episode), max_tokens=self.playing.max_tokens
        )

    def _selector_for(self, episode: ProbedEpisode) -> Selector:
        uses_notes = self.config.experts_notes
        return experts_notes(episode) if uses_notes else self._selector_on(episode.task)

    def _selector_on(self, task: str) -> Selector:
        if not isinstance(selector := self.knowledge.selector, PerTaskSelector):
            return selector
        with contextlib.closing(self._guard()) as env:
            env.reset(task)
            return for_task(selector, env.knowledge())

    @functools.cached_property
    def _guard(self) -> Guard:
        return guarded(self.source.make_env, self.playing.limits)

    @functools.cached_property
    def _players_guard(self) -> Guard:
        return guarded(self.make_env, self.playing.limits)

    @property
    def _scored(self) -> training_data.Scored:
        return training_data.Scored(attempt=self.config.score_attempt, rule=self.config.score_rule)

    def _run(
        self,
        job: Callable[[Any, Any], Awaitable[Row]],
        make_worker: Callable[[], object],
        items: Sequence[Any],
        name: str,
    ) -> list[Row]:
        if (path := self.workdir.data(name)).exists():
            return self.workdir.read_data(name)
        limits = self.playing.limits.fitted_to(self.source.make_env())
        return run_jobs(
            functools.partial(job, make_worker()), items, label=name, limits=limits, path=path
        )


class OutcomeRollouts(Rollouts):
    """Labels a step by whether an entry improves the episode's outcome."""

    def pairs(self, make_engine: MakeEngine, fresh: Specs, round_number: int) -> list[Row]:
        """Pairs on the round's share of the `fresh` tasks, which the agent itself labels."""
        parse, _ = self.source.make_env().parse_action, self._probe

        async def collect(engine: LanguageModel, spec: DemonstrationSpec) -> list[Pair]:
            if not (probed := await _if_it_fits(spec, self._on_its_own(engine, spec))):
                return []
            episode = await self._marked(training_data.with_help(probed, self.config.help))
            agent = dataclasses.replace(self._agent(engine, episode), temperature=1.0)
            return await training_data.collect_asking_pairs(episode, agent, parse, self._scored)

        pairs = self._pairs_of_round(collect, make_engine, fresh, round_number)
        kinds = collections.Counter(map(_lesson, pairs)).most_common()
        logger.info(f"  {len(pairs)} pairs{''.join(f', {n} {kind}' for kind, n in kinds)}")
        return pairs

    async def _probed(self, engine: LanguageModel, spec: DemonstrationSpec) -> ProbedEpisode:
        tries_first = bool(self._probe.second_tries or self._probe.follow_rate)
        probe = dataclasses.replace(self._probe, tries_first=tries_first)
        return await self._labelled(engine, await probe(engine, self._guard(), spec))

    async def _on_its_own(self, engine: LanguageModel, spec: DemonstrationSpec) -> ProbedEpisode:
        if not self.config.recoveries:
            return await self._probed(engine, spec)
        selector, max_tokens = self._selector_on(spec.task), self.playing.max_tokens
        agent = KnowSelfAgent(engine, selector, max_tokens=max_tokens)
        return await self._labelled(engine, await strayed(agent, self._guard(), spec))

    async def _labelled(self, engine: LanguageModel, episode: ProbedEpisode) -> ProbedEpisode:
        branches = Branches(self._guard, self.config.price, self.config.branches)
        return await OutcomeLabeller(self._agent(engine, episode), branches)(episode)


async def _if_it_fits(
    spec: DemonstrationSpec, work: Awaitable[ProbedEpisode]
) -> ProbedEpisode | None:
    try:
        return await work
    except ContextOverflowError as error:
        logger.warning(f"{spec.task} could not be probed, and is left out. {error}")
        return None


def _lesson(pair: Row) -> str:
    last = len(pair["rejected"]) - 1
    should, did = (
        pair[side][last]["content"].startswith(turns.KNOWLEDGE) for side in ("chosen", "rejected")
    )
    if should == did:
        return "with a wrong action"
    return "that should ask" if should else "that need not"
