"""What every recipe has: an environment, tasks to test on, models, and a list of stages."""

import abc
import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from etils import epath

from jaxplan.agents.setup import AgentSetup, MakeAgent
from jaxplan.analysis.columns import Column
from jaxplan.core.checks import check_all
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import Agent, LanguageModel, MakeEnvironment
from jaxplan.data.examples import Example, Examples
from jaxplan.envs import environment_maker
from jaxplan.inference.engine import Engine
from jaxplan.model.loading import with_lora
from jaxplan.model.model import Model
from jaxplan.pipeline import agents, models, world
from jaxplan.pipeline.config import TINY, RecipeConfig
from jaxplan.pipeline.disk import require_room
from jaxplan.pipeline.evaluation import record_run
from jaxplan.pipeline.sections import StageTrainConfig
from jaxplan.pipeline.servers import Servers
from jaxplan.pipeline.stages import Stage, check_stages, run_stages, wanted
from jaxplan.pipeline.training import Trainer
from jaxplan.pipeline.workdir import Workdir
from jaxplan.pipeline.workload import Sizes, Work
from jaxplan.rollout.episodes import Tasks
from jaxplan.rollout.tasks import some_tasks
from jaxplan.train.metrics import MetricsLog


class Recipe(abc.ABC):
    """A method from start to end. A subclass annotates `config` with its own type of config.

    A model is named for the stage that trained it, and None names `model.source`. `final_model` is
    the one that stands for the finished workdir. A rehearsal's model may learn nothing.
    """

    config: RecipeConfig
    final_model: str | None = None
    is_rehearsal = False

    def __init__(
        self,
        config: RecipeConfig,
        workdir: Workdir,
        data_dir: str | None = None,
        columns: Sequence[Column] = (),
    ) -> None:
        self.workdir, self.data_dir, self.columns = workdir, data_dir, columns
        self.cleanup = contextlib.ExitStack()
        self._resident: dict[str | None, Model] = {}
        self.configure(config)

    def configure(self, config: RecipeConfig) -> None:
        """A recipe that sizes itself calls this in `check`, and the workdir stores that config."""
        self.config, self.limits = config, config.eval.limits
        self.loader, self.trainer = models.Loader.of(config), Trainer.of(config, self.workdir)

    @abc.abstractmethod
    def stages(self) -> list[Stage]:
        """Declares the stages from the config alone, because a launcher has no data or devices."""

    def check(self) -> None:
        """Raises `InputError` for a bad config or bad data, before the workdir is made."""
        _ = self.test_tasks

    def fingerprints(self) -> dict[str, str]:
        """A hash of each set of data that the recipe reads. A workdir resumes only with these."""
        hashes = {split: self.make_env().fingerprint(split) for split in self.test_tasks}
        hashes |= agents.fingerprints(self.config.eval.knowledge, self.config.agent)
        return hashes | models.fingerprints(self.config.model.source)

    def run(
        self,
        targets: Sequence[str] = (),
        choose: Callable[[list[Stage]], list[Stage]] | None = None,
    ) -> None:
        """Runs the stages that are not done, of all or of those that the `targets` need.

        Once the workdir is open, `choose` may pick them from all in another way.
        """
        self.loader.start()
        with self.cleanup:
            check_all(
                *(self.config.check, self._check_model, self.check, self.workdir.check),
                lambda: self.servers.check(self.workdir),
                lambda: self._check_room(targets),
            )
            check_stages(stages := self._all_stages(), self.config.described())
            with self.workdir.opened(
                self.config,
                command={"name": "run"},
                data=self.fingerprints() | self.servers.fingerprints(),
                model=self.final_model,
                columns=self.columns,
            ):
                self.servers.attach(self.workdir)
                run_stages(
                    choose(stages) if choose else wanted(targets, stages),
                    self.workdir,
                    self.limits.max_errors,
                )

    @functools.cached_property
    def make_env(self) -> MakeEnvironment:
        return environment_maker(self.config.env, self.data_dir)

    @functools.cached_property
    def servers(self) -> Servers:
        return Servers(self.config.endpoint, self.config.teacher, self.config.world)

    @property
    def teacher(self) -> LanguageModel | None:
        return self.servers.teacher

    @property
    def splits(self) -> Sequence[str]:
        return self.config.eval.splits or self.make_env().splits[-1:]

    @functools.cached_property
    def test_tasks(self) -> Tasks:
        env, count, types = self.make_env(), self.config.eval.episodes, self.config.eval.task_types
        return {split: some_tasks(env, split, count, types) for split in self.splits}

    def with_world_model(self, **changes: Any) -> MakeEnvironment:
        """The environment with the config's world model. `changes` are keys of `world`."""
        config, max_tokens = self.config.world.changed(changes), self.config.eval.max_tokens
        return world.with_world_model(self.make_env, config, self.loader, max_tokens, self.servers)

    def require_one_agent(self) -> None:
        if bool(self.config.model.source) == bool(self.servers.endpoint):
            raise InputError("Give the agent either as --endpoint URL or as model.source.")

    def new_model(
        self, stage: str, texts: Iterable[str] = (), apart: Collection[str] = ()
    ) -> Model:
        """`model.source`, for `stage` to train. A tiny one's tokenizer is made from the `texts`."""
        checkpoints = self.workdir.checkpoint(stage)
        return self.loader.starting(self._location(None), texts, checkpoints, apart)

    def to_train(self, stage: str | None) -> Model:
        """That stage's model. Training uses up its weights, so the next use reads it again."""
        model, self._resident = self._only(stage), {}
        if model:
            return with_lora(model, self.config.lora.wanted, seed=self.config.seed)
        return self.loader.starting(self._location(stage))

    def examples(
        self, model: Model, data: str, kind: str = "trajectories", **changes: Any
    ) -> Examples:
        """Tokenises the workdir's `data`. For TFDS, `kind` is trajectories, turns or pairs."""
        return self.trainer.examples(model, self.trainer.records(data, kind), **changes)

    def fit(
        self,
        stage: str,
        model: Model,
        examples: Examples,
        settings: StageTrainConfig | None = None,
        **options: Any,
    ) -> None:
        """Trains that stage's checkpoint, by SFT or on pairs by RPO, and resumes if it can."""
        if not all(isinstance(first, Example) for first in examples[:1]):
            raise InputError("fit takes what `self.examples(model, name)` returns as its examples.")
        if not isinstance(settings, StageTrainConfig | None):
            kind = type(settings).__name__
            raise InputError(f"The settings of fit must be a jaxplan.StageTrainConfig, not {kind}.")
        self._resident = {stage: self.trainer.fit(stage, model, examples, settings, **options)}

    def release_models(self) -> None:
        """The last model that was trained stays on the devices, unless this is called."""
        self._resident = {}

    def engine(self, stage: str | None) -> Engine:
        if model := self._only(stage):
            return self.loader.engine(model)
        return self.loader.open_engine(self._location(stage))

    def setup(
        self, model: LanguageModel, knowledge_of: epath.PathLike | None = None, **options: Any
    ) -> AgentSetup:
        """What an agent is made from. Its knowledge is this workdir's, or `knowledge_of`'s."""
        for name in options:
            require_known("option of the method's agents:", name, self.config.agent.described())
        knowledge = agents.knowledge_for(own := knowledge_of or self.workdir.path, self.config.eval)
        setup = agents.setup_for(model, self.config, knowledge, self.teacher, self.make_env, own)
        return dataclasses.replace(setup, options={**setup.options, **options})

    def agent(self, make: MakeAgent, stage: str | None, **options: Any) -> Agent:
        return make(self.setup(self.engine(stage), **options))

    def evaluate(
        self,
        run: str,
        agent: Agent,
        trained_by: Collection[str] = (),
        *,
        make_env: MakeEnvironment | None = None,
        tasks: Tasks | None = None,
        **details: Any,
    ) -> None:
        """Plays the test, and stores a row of results for each split, with the `details` in it."""
        details = ({"training_tokens": self.tokens(trained_by)} if trained_by else {}) | details
        make_env, tasks = make_env or self.make_env, tasks or self.test_tasks
        record_run(
            self.workdir,
            run,
            agent,
            make_env,
            tasks,
            self.config.eval,
            details,
            audits=not self.is_rehearsal,
        )

    def tokens(self, stages: Iterable[str]) -> int:
        """The tokens that those stages, or that one stage, trained on."""
        names = {stages} if isinstance(stages, str) else set(stages)
        return sum(int(MetricsLog(self.workdir.path, name).total("tokens")) for name in names)

    def teaching_env(self) -> MakeEnvironment:
        """The environment whose expert the recipe learns from."""
        return self.make_env

    @property
    def has_workload(self) -> bool:
        """A tiny model's tokens can't be counted, since its tokenizer is yet to be made."""
        is_declared = type(self.config).workload is not RecipeConfig.workload
        return is_declared and self.config.model.source not in (None, TINY)

    def sizes(self) -> Sizes:
        """Measures the expert's episodes with the model's tokenizer."""
        env, teach = self.make_env(), self.teaching_env()
        tasks = {"train": len(teach().tasks("train"))}
        tasks |= {split: len(env.tasks(split)) for split in self.splits}
        chat = models.source_at(self._location(None)).chat()
        return Sizes.measured(teach, tasks, chat, self.limits)

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        """The config's, for the stages that will run."""
        work = self.config.workload(sizes)
        return {s.name: work[s.name] for s in self.stages() if s.when and s.name in work}

    def _check_model(self) -> None:
        if (source := self.config.model.source) and source != TINY:
            self.loader.check(source)

    def _check_room(self, targets: Sequence[str]) -> None:
        if (source := self.config.model.source) and source != TINY:
            require_room(self.workdir, wanted(targets, self.stages()), self.loader.to_train(source))

    def _all_stages(self) -> list[Stage]:
        return self.stages()

    def _only(self, stage: str | None) -> Model | None:
        """Frees every other model, and the engines that are done with, which hold cycles."""
        if stage not in self._resident:
            self._resident = {}
        gc.collect()
        return self._resident.get(stage)

    def _location(self, stage: str | None) -> epath.PathLike:
        return self.workdir.checkpoint(stage) if stage else self.config.model.source or ""
