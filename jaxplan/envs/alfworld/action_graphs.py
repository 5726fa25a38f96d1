"""Action knowledge for ALFWorld's task types (model-written), and how a task shows its type."""

import re

from jaxplan.core import turns
from jaxplan.core.action_knowledge import Action, ActionGraph, ActionKnowledge
from jaxplan.envs.alfworld.game import APPLIANCES, Grammar

_SIGNS = {
    "examine": r"\b(examine|look at)\b",
    "put_two": r"\btwo\b",
    "clean": r"\bclean\b",
    "heat": r"\b(heat|hot)\b",
    "cool": r"\bcool\b",
    "put": "",
}


def type_in(task_line: str) -> str:
    return next(name for name, sign in _SIGNS.items() if re.search(sign, task_line))


def action_graphs(grammar: Grammar) -> ActionKnowledge:
    put = grammar.put_command.format(o="OBJECT", r="RECEPTACLE")
    place = (put, "puts down what you hold, where you stand")
    light = ("use OBJECT", "turns on a lamp where you stand, to see what you hold")
    graphs = dict.fromkeys(("put", "put_two"), _graph(place)) | {"examine": _graph(light)}
    for verb, appliance in APPLIANCES.items():
        treat = (f"{verb} OBJECT with RECEPTACLE", f"{verb}s what you hold, at a {appliance}")
        graphs[verb] = _graph(treat, place)
    return graphs


def _graph(*errand: tuple[str, str]) -> ActionGraph:
    """A graph of the search that all tasks share, and the `errand` that is done after it."""
    verbs = ("take", *(turns.verb(form) for form, _ in errand))
    moves = ("go", "open", "examine")
    anything = (*moves, "close", *verbs)

    def after(verb: str) -> tuple[str, ...]:
        return tuple(other for other in anything if other != verb)

    return ActionGraph(
        start=("go", "examine"),
        actions=(
            Action("go to RECEPTACLE", "walks there, and shows what it holds", anything, (), True),
            Action("examine RECEPTACLE", "shows what one within reach holds", anything, (), True),
            Action("open RECEPTACLE", "opens the one that you stand at", anything, (), True),
            Action("close RECEPTACLE", "closes it again", anything, ("open",), True),
            Action("take OBJECT from RECEPTACLE", "picks up a thing that you see", after("take")),
            *(
                Action(form, meaning, after(verbs[n]), needs=verbs[:n])
                for n, (form, meaning) in enumerate(errand, start=1)
            ),
        ),
    )
