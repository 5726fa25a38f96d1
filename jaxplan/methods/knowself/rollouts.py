"""The KnowSelf recipe's work on episodes, shared out among hosts and stored in the workdir."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from jaxplan import LanguageModel
from jaxplan.core import files
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.progress import logger
from jaxplan.core.rows import Row
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.agent import knowself_agent
from jaxplan.methods.knowself.awareness import self_assessment
from jaxplan.methods.knowself.config import KnowSelfSection
from jaxplan.methods.knowself.knowledge import experts_notes, load_selector
from jaxplan.methods.knowself.lens import LENS_DATA
from jaxplan.methods.knowself.probe import RETHINKERS, Probe, ProbedEpisode
from jaxplan.methods.knowself.selectors import Selector
from jaxplan.pipeline.expert_data import DemonstrationSource
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.limits import Limits

# Called only if the work isn't stored already, because it loads a model.
MakeEngine = Callable[[], LanguageModel]
SelectorFor = Callable[[ProbedEpisode], Selector]


class Rollouts:
    def __init__(
        self,
        workdir: Workdir,
        config: KnowSelfSection,
        playing: EvalConfig,
        source: DemonstrationSource,
        teacher: LanguageModel | None,
    ) -> None:
        self._workdir, self._config, self._teacher = workdir, config, teacher
        self._max_tokens, self._limits = playing.max_tokens, playing.limits
        self._make_env = source.make_env
        self._follow_rate = config.follow_rate if source.can_stray else 0.0
        self._scored = training_data.Scored(attempt=config.score_attempt, rule=config.score_rule)

    def probe(
        self, make_engine: MakeEngine, scripts: Sequence[DemonstrationSpec], name: str
    ) -> list[ProbedEpisode]:
        probe = Probe(
            rethink=RETHINKERS[self._config.rethink],
            second_tries=self._config.second_tries,
            exact_match=self._config.exact_match,
            follow_rate=self._follow_rate,
            max_tokens=self._max_tokens,
        )

        make_env = guarded(self._make_env, self._limits)

        async def job(engine: LanguageModel, script: DemonstrationSpec) -> Row:
            try:
                return (await probe(engine, make_env(), script)).to_json()
            except ContextOverflowError as error:
                logger.warning(f"{script.task} could not be probed, and is left out. {error}")
                return {}

        rows = self._run(job, make_engine, scripts, name, self._limits.fitted_to(self._make_env()))
        return list(map(ProbedEpisode.from_json, rows))

    def mark(self, episodes: Sequence[ProbedEpisode], name: str) -> None:
        async def job(selector_for: SelectorFor, episode: ProbedEpisode) -> Row:
            selector = selector_for(episode)
            return (await training_data.mark_situations(episode, selector, self._scored)).to_json()

        self._run(job, self._selectors, episodes, name)

    def pairs(self, make_engine: MakeEngine, round_number: int) -> list[Row]:
        """From one marked episode of each of the round's tasks. Rounds take the tasks in turn."""
        parse = self._make_env().parse_action

        async def job(parts: tuple[LanguageModel, SelectorFor], row: Row) -> Row:
            (engine, selector_for), episode = parts, ProbedEpisode.from_json(row)
            agent = knowself_agent(engine, selector_for(episode), max_tokens=self._max_tokens)
            pairs = await training_data.collect_pairs(episode, agent, parse, self._scored)
            return {"pairs": [pair.to_json() for pair in pairs]}

        marked = self._workdir.read_data("turns")
        episodes = list({row["task"]: row for row in marked}.values())
        count = min(self._config.round_tasks or len(episodes), len(episodes))
        own = [
            episodes[n % len(episodes)]
            for n in range((round_number - 1) * count, round_number * count)
        ]
        name = "negatives" if round_number == 1 else f"negatives_{round_number}"
        rows = self._run(job, lambda: (make_engine(), self._selectors()), own, name)
        pairs = [pair for row in rows for pair in row["pairs"]]
        logger.info(f"  {len(pairs)} pairs")
        return pairs

    def assess(self, make_engine: MakeEngine, run: str) -> list[Row]:
        """A row for each of the lens's held-out steps."""
        parse, max_tokens = self._make_env().parse_action, self._max_tokens

        async def job(engine: LanguageModel, row: Row) -> Row:
            cases = ProbedEpisode.from_json(row).cases()
            steps = [await self_assessment(engine, case, parse, max_tokens) for case in cases]
            return {"task": row["task"], "steps": steps}

        held_out = self._workdir.read_data(LENS_DATA)
        rows = self._run(job, make_engine, held_out, f"awareness_{run}")
        return [step | {"task": row["task"]} for row in rows for step in row["steps"]]

    def _selectors(self) -> SelectorFor:
        if self._config.experts_notes:
            return experts_notes
        selector = load_selector(self._workdir.knowledge, self._teacher)
        return lambda episode: selector

    def _run(
        self,
        job: Callable[[Any, Any], Awaitable[Row]],
        make_worker: Callable[[], object],
        items: Sequence[Any],
        name: str,
        limits: Limits | None = None,
    ) -> list[Row]:
        if (path := self._workdir.data(name)).exists():
            return files.read_jsonl(path)
        work = functools.partial(job, make_worker())
        return run_jobs(work, items, label=name, limits=limits or self._limits, path=path)
