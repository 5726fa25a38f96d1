"""One layer of the decoder: a mixer and a feed-forward part, each of which adds to the stream."""

import dataclasses
from typing import TYPE_CHECKING, Literal, Self

import jax

from jaxplan.model.flax_nnx import nnx
from jaxplan.model.parts.base import (
    ACTIVATIONS,
    Activation,
    FeedForward,
    Hidden,
    Mixer,
    Visit,
    Weights,
)
from jaxplan.model.parts.weights import Matrix, Norm, Values, Weight

if TYPE_CHECKING:
    from jaxplan.model.architecture import DecoderConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerInput:
    """Gemma 4 gives each layer an embedding of its own, which the stream gates."""

    width: int
    activation: Activation

    def weights(self, width: int) -> dict[str, Weight]:
        return {
            "input_gate": Matrix(width, self.width),
            "input_down": Matrix(self.width, width, "inputs"),
            "input_norm": Norm(width),
        }

    def __call__(self, weights: Weights, x: Hidden, given: Hidden, dtype: str) -> Hidden:
        gated = ACTIVATIONS[self.activation](weights.input_gate(x, dtype)) * given
        return weights.input_norm(weights.input_down(gated, dtype))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerConfig:
    mixer: Mixer
    feed_forward: FeedForward
    norms: Literal["before", "after", "around"] = "before"  # Where they stand, at each part.
    input: LayerInput | None = None
    scaled: bool = False  # Whether a fixed factor scales the stream at the layer's end.

    def weights(self, width: int) -> dict[str, Weight]:
        before, after = ("attention_norm", "mlp_norm"), ("output_norm", "down_norm")
        norms = {"before": before, "after": after, "around": before + after}[self.norms]
        return {
            **dict.fromkeys(norms, Norm(width)),
            **self.mixer.weights(width),
            **self.feed_forward.weights(width),
            **(self.input.weights(width) if self.input else {}),
            **({"stream_scale": Values((1,), 1.0)} if self.scaled else {}),
        }

    def matrices(self, width: int) -> dict[str, Matrix]:
        return {name: w for name, w in self.weights(width).items() if isinstance(w, Matrix)}

    def stackable(self) -> Self:
        return dataclasses.replace(self, mixer=self.mixer.stackable())

    def __call__(self, weights: Weights, x: Hidden, given: Hidden | None, visit: Visit) -> Hidden:
        place = visit.sequences.place

        def normed(name: str, x: Hidden) -> Hidden:
            return getattr(weights, name)(x) if hasattr(weights, name) else x

        mixed = self.mixer(weights, normed("attention_norm", place(x)), visit)
        x = place(x + normed("output_norm", mixed))
        x = place(
            x + normed("down_norm", self.feed_forward(weights, normed("mlp_norm", x), x, visit))
        )
        if self.input and given is not None:
            x = place(x + self.input(weights, x, given, visit.dtype))
        return x * jax.lax.stop_gradient(weights.stream_scale[...]) if self.scaled else x


class Layer(nnx.Module):
    """The weights that a layer declares."""

    def __init__(self, layer: LayerConfig, config: "DecoderConfig", rngs: nnx.Rngs) -> None:
        for name, weight in layer.weights(config.width).items():
            setattr(self, name, weight.build(config, name, rngs))
