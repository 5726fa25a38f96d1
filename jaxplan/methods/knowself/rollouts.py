"""The KnowSelf recipe's work on episodes, shared out among hosts and stored in the workdir."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from jaxplan import LanguageModel
from jaxplan.core import turns
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.progress import logger
from jaxplan.core.rows import Row
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.agent import KnowSelfAgent
from jaxplan.methods.knowself.awareness import self_assessment
from jaxplan.methods.knowself.config import KnowSelfSection
from jaxplan.methods.knowself.knowledge import experts_notes
from jaxplan.methods.knowself.lens import LENS_DATA
from jaxplan.methods.knowself.outcomes import OutcomeLabeller
from jaxplan.methods.knowself.probe import RETHINKERS, Probe, ProbedEpisode
from jaxplan.methods.knowself.reading import Reading
from jaxplan.methods.knowself.selectors import PerTaskSelector, Selector, for_task
from jaxplan.pipeline.expert_data import DemonstrationSource
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.guard import Guard, guarded
from jaxplan.rollout.jobs import run_jobs

# Called only if the work isn't stored already, because it loads a model.
MakeEngine = Callable[[], LanguageModel]
Specs = Sequence[DemonstrationSpec]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts:
    """`selector` is called only once the rules exist. `by_outcome` says how steps are labelled."""

    workdir: Workdir
    config: KnowSelfSection
    playing: EvalConfig
    source: DemonstrationSource
    selector: Callable[[], Selector]
    by_outcome: bool

    def read(self, specs: Specs, name: str, *, first: float, again: float) -> list[Row]:
        """Stores the expert's episodes, with lookups at random steps."""
        reading = Reading(self.selector(), self._scored, first, again)
        return self._run(lambda _, spec: reading(self._guard(), spec), object, specs, name)

    def probe(self, make_engine: MakeEngine, specs: Specs, name: str) -> list[ProbedEpisode]:
        async def job(engine: LanguageModel, spec: DemonstrationSpec) -> Row:
            return episode.to_json() if (episode := await self._probed(engine, spec)) else {}

        return list(map(ProbedEpisode.from_json, self._run(job, make_engine, specs, name)))

    def mark(self, episodes: Sequence[ProbedEpisode], name: str) -> None:
        async def job(_: object, episode: ProbedEpisode) -> Row:
            return (await self._marked(episode)).to_json()

        self._run(job, object, episodes, name)

    def pairs(self, make_engine: MakeEngine, fresh: Specs, round_number: int) -> list[Row]:
        """Pairs on the round's tasks, which rounds take in turn.

        By outcome, those are `fresh` ones that the agent itself labels. Otherwise they are those
        of stage 1, with one marked episode each.
        """
        parse, by_outcome = self.source.make_env().parse_action, self.by_outcome

        async def job(engine: LanguageModel, item: Any) -> Row:
            if not by_outcome:
                episode = ProbedEpisode.from_json(item)
            elif probed := await self._probed(engine, item):
                episode = await self._marked(training_data.with_help(probed, self.config.help))
            else:
                return {}
            agent = dataclasses.replace(self._agent(engine, episode), temperature=float(by_outcome))
            collect = (
                training_data.collect_asking_pairs if by_outcome else training_data.collect_pairs
            )
            pairs = await collect(episode, agent, parse, self._scored)
            return {"pairs": [pair.to_json() for pair in pairs]}

        marked = () if by_outcome else self.workdir.read_data("turns")
        items: Sequence[Any] = (
            fresh if by_outcome else list({r["task"]: r for r in marked}.values())
        )
        count = min(self.config.round_tasks or len(items), len(items))
        places = range((round_number - 1) * count, round_number * count)
        name = "negatives" if round_number == 1 else f"negatives_{round_number}"
        rows = self._run(job, make_engine, [items[n % len(items)] for n in places], name)
        pairs = [pair for row in rows for pair in row["pairs"]]
        kinds = collections.Counter(map(_lesson, pairs if by_outcome else ())).most_common()
        logger.info(f"  {len(pairs)} pairs{''.join(f', {n} {kind}' for kind, n in kinds)}")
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

    async def _probed(self, engine: LanguageModel, spec: DemonstrationSpec) -> ProbedEpisode | None:
        config = self.config
        follow_rate = config.follow_rate if self.source.can_stray else 0.0
        probe = Probe(
            rethink=RETHINKERS[config.rethink],
            second_tries=config.second_tries,
            exact_match=config.exact_match,
            follow_rate=follow_rate,
            max_tokens=self.playing.max_tokens,
            tries_first=bool(config.second_tries or follow_rate or not self.by_outcome),
        )
        try:
            episode = await probe(engine, self._guard(), spec)
            if not self.by_outcome:
                return episode
            agent, price = self._agent(engine, episode), config.price
            label = OutcomeLabeller(
                agent=agent, make_env=self._guard, price=price, tries=config.branches
            )
            return await label(episode)
        except ContextOverflowError as error:
            logger.warning(f"{spec.task} could not be probed, and is left out. {error}")
            return None

    async def _marked(self, episode: ProbedEpisode) -> ProbedEpisode:
        return await training_data.mark_situations(
            episode, self._selector_for(episode), self._scored
        )

    def _agent(self, engine: LanguageModel, episode: ProbedEpisode) -> KnowSelfAgent:
        return KnowSelfAgent(
            engine, self._selector_for(episode), max_tokens=self.playing.max_tokens
        )

    def _selector_for(self, episode: ProbedEpisode) -> Selector:
        if self.config.experts_notes:
            return experts_notes(episode)
        if not isinstance(selector := self.selector(), PerTaskSelector):
            return selector
        with contextlib.closing(self._guard()) as env:
            env.reset(episode.task)
            return for_task(selector, env.knowledge())

    @functools.cached_property
    def _guard(self) -> Guard:
        return guarded(self.source.make_env, self.playing.limits)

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


def _lesson(pair: Row) -> str:
    last = len(pair["rejected"]) - 1
    should, did = (
        pair[side][last]["content"].startswith(turns.KNOWLEDGE) for side in ("chosen", "rejected")
    )
    if should == did:
        return "with a wrong action"
    return "that should ask" if should else "that need not"
