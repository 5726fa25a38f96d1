"""Action knowledge that is distilled by an LLM, or induced from the expert's episodes."""

import collections
import itertools
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxplan import History, JaxplanError, LanguageModel
from jaxplan.core import replies, turns
from jaxplan.core.action_knowledge import Action, ActionGraph
from jaxplan.core.asking import ask

Answer = TypeVar("Answer")
Verbs = tuple[str, ...]

# The prompts are model-written. One short question at a time suits small models too.
_SETTING = """\
An agent is given this instruction:
{instruction}

Here is one of its tasks, done well:
{episode}

"""
_ACTIONS = """\
List the kinds of action that such tasks need. Reply with one line for each, in this form:
- the action, with its arguments in capitals: what it does"""
_FOLLOWERS = """\
The kinds of action are: {verbs}. Which of them may {when}? Reply with one line that lists them, \
with commas between, or with the word "none"."""
_LISTED = re.compile(r"^ *(?:[-*\u2022]|\d+[.)])\W*(\w[^:\uff1a\n]*)[:\uff1a](.+)$", re.MULTILINE)


async def distil(teacher: LanguageModel, example: History) -> ActionGraph:
    """Has the teacher write an action graph from an instruction and one worked example."""
    setting = _SETTING.format(
        instruction=turns.instruction_of(example), episode=turns.transcript(example)
    )
    forms = _required(await ask(teacher, setting + _ACTIONS, _listed_actions, about="actions"))

    def named(reply: str) -> Verbs | None:
        """Reads a list of verbs. Prose is refused: "anything but take" names a verb too."""
        items = filter(str.strip, re.split(r"[,\n]", replies.plain_answer(reply)))
        listed = {replies.first_line(item).strip('"`*.').lower() for item in items}
        verbs = tuple(verb for verb in forms if verb in listed)
        return verbs if 0 < len(verbs) == len(listed) or listed == {"none"} else None

    async def followers(when: str, parse: Callable[[str], Verbs | None] = named) -> Verbs:
        question = _FOLLOWERS.format(verbs=", ".join(forms), when=when)
        return _required(await ask(teacher, setting + question, parse, about="the actions' order"))

    start = await followers("be the first action", lambda reply: named(reply) or None)
    actions = [
        Action(form, meaning, await followers(f'come straight after "{verb}"'))
        for verb, (form, meaning) in forms.items()
    ]
    return ActionGraph(start, tuple(actions))


def induce(episodes: Sequence[Sequence[str]]) -> ActionGraph:
    """Makes a graph from the expert's actions: a verb may follow any that it ever followed."""
    paths = [list(map(turns.verb, actions)) for actions in episodes]
    following = collections.defaultdict(set)
    for verb, after in itertools.chain.from_iterable(map(itertools.pairwise, paths)):
        following[verb].add(after)
    actions = []
    for verb in sorted({verb for path in paths for verb in path}):
        before = [set(path[: path.index(verb)]) for path in paths if verb in path]
        needs = tuple(sorted(set.intersection(*before)))
        # A verb that leads back to itself is part of a search.
        passing = verb in following[verb]
        actions.append(Action(verb, "", tuple(sorted(following[verb])), needs, passing))
    return ActionGraph(tuple(sorted({path[0] for path in paths})), tuple(actions))


def _listed_actions(reply: str) -> dict[str, tuple[str, str]] | None:
    forms: dict[str, tuple[str, str]] = {}
    for form, meaning in _LISTED.findall(replies.plain_answer(reply)):
        form, meaning = (turns.without_markers(text).strip('*`" ') for text in (form, meaning))
        forms.setdefault(turns.verb(form), (form, meaning))
    return forms if len(forms) > 1 else None


def _required(answer: Answer | None) -> Answer:
    if answer is None:
        raise JaxplanError(
            "The teacher could not distil the action knowledge. Use a stronger teacher, or set "
            "knowagent.knowledge to induced or to a file, in a new workdir."
        )
    return answer
