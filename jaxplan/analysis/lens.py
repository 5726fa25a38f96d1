"""The layer lens: what each layer would say, were the output head applied to it there."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplan.core import turns
from jaxplan.core.chat import ScoredTokens
from jaxplan.core.errors import InputError
from jaxplan.core.records import SITUATIONS, History, Situation, ToolSchema
from jaxplan.data.batch import MicroBatch, PackingConfig
from jaxplan.data.examples import Example, Sides
from jaxplan.data.scoring import read_examples_with, run_forest
from jaxplan.model.decoder import Params
from jaxplan.model.model import Model, ModelSpec

# Knowledge is asked for as a turn opens. Reflection is chosen after the first action, by going on
# with the newline before `[Reflection]` where the turn could have ended.
POSITIONS = ("opening", "after_action")
CHOICES = ("plain", "knowledge", "reflection")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledStep:
    """A step of an episode, with the kind of thinking that it needs.

    `first_try` is its turn up to where a reflection could follow, and `plain_turn` is a turn that
    takes no help. `task`, `number` and the right `action` only name the step in tables.
    """

    history: History
    tools: Sequence[ToolSchema] = ()
    situation: Situation
    first_try: str
    plain_turn: str
    episode: int
    task: str
    number: int
    action: str | None


@dataclasses.dataclass(frozen=True)
class Steps:
    """Labelled steps as one model reads them. `watched` has the tokens of each choice."""

    examples: Sequence[Example]
    situations: np.ndarray
    episodes: np.ndarray
    watched: Float[np.ndarray, "2 vocab 3"]

    @classmethod
    def of(cls, model: Model, steps: Sequence[LabelledStep]) -> Self:
        """Tokenises the steps, and refuses one that the model's context can't hold."""
        return cls(
            [Example(_positions(model, step), step.episode) for step in steps],
            np.array([step.situation for step in steps]),
            np.array([step.episode for step in steps]),
            _watched(model, {step.plain_turn for step in steps}),
        )


@dataclasses.dataclass(frozen=True)
class Lens:
    """What the lens read. `probabilities` is indexed by step, layer, `POSITIONS` and `CHOICES`."""

    probabilities: Float[np.ndarray, "steps layers 2 3"]
    situations: np.ndarray
    episodes: np.ndarray

    def summary(self) -> list[dict[str, Any]]:
        """A row for each situation, position and choice, with its mean and error by layer."""
        rows = []
        for situation in SITUATIONS:
            own = self.situations == situation
            for p, c in np.ndindex(len(POSITIONS), len(CHOICES)) if own.any() else ():
                values = self.probabilities[own, :, p, c].astype(float)
                rows.append(
                    {
                        "situation": situation,
                        "position": POSITIONS[p],
                        "choice": CHOICES[c],
                        "steps": len(values),
                        "mean": values.mean(0).tolist(),
                        "standard_error": _standard_error(values, self.episodes[own]).tolist(),
                    }
                )
        return rows


def measure(model: Model, steps: Steps, packing: PackingConfig) -> Lens:
    read = read_examples_with(_read, model, steps.examples, packing, steps.watched, label="lens")
    return Lens(read, steps.situations, steps.episodes)


def read_positions(
    micro_batch: MicroBatch,
) -> tuple[Int[Array, "rows 1 1"], Int[Array, "rows slots 2"]]:
    """An index into hidden states, of the position that is read on each side of each example."""
    parents = micro_batch.sum_by_side(
        jnp.take_along_axis(micro_batch.parents, micro_batch.predictions, axis=1)
    )
    return jnp.arange(len(parents))[:, None, None], parents.astype(int)


def _standard_error(values: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The standard error of the mean, clustered by episode, since its steps are alike."""
    deviations = values - values.mean(0)
    sums = [deviations[episodes == episode].sum(0) for episode in np.unique(episodes)]
    return np.linalg.norm(sums, axis=0) / len(values)


def _watched(model: Model, plain_turns: Iterable[str]) -> np.ndarray:
    chat = model.chat
    # A tokenizer with phrases has several tokens that open a plain turn.
    openers = {chat.encode(turn)[0] for turn in plain_turns if turn}
    knowledge, reflection = (
        chat.encode(token)[-1] for token in (turns.KNOWLEDGE, turns.REFLECTION)
    )
    newline = chat.encode(f"\n{turns.REFLECTION}", opens_turn=False)[-2]
    config = model.spec.config
    watched = np.zeros((len(POSITIONS), config.padded_vocab_size, len(CHOICES)), np.float32)
    watched[0, sorted(openers), 0] = watched[1, chat.end_of_turn, 0] = 1
    watched[1, knowledge, 1] = watched[0, reflection, 2] = watched[1, newline, 2] = 1
    # Where the template puts a space before a reply, that space alone leads to `[Knowledge]`.
    watched[0, chat.encode(turns.KNOWLEDGE)[0], 1] = 1
    return watched


def _positions(model: Model, step: LabelledStep) -> Sides:
    """Two sequences that each end in one scored token, whose parent is the position to read."""
    chat, sides = model.chat, []
    prompt = chat.prompt(step.history, step.tools)
    for read in (prompt, prompt + chat.encode(step.first_try)):
        if len(read) > model.context:
            raise InputError(
                f"Step {step.number} of {step.task} is {len(read)} tokens long, and the model's "
                f"context is {model.context}. Load the model with a longer context."
            )
        weights = np.zeros(len(read) + 1, np.float32)
        weights[-1] = 1
        sides.append((ScoredTokens(np.array([*read, chat.end_of_turn], np.int32), weights),))
    return tuple(sides)


def _read(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch, watched: Float[Array, "2 vocab 3"]
) -> Float[Array, "rows slots layers 2 3"]:
    positions = read_positions(micro_batch)

    def read_layer(hidden: Array) -> Array:
        logits = spec.bind(params).logits(hidden[positions])
        return jnp.einsum("rspv,pvc->rspc", jax.nn.softmax(logits), watched)

    return jnp.moveaxis(
        jax.lax.map(read_layer, run_forest(spec, params, micro_batch).by_layer), 0, 2
    )
