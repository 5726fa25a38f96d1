"""ALFWorld as an Environment: over the official games, and over generated households."""

import collections
import contextlib
import copy
import functools
import hashlib
import random
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, Self

from jaxplan.core import files, turns
from jaxplan.core.action_knowledge import ActionKnowledge
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import PRACTICE, Environment, Expert, practice_names
from jaxplan.core.records import Advice, History, Outcome
from jaxplan.envs.alfworld import households
from jaxplan.envs.alfworld.action_graphs import action_graphs, type_in
from jaxplan.envs.alfworld.expert import AlfWorldExpert
from jaxplan.envs.alfworld.game import GRAMMARS, Game
from jaxplan.envs.alfworld.habits import Habits
from jaxplan.envs.alfworld.library import GAME_FILE, data_folder, open_library
from jaxplan.envs.alfworld.near_enough import near_enough
from jaxplan.envs.alfworld.practice import refurnished
from jaxplan.envs.alfworld.world import BANNER, NOTHING_HAPPENS, World

_INSTRUCTION = """\
You are in a household and have a task to finish. Each turn, you are told what you observe. \
Reply with a line that starts with "Thought:" and then a line that starts with "Action:". \
The actions are:
go to RECEPTACLE
open RECEPTACLE
close RECEPTACLE
examine RECEPTACLE
take OBJECT from RECEPTACLE
{put}
use OBJECT
clean OBJECT with RECEPTACLE
heat OBJECT with RECEPTACLE
cool OBJECT with RECEPTACLE
Name things with their numbers. You can hold one object at a time. \
"Nothing happens" means that the action was not possible."""

_SPOT = re.compile(r"^You arrive at loc \d+\. ")


class _Games(Hashable, Protocol):
    def tasks(self, split: str) -> Sequence[str]: ...

    def game(self, task: str) -> Game: ...


class _HouseholdTasks(Environment):
    """What the official games and the generated ones share: the engine and the expert."""

    splits = ("train", "valid_seen", "valid_unseen")
    _world: World
    _transcript: list[str]

    def __init__(self, games: _Games) -> None:
        self.games = games

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return self.games.tasks(split)

    def practice_tasks(self, count: int) -> Sequence[str]:
        return practice_names(count)

    def reset(self, task: str) -> str:
        self._world = World(self._game(task))
        self._transcript = [self._world.intro()]
        return self._transcript[0]

    def step(self, action: str) -> Outcome:
        feedback = self._world.step(action)
        if feedback is None:
            self._warn_of_other_grammar(action)
        self._transcript.append(feedback or NOTHING_HAPPENS)
        won = self._world.won()
        return Outcome(self._transcript[-1], float(won), won, won, valid=feedback is not None)

    def instruction(self) -> str:
        put = self._world.game.grammar.put_command.format(o="OBJECT", r="RECEPTACLE")
        return _INSTRUCTION.format(put=put)

    def task_type(self, task: str) -> str:
        goal = self._game(task).goal
        if goal.under_lamp:
            return "examine"
        return goal.treatment or ("put_two" if goal.count > 1 else "put")

    def shown_type(self, opening: str) -> str:
        return type_in(turns.task_line(opening))

    def action_knowledge(self) -> ActionKnowledge:
        """The action graphs, in the grammar of the last game played or of the first one found."""
        if hasattr(self, "_world"):
            return action_graphs(self._world.game.grammar)
        for split in ("valid_unseen", "valid_seen"):
            with contextlib.suppress(InputError):
                return action_graphs(self._game(self.tasks(split)[0]).grammar)
        return action_graphs(self._game(self.tasks("train")[0]).grammar)

    def agent_view(self, observation: str) -> str:
        return _SPOT.sub("", observation.removeprefix(BANNER))

    def parse_action(self, text: str) -> str | None:
        return turns.plain_action(text).rstrip(".,;:!? ") or None

    def near_enough(self, history: History, advice: Advice) -> Callable[[str], bool] | None:
        return near_enough(history, advice)

    def admissible_actions(self) -> Sequence[str]:
        return self._world.admissible_commands()

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._world, twin._transcript = self._world.clone(), list(self._transcript)
        return twin

    def expert(self, learned_from: "_HouseholdTasks | None" = None) -> Expert:
        """Makes an expert that knows where things usually are in `train`: ours, or another's."""
        return self._new_expert(
            goal=self._world.game.goal,
            grammar=self._world.game.grammar,
            habits=_habits((learned_from or self).games),
            transcript=self._transcript,
            in_reach=self._world.in_reach,
        )

    def _new_expert(self, **arguments: Any) -> Expert:
        return AlfWorldExpert(**arguments)

    def _game(self, task: str) -> Game:
        made_up = task.startswith(PRACTICE)
        return _practice_game(self.games, task) if made_up else self.games.game(task)

    def _warn_of_other_grammar(self, action: str) -> None:
        ours = self._world.game.grammar
        for grammar in GRAMMARS:
            if grammar != ours and grammar.put_arguments(action.strip()):
                warn_once(
                    f"An action is in ALFWorld's {grammar.name!r} grammar, but these games only "
                    f"accept {ours.put_command.format(o='X', r='Y')!r}. To play the other release: "
                    f"jaxplan data get alfworld --grammar {grammar.name} --data-dir DIR"
                )


class AlfWorld(_HouseholdTasks):
    """The official games. `data_dir` holds `json_2.1.1`, and defaults to `$ALFWORLD_DATA`."""

    name = "alfworld"

    def __init__(self, data_dir: str | None = None) -> None:
        library = open_library(data_folder(data_dir))
        super().__init__(library)
        self._root = library.root

    def fingerprint(self, split: str) -> str:
        hashes = (files.sha256(self._root / task / GAME_FILE) for task in self.tasks(split))
        return hashlib.sha256("".join(hashes).encode()).hexdigest()

    def origin(self, split: str) -> str:
        grammars = sorted({self.games.game(task).grammar.name for task in self.tasks(split)})
        return f"official ALFWorld games ({' and '.join(grammars)} grammar)"


class Households(_HouseholdTasks):
    """Generated games in ALFWorld's form, which need no download."""

    name = "households"

    def __init__(self) -> None:
        super().__init__(households)

    def origin(self, split: str) -> str:
        return "generated households, not the official ALFWorld games"


@functools.lru_cache(maxsize=4)
def _habits(games: _Games) -> Habits:
    return Habits(map(games.game, games.tasks("train")))


@functools.lru_cache(maxsize=4)
def _games_by_item(games: _Games) -> dict[str, list[Game]]:
    by_item = collections.defaultdict(list)
    for game in map(games.game, games.tasks("train")):
        by_item[game.goal.item].append(game)
    return by_item


@functools.lru_cache(maxsize=256)
def _practice_game(games: _Games, task: str) -> Game:
    rng = random.Random(task)
    game = games.game(rng.choice(games.tasks("train")))
    return refurnished(game, _games_by_item(games)[game.goal.item], _habits(games), rng)
