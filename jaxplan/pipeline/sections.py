"""The sections of the config that commands and recipes share."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxplan.core.config import MayChange, Section, Share
from jaxplan.inference.remote.config import ClientConfig
from jaxplan.model.architecture import PROJECTIONS, Projection
from jaxplan.model.from_scratch import TINY_SHAPE, TINY_WORDS
from jaxplan.model.replica import Generation
from jaxplan.rollout.limits import Limits
from jaxplan.train.settings import Optimizer, Schedule

AxisSize = MayChange[Annotated[int, Field(ge=-1)]]


class ModelConfig(Section):
    source: str | None = None
    """A recipe's model: a Hub id, a Hugging Face folder, a workdir, or `tiny` for a new one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of matrix multiplies. `auto` is bfloat16 where the hardware is faster with it."""
    context: PositiveInt | None = None
    """The longest example or episode in tokens, if not the model's own. `tiny` has 4,096."""
    default_system: bool = True
    """If false, a chat template adds no system turn of its own, such as Llama 3.1's dates."""
    remat: MayChange[Literal["none", "matmuls", "full"]] = "none"
    """What the backward pass computes again: `matmuls` adds attention, `full` each whole layer."""
    attention: MayChange[Literal["auto", "blockwise", "triton"]] = "auto"
    """The kernels of attention and experts: the platform's fastest, plain JAX, or jax-triton."""
    balancing: NonNegativeFloat | None = None
    """The weight of a loss that spreads tokens evenly over experts, if not the model's own."""


class LoraConfig(Section):
    rank: PositiveInt | None = None
    """Trains an adapter of this rank. Without it, all weights train."""
    alpha: PositiveFloat | None = None
    """The adapter's update is scaled by `alpha / rank`. By default it is twice the rank."""
    targets: tuple[Projection, ...] = PROJECTIONS
    """The matrices to adapt. Those of routed experts stay as they are."""
    bits: Annotated[int, Field(ge=4, le=8, multiple_of=4)] | None = None
    """Quantises the matrices of an adapter's base to 8 or 4 bits, so that a larger model fits."""

    @property
    def wanted(self) -> dict[str, Any] | None:
        """The adapter, as `load_model` takes it."""
        if self.rank:
            return self.model_dump()
        return {"bits": self.bits} if self.bits else None


class TinyConfig(Section):
    width: PositiveInt = TINY_SHAPE["width"]
    """The width of a new model's hidden state."""
    layers: PositiveInt = TINY_SHAPE["layers"]
    """Its number of layers."""
    heads: PositiveInt = TINY_SHAPE["heads"]
    """Its number of query heads."""
    kv_heads: PositiveInt = TINY_SHAPE["kv_heads"]
    """Its number of key-value heads."""
    head_dim: PositiveInt = TINY_SHAPE["head_dim"]
    """The width of each head."""
    mlp_width: PositiveInt = TINY_SHAPE["mlp_width"]
    """The width of its MLPs."""
    copying_heads: bool = True
    """Starts two heads as an induction circuit, which a tiny model is slow to discover."""
    words: PositiveInt = TINY_WORDS
    """How many of the commonest words get a token. The rest are spelled in pieces."""


class MeshConfig(Section):
    data: AxisSize = 1
    """The devices that each hold a copy of the weights. On any axis, -1 takes those left."""
    fsdp: AxisSize = -1
    """The devices among which both the weights and a batch's rows are split."""
    sequence: AxisSize = 1
    """The devices among which a row's tokens are split. At 1, `train.split_rows` chooses."""
    expert: AxisSize = 1
    """The devices among which a layer's experts are shared out. For all else it is as `fsdp`."""
    tensor: AxisSize = 1
    """The devices that share out the work within a row."""
    generation: MayChange[Generation] = "auto"
    """Each `host` generates with its own copy, or `all` share one. `auto` is `host` if it fits."""
    cpu_devices: MayChange[PositiveInt | None] = None
    """Splits a CPU into this many devices, unless JAX has already started in this process."""


class StageTrainConfig(Section):
    """How one stage trains. A key that is left at None takes the value in `train`."""

    steps: PositiveInt | None = None
    """This stage's `train.steps`."""
    epochs: PositiveFloat | None = None
    """This stage's `train.epochs`."""
    batch_size: PositiveInt | None = None
    """This stage's `train.batch_size`."""
    optimizer: Optimizer | None = None
    """This stage's `train.optimizer`."""
    learning_rate: NonNegativeFloat | None = None
    """This stage's `train.learning_rate`."""
    schedule: Schedule | None = None
    """This stage's `train.schedule`."""
    warmup: Share | None = None
    """This stage's `train.warmup`."""


# What training on pairs changes in `train`, by default.
ON_PAIRS = StageTrainConfig(
    learning_rate=5e-7, schedule="constant", warmup=0.1, batch_size=3, epochs=1.0
)


class DataConfig(Section):
    skip_bad_rows: bool = False
    """Counts rows that can't be used, and goes on without them. `--skip-bad-rows` sets it."""
    field: str | None = None
    """The key that holds a row's messages, where that is an unusual one. `--field` sets it."""
    tfds: MayChange[bool] = False
    """Makes a TFDS data set of each stage's data in a recipe, and trains from that."""


class RpoConfig(Section):
    beta: PositiveFloat = 0.5
    """The scale of DPO's margin."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the chosen turn's negative log-likelihood. With 0, RPO is DPO."""
    length_normalise: bool = True
    """Divides that likelihood term by the turn's length."""


class EvalConfig(Section):
    episodes: PositiveInt | None = None
    """Plays this many tasks of each split, the same for every agent. By default it plays all."""
    max_steps: PositiveInt | None = None
    """The most steps of an episode, if not the environment's own limit."""
    max_tokens: PositiveInt = 256
    """The longest turn that an agent may write."""
    knowledge: str | None = None
    """A `knowledge` folder, or a file of rules or actions, if not the model's workdir's."""
    concurrency: MayChange[PositiveInt] = Limits.concurrency
    """The episodes in play at once, which is also the number of slots in the KV cache."""
    step_timeout: MayChange[PositiveFloat] = Limits.step_timeout
    """The seconds that a call of your environment may take before its episode ends as an error."""
    max_errors: MayChange[NonNegativeInt | None] = None
    """How many errors a test or a set of training data may have, and still count as finished."""

    @property
    def limits(self) -> Limits:
        return Limits(self.step_timeout, self.max_errors or 0, self.concurrency)


class WorldConfig(ClientConfig):
    mode: Literal["invisible", "normal", "forced"] = "invisible"
    """Whether the agent has no world model, may use one, or must use one before each action."""
    kind: Literal["clone", "learned", "image", "video"] = "clone"
    """What predicts: a copy of the environment, a language model, or an image or video service."""
    model: str | None = None
    """The model to ask the server for, or with no `world.url` a local model."""
    noise: Share = 0.0
    """For a clone, the chance that it plays another admissible action in place of each one."""
    retries: MayChange[NonNegativeInt] = 2
    """The further tries of a request that has failed."""
    calls: PositiveInt = 4
    """The most calls at one step. After the last, the agent is told to act."""
