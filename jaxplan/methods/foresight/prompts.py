"""The prompts of the loop and the judge. They are model-written."""

from jaxplan.core.turns import SIMULATION

GOAL = "Don't act yet. In one sentence, what must you achieve?"
READ = """\
Don't act yet. That was a prediction, and nothing has really changed. In one sentence: does that \
plan bring you nearer to your goal, and if not, where does it go wrong?"""
COMPARE = """\
Don't act yet. In one sentence: does what really happened agree with the last prediction, and what \
follows for your plan?"""
NO_NOTE = "(no note)"
MEMORY = "Your goal: {goal}"
TEST = f"Which plan would tell you most? Reply with one {SIMULATION} line."
ACT = "Now give your thought and your action."
TEST_OR_ACT = f"""\
If a plan that you tried is good enough, give your thought and your action. If none is, reply with \
one {SIMULATION} line for a different plan."""

JUDGE = """\
An agent could try plans on a world model, in lines that start with {marker}. It failed at this \
task.

{instruction}

{episode}

Which is the main cause?
query: what it asked the world model was vague, malformed or beside the point.
reading: it misunderstood a prediction.
action: it understood, but its action ignored a prediction or trusted one too far.

Reply with one word: query, reading or action."""
