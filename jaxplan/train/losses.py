"""Losses: pure functions of per-token log-probabilities and a micro-batch."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplan.core.errors import require_number
from jaxplan.data.batch import MicroBatch


class LossSums(NamedTuple):
    """What a loss returns for one micro-batch.

    These are sums: the step adds them over all micro-batches, and then divides once by `divisor`.
    """

    loss: Float[Array, ""]
    divisor: Float[Array, ""]
    metrics: dict[str, Float[Array, ""]]


Loss = Callable[[Float[Array, "rows scored"], MicroBatch], LossSums]


def sft_loss(logprobs: Float[Array, "rows scored"], micro_batch: MicroBatch) -> LossSums:
    """The negative log-likelihood, averaged over the batch's scored tokens."""
    return LossSums(-(logprobs * micro_batch.weights).sum(), micro_batch.weights.sum(), {})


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

    def __post_init__(self) -> None:
        require_number("beta", self.beta, least=0.0)
        require_number("alpha", self.alpha, least=0.0)

    def __call__(self, logprobs: Float[Array, "rows scored"], micro_batch: MicroBatch) -> LossSums:
        policy = micro_batch.sum_by_side(logprobs)
        gain = policy - micro_batch.reference
        margin = self.beta * (gain[..., 0] - gain[..., 1])
        chosen_tokens = micro_batch.tokens_by_side()[..., 0]
        length = jnp.maximum(chosen_tokens, 1) if self.length_normalise else 1
        terms = {
            "dpo": -jax.nn.log_sigmoid(margin),
            "nll": -policy[..., 0] / length,
            "margin": margin,
            "accuracy": margin > 0,
            "chosen_logprob": policy[..., 0],
            "rejected_logprob": policy[..., 1],
        }
        real = (micro_batch.examples >= 0).astype(jnp.float32)
        sums = {name: (term * real).sum() for name, term in terms.items()}
        return LossSums(sums["dpo"] + self.alpha * sums["nll"], real.sum(), sums)


rpo_loss = RpoLoss  # The public name, beside `sft_loss`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyLoss:
    """GRPO's clipped policy gradient (Shao et al. 2024, arXiv 2402.03300), averaged over tokens.

    With A a token's advantage, and l, l_old and l_ref its log-probability now, when it was
    written, and under the reference:

        r    = exp(l - l_old)
        loss = -min(r A, clip(r, 1 - clip, 1 + clip) A) + kl * (exp(l_ref - l) - (l_ref - l) - 1)
    """

    clip: float = 0.2
    kl: float = 0.0

    def __call__(self, logprobs: Float[Array, "rows scored"], micro_batch: MicroBatch) -> LossSums:
        weights, advantage = micro_batch.weights, micro_batch.advantages
        logprobs = jnp.where(weights > 0, logprobs, 0)  # Padding could overflow `exp`.
        ratio = jnp.exp(logprobs - micro_batch.old_logprobs)
        gap = micro_batch.reference_logprobs - logprobs
        free, bounded = ratio * advantage, ratio.clip(1 - self.clip, 1 + self.clip) * advantage
        terms = {
            "policy": -jnp.minimum(free, bounded),
            "kl": jnp.expm1(gap) - gap,
            "clipped": bounded < free,
        }
        sums = {name: (term * weights).sum() for name, term in terms.items()}
        return LossSums(sums["policy"] + self.kl * sums["kl"], weights.sum(), sums)
