"""Action knowledge as a prompt (model-written), and turns that carry the planning path."""

from collections.abc import Sequence

from jaxplan import History, Message
from jaxplan.agents.few_shot import primed
from jaxplan.core import turns
from jaxplan.core.action_knowledge import ActionGraph

PATH = "ActionPath:"

_KNOWLEDGE = f"""\
Your actions must follow this graph, in which each leads only to those in its brackets:
{{graph}}
In words: {{reading}}
The actions are:
{{definitions}}
Open each turn with a line "{PATH} Start->..." that lists your actions so far. Then choose an \
action that the graph allows after the last of them.{{passing}}"""


def rendered(graph: ActionGraph) -> str:
    actions = graph.by_verb
    edges = {"Start": graph.start} | {verb: action.next for verb, action in actions.items()}
    passing = [verb for verb, action in actions.items() if action.passing]
    return _KNOWLEDGE.format(
        graph="\n".join(f"{verb}: ({', '.join(after)})" for verb, after in edges.items()),
        reading=graph.in_words(),
        definitions=graph.definitions(),
        passing=f" Of a run of {' or '.join(passing)}, list only the last." if passing else "",
    )


def planning_path(graph: ActionGraph, actions: Sequence[str]) -> str:
    passing = {verb for verb, action in graph.by_verb.items() if action.passing}
    verbs = [*map(turns.verb, actions), None]
    kept = (a for n, a in enumerate(actions) if not passing.issuperset(verbs[n : n + 2]))
    return "->".join([f"{PATH} Start", *kept])


def with_paths(graph: ActionGraph, episode: History) -> list[Message]:
    """An expert's episode as KnowAgent would have written it."""
    start = turns.task_start(episode)
    chat, actions = list(episode[:start]), list[str]()
    for message in episode[start:]:
        if message.role == "assistant":
            text = f"{planning_path(graph, actions)}\n{message.content}"
            actions.append(turns.last_action(message.content) or "")
            message = Message("assistant", text, ((0, len(text)),) if message.unscored else ())
        chat.append(message)
    return chat


def informed(graph: ActionGraph, history: History, examples: Sequence[History]) -> list[Message]:
    return primed(history, [with_paths(graph, example) for example in examples], rendered(graph))
