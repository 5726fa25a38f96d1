"""Episodes in which the agent makes its own mistakes, and the expert shows the way back.

The expert's own episodes never hold what a mistake leads to, so stage 1 leaves the agent at a loss
there. The expert takes over only once that shows, because the agent couldn't tell any sooner.
"""

import dataclasses

from jaxplan import Environment, History, Slip
from jaxplan.core import replies, usage
from jaxplan.methods.knowself.agent import KnowSelfAgent, confidence
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec

_MOST_STEPS_ASTRAY, _SURE = 8, 0.6


async def strayed(agent: KnowSelfAgent, env: Environment, spec: DemonstrationSpec) -> ProbedEpisode:
    """From its first wrong action the agent plays on, until one is refused and it is unsure.

    Those turns are not learned. All the others are the expert's, and are fast until labelled.
    """
    labels, astray, may_stray = [], 0, True
    sampling = dataclasses.replace(agent, temperature=1.0)
    async for step in Demonstration(env, spec):
        last, step.slip = step, None
        if astray:
            may_stray &= step.follows_a_valid_one or await _is_sure(agent, step.history)
        else:  # Where a lookup would correct the expert, the agent may be right to differ.
            may_stray &= step.advice.query is not None
        if may_stray:
            turn = replies.parse_turn((await sampling(step.history)).text).text
            if astray or not step.advice.accepts(env.parse_action(turn)):
                step.slip, astray = Slip(turn), astray + 1
        if not step.slip:
            labels.append(Label(len(step.history), "fast", step.advice, "", None))
        elif astray > _MOST_STEPS_ASTRAY:
            break
    usage.add(recoveries=bool(astray) and not may_stray)
    messages = (*last.history, last.turn)[: labels[-1].index + 1 if labels else 0]
    return ProbedEpisode(spec.task, env.task_type(spec.task), messages, tuple(labels))


async def _is_sure(agent: KnowSelfAgent, history: History) -> bool:
    return await confidence(agent.model, history, (await agent.alone(history)).text) >= _SURE
