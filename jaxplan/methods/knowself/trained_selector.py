"""A selector that needs no LLM: a small classifier from the words of a history to a rule."""

import io
import itertools
import zlib
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import optax
from etils import epath

from jaxplan import History, InputError
from jaxplan.core import files, turns
from jaxplan.knowledge.similarity import words
from jaxplan.methods.knowself.probe import Case, Label
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import rule_for_cue

_BUCKETS, _HIDDEN = 4096, 64
_STEPS, _BATCH, _LEARNING_RATE = 1500, 128, 3e-3

Weights = dict[str, Any]


class TrainedSelector:
    def __init__(self, rules: Sequence[Rule], weights: Weights) -> None:
        self.rules, self._weights = rules, weights

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        index = rule_for_cue(self.rules, label.advice.cue) if label else None
        if index is None:
            index = int(_logits(self._weights, _features(history)).argmax())
        return self.rules[index]

    @classmethod
    def fit(cls, rules: Sequence[Rule], cases: Sequence[Case], seed: int) -> Self:
        """Learns to predict, from the history alone, the rule that a step's label would pick."""
        known = [(case, rule_for_cue(rules, case.label.advice.cue)) for case in cases]
        x = np.stack([_features(case.history) for case, index in known if index is not None])
        y = np.array([index for _, index in known if index is not None])
        rng = np.random.default_rng(seed)
        weights = {
            "hidden": rng.normal(0, 0.05, (_BUCKETS, _HIDDEN)).astype(np.float32),
            "output": rng.normal(0, 0.05, (_HIDDEN, len(rules))).astype(np.float32),
        }
        optimizer = optax.adamw(optax.linear_schedule(_LEARNING_RATE, 0, _STEPS), weight_decay=0.1)

        @jax.jit
        def step(weights: Weights, state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, Any]:
            def loss(weights: Weights) -> jax.Array:
                return optax.softmax_cross_entropy_with_integer_labels(
                    _logits(weights, x), y
                ).mean()

            updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
            return optax.apply_updates(weights, updates), state

        state = optimizer.init(weights)
        for batch in rng.integers(len(y), size=(_STEPS, _BATCH)):
            weights, state = step(weights, state, x[batch], y[batch])
        return cls(rules, jax.device_get(weights))

    def save(self, path: epath.Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, version=files.FORMAT_VERSION, cues=_cues(self.rules), **self._weights)
        files.write_bytes(path, buffer.getvalue())

    @classmethod
    def load(cls, rules: Sequence[Rule], path: epath.Path) -> Self:
        with np.load(io.BytesIO(files.read_bytes(path))) as stored:
            weights = files.without_version(dict(stored), str(path))
        if weights.pop("cues").tolist() != _cues(rules):
            raise InputError(
                f"{path} was trained on other rules. A rule's text may be edited, but to add, "
                'remove or reorder rules, set "bm25" or "llm" in selector.json.'
            )
        return cls(rules, weights)


def _cues(rules: Sequence[Rule]) -> list[str]:
    return ["; ".join(rule.cues) for rule in rules]


def _logits(weights: Weights, features: Any) -> Any:
    """Written with operators, so that it runs on NumPy's arrays and on JAX's."""
    hidden = features @ weights["hidden"]
    return (hidden * (hidden > 0)) @ weights["output"]


def _features(history: History) -> np.ndarray:
    """Hashed words of the task and the last exchange, and where the task's words have recurred.

    Stored weights depend on these features: changing them needs a new format version.
    """
    opening, *steps = turns.after_instruction(history)
    task = words(turns.task_line(opening.content))
    said = [message.content for message in steps if message.role == "assistant"]
    seen = [message.content for message in steps if message.role != "assistant"]
    actions = [words(turns.last_action(text) or "") for text in said]
    verbs = [action[0] if action else "" for action in actions]
    texts = {
        "task": task,
        "observation": words("".join(seen[-1:])),
        "turn": words(turns.without_asides("".join(said[-1:]))),
        "action": actions[-1] if actions else [],
    }
    names = ["bias", *(f"{part} {word}" for part, text in texts.items() for word in text)]
    names += [f"verb {age} {verb}" for age, verb in enumerate(reversed(verbs[-3:]))]
    names += [f"used {verb} {min(verbs.count(verb), 2)}" for verb in set(verbs)]
    # A word is named by the one before it, so that "some apple" and "some mug" are alike.
    texts["earlier"] = words(" ".join(seen[:-1]))
    for before, word in itertools.pairwise(task):
        names += [f"after {before} in {part}" for part, text in texts.items() if word in text]
    features = np.zeros(_BUCKETS, bool)
    features[[zlib.crc32(name.encode()) % _BUCKETS for name in names]] = True
    return features
