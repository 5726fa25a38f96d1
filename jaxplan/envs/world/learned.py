"""A language model as the world model: it writes the next observation, action by action."""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from jaxplan.core import decoration, replies, turns
from jaxplan.core.errors import ContextOverflowError, JaxplanError, NoReplyError, ServiceError
from jaxplan.core.protocols import Environment, LanguageModel, Query, Sampling
from jaxplan.core.records import Conversation, Message, Outcome

# The prompt is model-written.
_PREDICT = """\
You are a simulator. An agent was told this:
{instruction}

You get what the agent observes, and its action. Reply with its next observation alone. Add a last \
line "Won." or "Lost." if the episode ends there, or "Invalid." if there is no such action."""

_VERDICTS = {
    "Won.": Outcome("", 1.0, done=True, success=True),
    "Lost.": Outcome("", done=True),
    "Invalid.": Outcome("", valid=False),
}
_STRAY_RATE = 0.4


@dataclasses.dataclass(frozen=True)
class LearnedWorld:
    """Predicts from the last observation alone, so that must show the whole state."""

    model: LanguageModel
    max_tokens: int = 256

    async def predict(self, query: Query) -> Sequence[Outcome]:
        seen, outcomes = query.observation, []
        for action in query.actions:
            asked = _question(query.instruction, seen, action)
            try:
                reply = await self.model.generate(asked, Sampling(max_tokens=self.max_tokens))
            except ServiceError:  # Such as a server that changed its model.
                raise
            except ContextOverflowError as error:  # This model can't predict that far.
                raise JaxplanError(str(error)) from None
            except JaxplanError as error:  # The server is down, refuses, or sent nothing.
                raise NoReplyError(str(error)) from None
            answer = replies.split_reasoning(reply.text)[1]
            if reply.cut or not answer:
                raise JaxplanError("its reply was empty, or longer than eval.max_tokens")
            outcomes.append(outcome := _outcome(answer))
            if outcome.done or not outcome.valid:
                break
            seen = outcome.observation
        return outcomes


def transitions(env: Environment, task: str, seed: int) -> Iterator[Conversation]:
    """Yields a world model's training examples: the expert's steps, and some random ones."""
    rng, seen = random.Random(f"transitions {task} {seed}"), env.agent_view(env.reset(task))
    expert = env.expert()

    def example(on: Environment, action: str) -> tuple[Conversation, Outcome]:
        outcome = on.step(action)
        answer = Message("assistant", _answer(outcome, on.agent_view(outcome.observation)))
        return Conversation((*_question(env.instruction(), seen, action), answer)), outcome

    for _ in range(env.max_steps):
        if rng.random() < _STRAY_RATE and (actions := env.admissible_actions()):
            yield example(env.clone(), rng.choice(actions))[0]
        chat, outcome = example(env, expert.advise().action)
        yield chat
        if outcome.done:
            return
        seen = env.agent_view(outcome.observation)


def _question(instruction: str, observation: str, action: str) -> list[Message]:
    asked = _PREDICT.format(instruction=instruction)
    return turns.opening(asked, f"Action: {action}\n{observation}")


def _answer(outcome: Outcome, seen: str) -> str:
    if outcome.done:
        return f"{seen}\n{'Won.' if outcome.success else 'Lost.'}"
    return seen if outcome.valid else f"{seen}\nInvalid."


def _outcome(answer: str) -> Outcome:
    seen, _, last = answer.rpartition("\n")
    if (verdict := decoration.unwrapped(last)) in _VERDICTS:
        return dataclasses.replace(_VERDICTS[verdict], observation=seen or verdict)
    return Outcome(answer)
