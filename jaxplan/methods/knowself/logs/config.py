"""The config of the recipe that learns from logs and a handbook."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from jaxplan import RecipeConfig, Section, Share, StageTrainConfig
from jaxplan.methods.knowself.logs.logbook import FEWEST_LOGS
from jaxplan.model.encoder import DEFAULT_ENCODER
from jaxplan.pipeline.config import TINY, TRAINING, Idle

_SIZED = ("steps", "epochs", "batch_size", "learning_rate")
_OF_EPISODES = ("episodes", "max_steps", "step_timeout", "splits", "task_types")


class LogsSection(Section):
    path: str | None = None
    """The agent's chats, in any layout. `--logs` sets it."""
    handbook: str | None = None
    """The file or folder that the agent looks things up in. `--knowledge` sets it."""
    most: Annotated[int, Field(ge=FEWEST_LOGS)] | None = None
    """Uses only this many of the won logs, on as many tasks as it can. By default it uses all."""
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.15
    """The share of the logs' tasks that is kept for the test."""
    selector: Literal["bm25", "embedding"] = "bm25"
    """Whether a query finds an entry by its words, or by its meaning."""
    encoder: str = DEFAULT_ENCODER
    """For the selector `embedding`: a BERT model of sentence-transformers, by Hub id or folder."""
    candidates: PositiveInt = 5
    """The entries whose worth is measured at each step."""
    least_worth: NonNegativeFloat = 1.0
    """How far an entry must raise the logged turn's log-probability to be worth asking for."""
    varied_share: Share = 0.8
    """The share of stage 1's copies of a log whose facts are changed, in the entry and the log."""
    minutes: PositiveFloat = 10.0
    """About how long stage 1 may take on this machine. It always covers every log once."""
    copies: PositiveInt | None = None
    """How often stage 1 meets each log. By default that follows from the logs and the minutes."""
    allow_lora: bool = True
    """If false, all the weights train however large the model is, unless `lora.rank` is set."""
    baselines: bool = True
    """Adds the runs `untrained`, `base`, `in_prompt` and `always`."""


class LogsConfig(RecipeConfig):
    reads = (*RecipeConfig.reads, *TRAINING, "rpo.")

    logs: LogsSection = LogsSection()
    warm: StageTrainConfig = StageTrainConfig()
    stage1: StageTrainConfig = StageTrainConfig()
    stage2: StageTrainConfig = StageTrainConfig()

    def is_read(self, key: str) -> bool:
        unread = ("agent.", "teacher.", "tiny.", "eval.knowledge", "train.observation_weight")
        return super().is_read(key) and not key.startswith(unread)

    def mistakes(self) -> Iterator[str]:
        given = {"--model": self.model.source, "--logs": self.logs.path}
        given |= {"--knowledge": self.logs.handbook}
        if missing := [flag for flag, value in given.items() if not value]:
            yield f"This recipe needs {', '.join(missing)}. docs/guides/own-agent.md shows it."
        if self.model.source == TINY:
            yield "Logs are too few to train a new model. Give --model a pretrained one."

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"logs.most": FEWEST_LOGS, "logs.copies": 1}

    def idle(self) -> Iterator[Idle]:
        sized = tuple(f"train.{key}" for key in _SIZED)
        yield sized, "each stage is sized on its own. Set that key in warm, stage1 or stage2."
        if not self.env:
            yield tuple(f"eval.{k}" for k in _OF_EPISODES), "no episode is played. Give --env."
        if self.logs.selector != "embedding":
            yield ("logs.encoder",), "logs.selector is not `embedding`. Set it, or drop it."
        yield from super().idle()
