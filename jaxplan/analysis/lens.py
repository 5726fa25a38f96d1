"""The layer lens: what each layer would say, were the output head applied to it there."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.records import SITUATIONS, History
from jaxplan.data.batch import MicroBatch, PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import read_examples_with, run_forest
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from jaxplan.model.decoder import Params
from jaxplan.model.model import Model, ModelSpec

# Knowledge is asked for as a turn opens. Reflection is chosen after the first action, by going on
# with the newline before `[Reflection]` where the turn could have ended.
POSITIONS = ("opening", "after_action")
CHOICES = ("plain", "knowledge", "reflection")


@dataclasses.dataclass(frozen=True)
class Steps:
    """Labelled steps as one model reads them. `watched` has the tokens of each choice."""

    examples: Sequence[Example]
    situations: np.ndarray
    episodes: np.ndarray
    watched: Float[np.ndarray, "2 vocab 3"]

    @classmethod
    def of(cls, model: Model, episodes: Sequence[ProbedEpisode]) -> Self:
        """From episodes whose turns are marked with their situations."""
        chat, examples, labels = model.chat, [], []
        for number, episode in enumerate(episodes):
            for history, label in episode.cases():
                turn = episode.messages[label.index].content
                examples.append(Example(_positions(chat, history, turn, label), number))
                labels.append(label)
        situations = np.array([label.situation for label in labels])
        numbers = np.array([example.episode for example in examples])
        return cls(examples, situations, numbers, _watched(model, labels))


@dataclasses.dataclass(frozen=True)
class Lens:
    """`probabilities` is indexed by step, layer, `POSITIONS` and `CHOICES`."""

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


def read_positions(rows: MicroBatch) -> tuple[Int[Array, "rows 1 1"], Int[Array, "rows slots 2"]]:
    """An index into hidden states, of the position that is read on each side of each example."""
    parents = rows.sum_by_side(jnp.take_along_axis(rows.parents, rows.predictions, axis=1))
    return jnp.arange(len(parents))[:, None, None], parents.astype(int)


def _standard_error(values: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The steps of an episode are alike, so their deviations add up before they are squared."""
    deviations = values - values.mean(0)
    sums = [deviations[episodes == episode].sum(0) for episode in np.unique(episodes)]
    return np.linalg.norm(sums, axis=0) / len(values)


def _watched(model: Model, labels: Sequence[Label]) -> np.ndarray:
    chat, advice = model.chat, {label.advice for label in labels}
    # A tokenizer with phrases has several tokens that open a plain turn.
    openers = {chat.encode(turns.plain_turn(each.thought, each.action))[0] for each in advice}
    knowledge, reflection = (
        chat.encode(token)[-1] for token in (turns.KNOWLEDGE, turns.REFLECTION)
    )
    newline = chat.encode(f"\n{turns.REFLECTION}")[-2]
    config = model.spec.config
    watched = np.zeros((len(POSITIONS), config.padded_vocab_size, len(CHOICES)), np.float32)
    watched[0, sorted(openers), 0] = watched[1, chat.end_of_turn, 0] = 1
    watched[1, knowledge, 1] = watched[0, reflection, 2] = watched[1, newline, 2] = 1
    # Where the template puts a space before a reply, that space alone leads to `[Knowledge]`.
    watched[0, chat.encode(turns.KNOWLEDGE)[0], 1] = 1
    return watched


def _positions(
    chat: ChatFormat, history: History, turn: str, label: Label
) -> tuple[tuple[ScoredTokens, ...], ...]:
    """Two sequences that each end in one scored token, whose parent is the position to read."""
    prompt = chat.prompt(history)
    first_try = label.attempt if label.situation == "slow" else turn
    sides = []
    for read in (prompt, prompt + chat.encode(first_try)):
        weights = np.zeros(len(read) + 1, np.float32)
        weights[-1] = 1
        sides.append((ScoredTokens(np.array([*read, chat.end_of_turn], np.int32), weights),))
    return tuple(sides)


def _read(
    spec: ModelSpec, params: Params, rows: MicroBatch, watched: Float[Array, "2 vocab 3"]
) -> Float[Array, "rows slots layers 2 3"]:
    positions = read_positions(rows)

    def read_layer(hidden: Array) -> Array:
        logits = spec.bind(params).logits(hidden[positions])
        return jnp.einsum("rspv,pvc->rspc", jax.nn.softmax(logits), watched)

    return jnp.moveaxis(jax.lax.map(read_layer, run_forest(spec, params, rows).by_layer), 0, 2)
