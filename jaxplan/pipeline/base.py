"""What every recipe has: an environment, tasks to test on, servers, and a list of stages."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxplan.agents.setup import AgentSetup
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import LanguageModel
from jaxplan.envs import environment_maker
from jaxplan.pipeline import agents, models
from jaxplan.pipeline.servers import Servers
from jaxplan.pipeline.workdir import Stage, Workdir
from jaxplan.rollout.tasks import some_tasks


class Recipe(abc.ABC):
    """A subclass checks its config and data as it is made, which is before its workdir is."""

    final_model: str | None = None
    test_tasks: Mapping[str, Sequence[str]]

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        self.config, self.make_env = config, environment_maker(config.env, data_dir)
        self.servers = Servers(config)

    @abc.abstractmethod
    def own_stages(self) -> list[Stage]: ...

    def stages(self, workdir: Workdir) -> list[Stage]:
        self.workdir = workdir
        self.servers.keep_replies(workdir)
        return self.own_stages()

    def fingerprints(self) -> dict[str, str]:
        """A hash of each set of data that the recipe reads."""
        hashes = {split: self.make_env().fingerprint(split) for split in self.test_tasks}
        hashes |= agents.fingerprints(agents.knowledge_for(None, self.config), self.config)
        source = self.config.model.source
        return hashes | (models.fingerprints(source) if source else {})

    def close(self) -> None:  # noqa: B027
        """Stops any server that it started."""

    def test_on(self, splits: Sequence[str]) -> None:
        env, how = self.make_env(), self.config.eval
        self.test_tasks = {
            split: some_tasks(env, split, how.episodes, how.get("task_types")) for split in splits
        }

    def setup(
        self, model: LanguageModel, knowledge_of: epath.PathLike | None = None, **options: Any
    ) -> AgentSetup:
        """With the workdir's knowledge, unless it is that of another. `options` are the agent's."""
        setup = agents.setup_for(
            model,
            self.config,
            knowledge=agents.knowledge_for(knowledge_of or self.workdir.path, self.config),
            teacher=self.servers.teacher,
            make_env=self.make_env,
        )
        return dataclasses.replace(setup, options={**setup.options, **options})

    def require_one_agent(self) -> None:
        if bool(self.config.model.source) == bool(self.servers.endpoint):
            raise InputError("Give the agent either as --endpoint URL or as model.source.")
