"""What SynWorld and its baselines ask of an LLM. These prompts are model-written."""

WRITE_SCENARIOS = """\
An agent has these tools:
{tools}
{material}
Make up two different tasks that a person might give it, and that need all of these tools. Put in \
every name and value that the agent will need, and don't name the tools. Write each as two lines:
Background: <who is asking, and why>
Goal: <what they ask for>"""
MATERIAL = (
    "\nAsk about this, which the tools can find, and don't give the answer away:\n{material}\n"
)

EDIT_DESCRIPTION = """\
An agent decides how to call a tool from its description. This is the tool now:
{tool}

These are episodes in which it was called or offered, with their scores from 0 to 1:
{episodes}
{tried}
Write a better description of {name}, in at most {words} words. Say what it does, how its \
arguments must be written, and what must be called before or after it. State only what the old \
description or the episodes show. Reply with the description alone."""

EDIT_WORKFLOW = """\
An agent that uses tools is given a workflow: general advice on what to call, and in what order. \
This is the workflow now:
{workflow}

These are some of its episodes, with their scores from 0 to 1:
{episodes}
{tried}
Write a better workflow, in at most {words} words. Keep what helps, and add what would have \
avoided these failures in other tasks too. Reply with the workflow alone."""

TRIED = "\nEarlier edits, with the mean score before and after. Don't repeat one:\n{edits}\n"

SHORTEN = """\
Here is a tool:
{tool}

Rewrite its description in at most {words} words: what it does, and one example of a call. Reply \
with the description alone."""

SPLIT_TASK = """\
{task}

The tools are: {tools}.

Split the task into the fewest simple steps, each for one tool. Reply with a numbered list."""
STEPS = "Steps: {steps}"
