"""Action knowledge as data: for each type of task, the actions and which may follow which."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from etils import epath

from jaxplan.core import files, turns
from jaxplan.core.errors import InputError, unknown

ANY_TYPE = "all"

Verdict = Literal["allowed", "unknown", "misordered"]


@dataclasses.dataclass(frozen=True)
class Action:
    """One kind of action, whose verb is the first word of its `form`.

    The verbs in `next` may come straight after it, and those in `needs` must have come at some time
    before. Of several `passing` actions in a row, a planning path keeps only the last.
    """

    form: str
    meaning: str = ""
    next: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    passing: bool = False


@dataclasses.dataclass(frozen=True)
class ActionGraph:
    """The actions of one type of task, and their order. `start` has the verbs that may be first."""

    start: tuple[str, ...]
    actions: tuple[Action, ...]

    @property
    def by_verb(self) -> dict[str, Action]:
        return {turns.verb(action.form): action for action in self.actions}

    def in_words(self) -> str:
        sentences = [f"Begin with {' or '.join(self.start)}."]
        for verb, action in self.by_verb.items():
            if action.needs:
                sentences.append(f"Before you {verb}, you must {' and '.join(action.needs)}.")
            if not action.next:
                sentences.append(f"Nothing comes after {verb}.")
        return " ".join(sentences)

    def definitions(self) -> str:
        return "\n".join(f"{each.form}: {each.meaning}".rstrip(": ") for each in self.actions)

    def judge(self, actions: Sequence[str | None]) -> list[Verdict]:
        """Says of each action whether the graph allows it. An unknown one is passed over."""
        known, allowed, done = self.by_verb, self.start, set[str]()
        verdicts: list[Verdict] = []
        for verb in (turns.verb(action) for action in actions):
            if verb not in known:
                verdicts.append("unknown")
                continue
            in_order = verb in allowed and done.issuperset(known[verb].needs)
            verdicts.append("allowed" if in_order else "misordered")
            allowed, done = known[verb].next, done | {verb}
        return verdicts


ActionKnowledge = Mapping[str, ActionGraph]


def graph_for(knowledge: ActionKnowledge, task_type: str) -> ActionGraph:
    if graph := knowledge.get(task_type) or knowledge.get(ANY_TYPE):
        return graph
    raise InputError(
        f"The action knowledge has nothing for tasks of type {task_type!r}. "
        f'Add that type to it, or "{ANY_TYPE}".'
    )


def save_action_knowledge(path: epath.Path, knowledge: ActionKnowledge) -> None:
    files.write_json(path, {"types": {t: dataclasses.asdict(g) for t, g in knowledge.items()}})


def load_action_knowledge(path: epath.PathLike) -> ActionKnowledge:
    record = files.without_version(files.read_foreign_json(path), str(path), needed=False)
    types = record.get("types")
    if not types or not isinstance(types, dict):
        raise InputError(f'{path} must give an action graph for each task type under "types".')
    return {name: parse_graph(graph, f"{path}, type {name!r}") for name, graph in types.items()}


def parse_graph(graph: Any, where: str) -> ActionGraph:
    if not isinstance(graph, dict) or not isinstance(graph.get("actions"), list):
        raise InputError(f'{where}: it needs "start" and a list of "actions".')
    actions = tuple(
        _action(row, f"{where}, action {number}") for number, row in enumerate(graph["actions"], 1)
    )
    parsed = ActionGraph(_verbs(graph, "start", where), actions)
    if len(verbs := parsed.by_verb) < len(actions):
        raise InputError(f"{where}: two actions start with the same word. Make them one.")
    if not parsed.start:
        raise InputError(f'{where}: "start" must list the verbs that may come first.')
    for verb in (*parsed.start, *(v for action in actions for v in (*action.next, *action.needs))):
        if verb not in verbs:
            raise InputError(f"{where}: {unknown('verb', verb, verbs)}")
    return parsed


def _action(row: Any, where: str) -> Action:
    if not isinstance(row, dict) or not isinstance(form := row.get("form"), str):
        raise InputError(f'{where}: it needs a "form", such as "Search[QUERY]".')
    if not turns.verb(form):
        raise InputError(f'{where}: its "form" must start with a word.')
    keys = [field.name for field in dataclasses.fields(Action)]
    for key in sorted(row.keys() - set(keys)):
        raise InputError(f"{where}: {unknown('key', key, keys)}")
    meaning, passing = row.get("meaning", ""), row.get("passing", False)
    if not isinstance(meaning, str) or not isinstance(passing, bool):
        raise InputError(f'{where}: "meaning" must be text, and "passing" true or false.')
    return Action(form, meaning, _verbs(row, "next", where), _verbs(row, "needs", where), passing)


def _verbs(row: dict[str, Any], key: str, where: str) -> tuple[str, ...]:
    verbs = row.get(key, [])
    if not isinstance(verbs, list) or not all(isinstance(verb, str) for verb in verbs):
        raise InputError(f'{where}: "{key}" must be a list of verbs.')
    return tuple(map(turns.verb, verbs))
