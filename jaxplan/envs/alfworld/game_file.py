"""Reads an official `game.tw-pddl` file: JSON that holds a PDDL problem and a text grammar."""

import collections
import functools
import json
import re
import sys
from collections.abc import Iterable

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.envs.alfworld.game import ADJECTIVES, GRAMMARS, Game, Goal, Grammar

_FACT = re.compile(r"\((\w+) ([^\s()]+) ?([^\s()]*)\)")


def read_game(path: epath.Path) -> Game | None:
    """The game in a file, or None if it is not marked solvable and so is no part of ALFWorld."""
    try:
        record = json.loads(path.read_bytes())
        if not record.get("solvable"):
            return None
        return _parse(record["pddl_problem"].lower(), record["grammar"])
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is damaged: {cause}. Fetch it again with `jaxplan data get alfworld`."
        ) from None


def _parse(problem: str, grammar: str) -> Game:
    initial, goal = _find(r"\(:init(.*)\(:goal(.*)", problem, ":init and :goal").groups()
    facts = collections.defaultdict(list)
    for predicate, first, second in _FACT.findall(initial):
        facts[predicate].append((first, second))
    fits = _fits(tuple(facts.pop("cancontain", ())))
    names = _names({entity for pairs in facts.values() for pair in pairs for entity in pair})

    def relation(predicate: str) -> list[tuple[str, str]]:
        # The official engine lists things in the order of their internal ids.
        return [(names[a], names[b]) for a, b in sorted(set(facts.pop(predicate, ())))]

    receptacle_spots = dict(relation("receptacleatlocation"))
    objects = dict.fromkeys(name for name, _ in relation("objecttype"))
    help_action = re.search(r'action help \{.*?feedback :: "\s*(.*?)";', grammar, re.DOTALL)
    return Game(
        grammar=_grammar(grammar),
        task=_find(r'Your task is to: ([^"]*)', grammar, "task").group(1),
        goal=_goal(goal),
        start=dict(relation("atlocation"))["agent1"],
        receptacle_spots=receptacle_spots,
        object_spots=objects | dict(relation("objectatlocation")),
        contents=dict.fromkeys(receptacle_spots, ()) | _grouped(relation("inreceptacle")),
        nested=_grouped(relation("inreceptacleobject")),
        fits=fits,
        traits={
            predicate: frozenset(names[entity] for entity, _ in pairs)
            for predicate, pairs in facts.items()
            if not pairs[0][1]
        },
        help_text=help_action.group(1) if help_action else None,
    )


def _names(ids: Iterable[str]) -> dict[str, str]:
    """Numbers the things of each kind from 1, starting with the last id."""
    names = {}
    counts: dict[str, int] = {}
    for entity in sorted(ids, reverse=True):
        name, is_instance, _ = entity.partition("_bar_")
        if is_instance:
            name += "basin" if "basin" in entity else ""
            counts[name] = counts.get(name, 0) + 1
            name = f"{name} {counts[name]}"
        names[entity] = sys.intern(name)
    return names


def _grouped(inner_and_outer: list[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = {}
    for inner, outer in inner_and_outer:
        groups[outer] = (*groups.get(outer, ()), inner)
    return groups


@functools.lru_cache(maxsize=512)
def _fits(facts: tuple[tuple[str, str], ...]) -> frozenset[tuple[str, str]]:
    """Reads which receptacles take which objects. All games in a room share this long table."""
    return frozenset((r.removesuffix("type"), o.removesuffix("type")) for r, o in facts)


def _goal(text: str) -> Goal:
    item = _find(r"\(objecttype \?o1? (\w+)type\)", text, "object in its goal").group(1)
    if lamp := re.search(r"\(objecttype \?ot (\w+)type\)", text):
        return Goal(item, lamp.group(1), under_lamp=True)
    place = _find(r"\(receptacletype \?r (\w+)type\)", text, "receptacle in its goal").group(1)
    treatment = next((t for t, word in ADJECTIVES.items() if f"(is{word} ?o)" in text), None)
    return Goal(item, place, treatment, count=2 if "?o2" in text else 1)


def _grammar(text: str) -> Grammar:
    for grammar in GRAMMARS:
        arrival = grammar.arrival.format(spot="{lend.name}", r="{r.name}")
        if f'"{grammar.put_command}"' in text and arrival in text:
            return grammar
    raise ValueError("its grammar is neither of the two official ones")


def _find(pattern: str, text: str, what: str) -> re.Match[str]:
    if match := re.search(pattern, text, re.DOTALL):
        return match
    raise ValueError(f"it has no {what}")
