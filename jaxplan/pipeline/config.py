"""The whole config of a command or a recipe, and which of its keys have an effect."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, ClassVar, NamedTuple

from ml_collections import ConfigDict
from pydantic import Field

from jaxplan.core.checks import refuse
from jaxplan.core.config import Section
from jaxplan.core.errors import InputError, require_known
from jaxplan.envs.tools.toolbox import ToolsConfig
from jaxplan.inference.remote.config import EndpointConfig, ServerConfig
from jaxplan.pipeline import sections
from jaxplan.pipeline.workload import Sizes, Work
from jaxplan.train.settings import TrainConfig

TINY = "tiny"
TRAINING = ("lora.", "tiny.", "train.", "model.balancing", "data.skip_bad_rows", "data.field")
# Every command takes these, so that one machine's flags serve for all.
_ALWAYS = (
    *("seed", "mesh.", "train.row_tokens", "train.rows_per_device"),
    *("model.dtype", "model.context", "model.remat", "model.attention", "model.default_system"),
)
# These turn their section on, so they have an effect even when the rest of it has none.
_SWITCHES = ("teacher.url", "endpoint.url")

# The prefixes of some keys, and why those keys have no effect.
Idle = tuple[tuple[str, ...], str]


class Footprint(NamedTuple):
    """What a run keeps on the devices beside one model, for `jaxplan plan`."""

    has_reference: bool = False
    plays_between_steps: bool = False
    overlaps: bool = False
    engines: int = 1


class Config(Section):
    """The sections that all configs share. A subclass `reads` the keys with those prefixes."""

    reads: ClassVar[tuple[str, ...]] = ()
    reader: ClassVar[str] = "this command"

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides a new model's weights, the order of the data, and sampling."""
    model: sections.ModelConfig = sections.ModelConfig()
    lora: sections.LoraConfig = sections.LoraConfig()
    tiny: sections.TinyConfig = sections.TinyConfig()
    mesh: sections.MeshConfig = sections.MeshConfig()
    train: TrainConfig = TrainConfig()
    data: sections.DataConfig = sections.DataConfig()
    rpo: sections.RpoConfig = sections.RpoConfig()
    eval: sections.EvalConfig = sections.EvalConfig()
    agent: Section = Section()  # The registry fills in the options of all agents.
    world: sections.WorldConfig = sections.WorldConfig()
    tools: ToolsConfig = ToolsConfig()
    endpoint: EndpointConfig = EndpointConfig()
    teacher: ServerConfig = ServerConfig()

    def is_read(self, key: str) -> bool:
        """Whether a key can have an effect, given the right values of the others."""
        is_own = key.partition(".")[0] not in Config.model_fields
        return is_own or key.startswith(_ALWAYS + self.reads)

    def idle(self) -> Iterator[Idle]:
        """The keys that have no effect because of another key's value."""
        if not self.lora.rank:
            yield ("lora.alpha", "lora.targets"), "no adapter is added. Set lora.rank, or drop it."
        if (source := self.model.source) not in (None, TINY):
            yield ("tiny.",), f"it shapes a new tiny model, and the model is {source}. Drop it."
        if not self.teacher.url:
            yield ("teacher.",), "there is no teacher. Set teacher.url, or drop it."
        if not self.endpoint.url:
            yield ("endpoint.",), "no server plays. Give --endpoint, or drop it."
        if self.train.loss:
            yield ("rpo.",), "train.loss replaces RPO's loss. Drop one of them."

    def footprint(self) -> Footprint:
        return Footprint()

    def unused(self) -> dict[str, str]:
        """Each key that has no effect, with the reason and the fix."""
        keys = [key for key in self.described() if not key.startswith(_ALWAYS)]
        unread = f"{self.reader} doesn't read it. Drop it."
        unused = {key: unread for key in keys if not self.is_read(key)}
        for starts, reason in self.idle():
            idle = (key for key in keys if key.startswith(starts) and key not in _SWITCHES)
            unused = dict.fromkeys(idle, reason) | unused
        return unused


def require_used(keys: Iterable[str], configs: Sequence[Config]) -> None:
    """Refuses a key that the user has set, if it would have no effect in any of the configs."""
    found = [(config.described(), config.unused()) for config in configs]
    known = {key for values, _ in found for key in values}
    for key in keys:
        require_known("config key", key, known)
        own = [(values[key].value, unused.get(key)) for values, unused in found if key in values]
        if all(reason for _, reason in own) and any(value is not None for value, _ in own):
            raise InputError(f"{key} would have no effect: {own[0][1]}")


class RecipeEvalConfig(sections.EvalConfig):
    splits: tuple[str, ...] | None = None
    """The splits to test on. By default that is the environment's last."""
    task_types: tuple[str, ...] | None = None
    """The types of task to test on. By default it tests on all."""


class RecipeConfig(Config):
    """The config of a recipe. `agent_key` is the key that names its agent, if a key does."""

    reads: ClassVar[tuple[str, ...]] = ("model.", "eval.", "agent.", "teacher.")
    agent_key: ClassVar[str] = ""

    recipe: str = ""
    """The method whose stages run: a built-in name, or your `package:METHOD`."""
    env: str = ""
    """The environment, named as for `--env`."""
    eval: RecipeEvalConfig = RecipeEvalConfig()

    def idle(self) -> Iterator[Idle]:
        yield ("train.loss",), "a recipe has its own losses. It is for `sft` and `rpo`."
        yield from super().idle()

    def mistakes(self) -> Iterator[str]:
        """What is wrong whatever the data and the machine, so that a launcher can refuse it."""
        yield from ()

    def check(self) -> None:
        refuse(*self.mistakes())

    def rehearsal(self) -> dict[str, object]:
        """The values that keep a rehearsal short. A number is the most that its key may be."""
        limits = {"episodes": 2, "max_steps": 3, "max_tokens": 48, "concurrency": 8}
        return {f"eval.{key}": limit for key, limit in limits.items()} | {"train.wandb": None}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        """What each stage will do, if that can be told. A stage that does little is left out."""
        return {}

    def test_count(self, sizes: Sizes) -> int:
        splits = self.eval.splits or list(sizes.tasks)[-1:]
        return sum(min(sizes.tasks.get(s, 0), self.eval.episodes or sys.maxsize) for s in splits)

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        """Changes the defaults to those for a million parameters, from scratch on a CPU."""
        config.mesh.update(data=-1, fsdp=1, cpu_devices=2)
        config.train.update(optimizer="muon", schedule="linear", warmup=0.03, weight_decay=0.05)
        config.train.update(learning_rate=3e-3, epochs=2.0, batch_size=8, observation_weight=0.1)
        config.eval.max_tokens = 96
