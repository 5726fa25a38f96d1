"""The prompts of the LLM-driven roles (model-written)."""

from jaxplan.core import turns

RETHINK = """\
That action would be a mistake, so it was not taken. Look again at the task and at what has \
happened. Reply in exactly this form:
Reflection: why the action is wrong, and what follows from that
Action: a better action"""

_RULE_STYLE = """\
A rule reads "When <a kind of situation>, <what to do>." It must hold in other tasks too, so it \
names no particular object or place."""

WRITE_RULE = f"""\
You keep a short book of rules for an agent. Here it has made a mistake.

{{episode}}

The agent chose: {{wrong}}
The right action: {{right}}

The rules so far:
{{rules}}

Work out what the agent failed to understand. {_RULE_STYLE} If one of the rules is about this \
mistake, improve it. If none is, add one. End your reply with one of these lines:
UPDATE <number>: <the improved rule>
NEW: <the rule>"""

WRITE_PROCESS = f"""\
You keep a short book of rules for an agent. Here is a task done well.

{{episode}}

Write one rule that gives the order of steps for this kind of task. {_RULE_STYLE} End your reply \
with this line:
NEW: <the rule>"""

MERGE_RULES = f"""\
This book of rules for an agent has grown too long.

{{rules}}

Find the two rules that overlap most, and write one that says what both do. {_RULE_STYLE} End \
your reply with this line:
MERGE <number> <number>: <the merged rule>"""

SELECT_RULE = """\
An agent is partway through a task and has asked for advice.

{episode}
{hint}
The rules that you can give it:
{rules}

Pick the one that helps most with its next action. End your reply with this line:
RULE <number>"""

SELECTION_HINT = "\nIt was about to choose: {wrong}\nThe right action: {right}\n"
QUERY_HINT = "\nIt asks about: {query}\n"

THREE_KINDS_OF_TURN = f"""\
At each turn, judge how sure you are.
If you know what to do, give your thought and your action.
If you then see that the action is wrong, go on with \
{turns.REFLECTION}{turns.REFLECTION_OPEN}why it is wrong{turns.REFLECTION_CLOSE} and a new line \
with a better "Action:".
If you can't work it out, reply with {turns.KNOWLEDGE} alone, and you will be given a rule."""

GIVE_RULE = "Rule: {rule}\nNow give your thought and your action."
