"""Losses: pure functions of per-token log-probabilities and a micro-batch."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplan.data.batch import Rows


class LossSums(NamedTuple):
    """Sums, not means: the step adds them over all micro-batches and then divides once."""

    loss: Float[Array, ""]
    divisor: Float[Array, ""]
    metrics: dict[str, Float[Array, ""]]


Loss = Callable[[Float[Array, "rows scored"], Rows], LossSums]


def sft_loss(logprobs: Float[Array, "rows scored"], rows: Rows) -> LossSums:
    """The negative log-likelihood, averaged over the batch's scored tokens."""
    return LossSums(-(logprobs * rows.weights).sum(), rows.weights.sum(), {})


@dataclasses.dataclass(frozen=True, kw_only=True)
class RpoLoss:
    """DPO plus the chosen turn's NLL (Pang et al. 2024, arXiv 2404.19733), averaged over pairs.

    With l the summed log-probability of the chosen turn w or the rejected turn r:

        margin = beta * ((l(w) - l_ref(w)) - (l(r) - l_ref(r)))
        loss   = -log sigmoid(margin) - alpha * l(w) / |w|

    `alpha=0` is DPO. `length_normalise=False` drops the division by |w|.
    """

    beta: float = 0.5
    alpha: float = 1.0
    length_normalise: bool = True

    def __call__(self, logprobs: Float[Array, "rows scored"], rows: Rows) -> LossSums:
        policy = rows.sum_by_side(logprobs)
        gain = policy - rows.reference
        margin = self.beta * (gain[..., 0] - gain[..., 1])
        length = jnp.maximum(rows.tokens_by_side()[..., 0], 1) if self.length_normalise else 1
        terms = {
            "dpo": -jax.nn.log_sigmoid(margin),
            "nll": -policy[..., 0] / length,
            "margin": margin,
            "accuracy": margin > 0,
            "chosen_logprob": policy[..., 0],
            "rejected_logprob": policy[..., 1],
        }
        real = (rows.examples >= 0).astype(jnp.float32)
        sums = {name: (term * real).sum() for name, term in terms.items()}
        return LossSums(sums["dpo"] + self.alpha * sums["nll"], real.sum(), sums)
