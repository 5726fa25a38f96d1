"""The mistakes that players make: how the expert explains one, and how it stages one."""

import random

from jaxplan.core.records import Advice, Slip
from jaxplan.core.turns import plain_turn
from jaxplan.envs.alfworld import reasons
from jaxplan.envs.alfworld.game import Goal, kind
from jaxplan.envs.alfworld.habits import Habits
from jaxplan.envs.alfworld.memory import NAMES, Memory

# In a new room, a tiny agent's commonest mistake is a plan that leaves places out.
_FORGETFULNESS = 1.5


def critique(
    action: str | None, advice: Advice, memory: Memory, goal: Goal, in_reach: list[str]
) -> str:
    if action is None:
        return "My turn had no action."
    verb, names = action.partition(" ")[0], NAMES.findall(action)
    if verb == "go" and names:
        if names[0] not in memory.receptacles:
            return f"This room has no {names[0]}."
        if names[0] in in_reach:
            return f"I am already at {names[0]}."
        if not advice.action.startswith("go"):
            return "I still have work to do here."
        if names[0] in memory.seen and not memory.held:
            return f"I have already searched {names[0]}."
        return f"There is a better place than {names[0]}."
    if verb == "take" and names:
        if memory.held:
            return "My hands are full."
        if kind(names[0]) != goal.item:
            return f"The task does not need {names[0]}."
        return f"I can't take {names[0]} from there."
    return "That action does not fit the situation."


def slip(
    rng: random.Random,
    rate: float,
    *,
    advice: Advice,
    need: str,
    memory: Memory,
    goal: Goal,
    habits: Habits,
) -> Slip | None:
    """A mistaken turn, with the thought that would lead a player to it."""
    if rate == 0 or memory.just_failed:
        return None
    if advice.cue == reasons.SAME_SPOT.cue:
        # No observation says which receptacles share a spot, so every player makes this mistake.
        walk = advice.action.replace("examine", "go to")
        return Slip(plain_turn(advice.thought, walk), correctable=False)
    status, _, plan = advice.thought.partition(reasons.PLAN)
    if "," in plan and rng.random() < rate * _FORGETFULNESS:
        short = f"{status}{reasons.PLAN}{plan.partition(',')[0]}."
        return Slip(plain_turn(short, advice.action), correctable=False)
    if rng.random() >= rate:
        return None

    if plan:
        places = [memory.facing] if memory.facing else []
        if absent := sorted(set(habits.receptacle_kinds) - set(map(kind, memory.receptacles))):
            places.append(f"{rng.choice(absent)} {rng.choice((1, 1, 2))}")
        options = [
            plain_turn(f"{status}{reasons.PLAN} {place},{plan}", f"go to {place}")
            for place in places
        ]
    else:
        subject = NAMES.findall(advice.action)[0]
        renumbered = f"{kind(subject)} {rng.randint(1, 4)}"
        options = [plain_turn(advice.thought, advice.action).replace(subject, renumbered)]
    if memory.just_looked and not memory.held:
        name = f"{goal.item} {rng.randint(1, 3)}"
        take = f"take {name} from {memory.facing}"
        options.append(plain_turn(f"{need}, and here is {name}.", take))
    right = tuple(f"Action: {action}" for action in (advice.action, *advice.alternatives))
    wrong = [option for option in options if not option.endswith(right)]
    return Slip(rng.choice(wrong)) if wrong else None
