"""The sections of the config that commands and recipes share."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxplan.core.config import MayChange, Section, Share
from jaxplan.data.batch import PackingConfig
from jaxplan.envs.tools.toolbox import Toolbox
from jaxplan.model.architecture import PROJECTIONS, Projection
from jaxplan.model.from_scratch import TINY_SHAPE, TINY_WORDS
from jaxplan.rollout.limits import Limits

Optimizer = Literal["adamw", "muon"]
Schedule = Literal["cosine", "linear", "constant"]
AxisSize = MayChange[Annotated[int, Field(ge=-1)]]


class ModelConfig(Section):
    source: str | None = None
    """A recipe's model: a Hub id, a Hugging Face folder, a workdir, or `tiny` for a new one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of matrix multiplies. `auto` is bfloat16 where the hardware is faster with it."""
    context: PositiveInt | None = None
    """The longest example or episode in tokens, if not the model's own. `tiny` has 4,096."""
    remat: MayChange[Literal["none", "matmuls", "full"]] = "none"
    """What the backward pass computes again: `matmuls` adds attention, `full` each whole layer."""
    attention: MayChange[Literal["auto", "blockwise"]] = "auto"
    """`auto` takes the platform's fused kernel, and `blockwise` the one in plain JAX."""


class LoraConfig(Section):
    rank: PositiveInt | None = None
    """Trains an adapter of this rank. Without it, all weights train."""
    alpha: PositiveFloat | None = None
    """The adapter's update is scaled by `alpha / rank`. By default it is twice the rank."""
    targets: tuple[Projection, ...] = PROJECTIONS
    """The matrices to adapt."""

    @property
    def wanted(self) -> dict[str, Any] | None:
        """The adapter, as `load_model` takes it."""
        return self.model_dump() if self.rank else None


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
    tensor: AxisSize = 1
    """The devices that share out the work within a row."""
    cpu_devices: MayChange[PositiveInt | None] = None
    """Splits a CPU into this many devices, unless JAX has already started in this process."""


class TrainConfig(Section):
    steps: PositiveInt | None = None
    """The number of steps, in place of `epochs`."""
    epochs: PositiveFloat = 3.0
    """The passes over the data, which may be fractional."""
    batch_size: PositiveInt = 8
    """The examples in a step, over all devices."""
    optimizer: Optimizer = "adamw"
    """Muon takes each layer's matrices, and leaves the other weights to Adam."""
    learning_rate: NonNegativeFloat = 2e-5
    """The peak learning rate."""
    schedule: Schedule = "cosine"
    """How the rate falls after its peak. Both decays go to 0."""
    warmup: Share = 0.0
    """The share of the steps in which the rate rises to its peak."""
    weight_decay: NonNegativeFloat = 0.0
    """The decay of the layers' matrices. No other weight decays."""
    clip_norm: NonNegativeFloat = 1.0
    """The largest gradient norm. 0 turns clipping off."""
    table_rate: NonNegativeFloat = 1.0
    """Scales the learning rate of the embedding and the output head."""
    shuffle: Literal["episodes", "examples", "none"] = "episodes"
    """`episodes` keeps an episode's examples together, so that they share their tokens."""
    observation_weight: NonNegativeFloat = 0.0
    """In SFT, the weight in the loss of the tokens between two assistant turns."""
    loss: str | None = None
    """Your own loss for `sft` or `rpo`, as `package:function`."""
    checkpoint_every: MayChange[PositiveInt] = 200
    """The steps between two checkpoints."""
    keep_checkpoints: MayChange[PositiveInt] = 2
    """How many of each stage's latest checkpoints are kept."""
    profile: MayChange[bool] = False
    """Traces three steps of each stage that trains. `--profile` sets it."""
    row_tokens: MayChange[PositiveInt] = 4096
    """The longest row of a micro-batch. Gradients accumulate over as many as a batch needs."""
    rows_per_device: MayChange[PositiveInt] = 1
    """The rows of a micro-batch on each device."""

    @property
    def packing(self) -> PackingConfig:
        return PackingConfig(row_tokens=self.row_tokens, rows_per_device=self.rows_per_device)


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


class ClientConfig(Section):
    url: str | None = None
    """The URL of an OpenAI-compatible server, which ends in `/v1`."""
    model: str | None = None
    """The model to ask the server for, if it lists several."""
    key_variable: MayChange[str] = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    timeout: MayChange[PositiveFloat] = 120.0
    """The seconds to wait for an answer, with its time in the server's queue."""
    retries: MayChange[NonNegativeInt] = 6
    """The further tries after a timeout, a broken connection, or the status 408, 409, 429, 5xx."""
    thinking_tokens: MayChange[PositiveInt] = 8192
    """The tokens that are added to a reply's limit if the model thinks before it answers."""


class ServerConfig(ClientConfig):
    concurrency: MayChange[PositiveInt] = 16
    """The requests in flight, for each host."""
    budget: MayChange[PositiveInt | None] = None
    """The most tokens that the server may read and write over the workdir's life."""


class EndpointConfig(ServerConfig):
    tokenizer: str | None = None
    """The served model's Hub id or folder, for methods that score text."""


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


class ToolsConfig(Section):
    source: tuple[str, ...] = Toolbox.source
    """Where your tools are: Python files or modules, files of schemas, or MCP servers."""
    safe: tuple[str, ...] = Toolbox.safe
    """The tools that may really be called. Calls of the others are replayed or simulated."""
    tasks: str | None = Toolbox.tasks
    """Your own test: JSON Lines with a `goal`, and the `tools` that it needs if you know them."""
    replay: str | None = Toolbox.replay
    """JSON Lines with `tool`, `arguments` and `result`. An equal unsafe call gets that result."""
    simulate: bool = Toolbox.simulate
    """Has an LLM answer any other call of an unsafe tool. If false, such a call is an error."""
    server: str | None = Toolbox.server
    """The URL of StableToolBench's server, which ends in `/virtual`. It needs `tools.safe`."""
    key_variable: MayChange[str] = Toolbox.key_variable
    """The environment variable that holds that server's key."""
    timeout: MayChange[PositiveFloat] = Toolbox.timeout
    """The seconds that a call may take. A Python function that hangs goes on in a thread."""
    max_characters: PositiveInt = Toolbox.max_characters
    """A longer result is cut, with a mark that gives its length."""
    at_once: PositiveInt = Toolbox.at_once
    """More tools than this are offered in groups, in their order."""
    reference: str | None = None
    """A file of episodes that the win rate is against. In a recipe it is `base`'s by default."""
