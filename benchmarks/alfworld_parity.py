"""Walks the native ALFWorld engine and the official one in step, and measures their CPU time.

    python -m benchmarks.alfworld_parity PUT_DATA_DIR MOVE_DATA_DIR --games 200

Any difference in an observation, a win or the admissible commands stops it.
"""

import argparse
import collections
import dataclasses
import random
import time
from collections.abc import Sequence

from etils import epath

from jaxplan.envs.alfworld.env import AlfWorld
from jaxplan.envs.alfworld.game_file import read_game
from jaxplan.envs.alfworld.library import GAME_FILE, RELEASE_FOLDER
from jaxplan.envs.alfworld.official import OfficialAlfWorld
from jaxplan.envs.alfworld.world import World

_RARE_VERBS = ("slice", "heat", "cool", "clean", "use", "take")
_TEMPLATES = (
    *("go to {r}", "open {r}", "close {r}", "examine {r}", "examine {o}", "use {o}", "help"),
    *("take {o} from {r}", "put {o} in/on {r}", "move {o} to {r}", "slice {o} with {p}"),
    *("heat {o} with {r}", "cool {o} with {r}", "clean {o} with {r}", "Go to {r}", "go to  {r}"),
    *(" look ", "look.", "", "go to nowhere 1", "{o}"),
)


@dataclasses.dataclass
class Tally:
    games: int = 0
    wins: int = 0
    commands: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    seconds: dict[str, float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(float)
    )


def walk(folder: str, task: str, tally: Tally, *, habits_from: str, random_steps: int) -> None:
    """Random commands, a fifth of them made up; then the expert's, so that the game is won."""
    rng, native, official = random.Random(task), AlfWorld(folder), OfficialAlfWorld(folder)
    opening, started = native.reset(task), time.process_time()
    _require_equal(task, "reset", opening, official.reset(task))
    tally.seconds["official load"] += time.process_time() - started
    expert, game = native.expert(learned_from=AlfWorld(habits_from)), native.games.game(task)
    commands = []
    for step in range(random_steps + 100):
        admissible = official.admissible_actions()
        _require_equal(task, "admissible", native.admissible_actions(), admissible)
        if step >= random_steps:
            command = expert.advise().action
        elif rng.random() < 0.2:
            o, p = rng.choices(list(game.object_spots), k=2)
            command = rng.choice(_TEMPLATES).format(o=o, p=p, r=rng.choice(list(game.contents)))
        else:
            command = _by_verb(rng, admissible)
        started = time.process_time()
        expected = official.step(command)
        tally.seconds["official step"] += time.process_time() - started
        _require_equal(task, command, native.step(command), expected)
        commands.append(command)
        tally.commands[command.split()[0] if expected.valid else "invalid"] += 1
        if expected.success and step >= random_steps:
            tally.wins += 1
            break
    tally.games += 1
    _time(folder, task, commands, tally)


def _by_verb(rng: random.Random, admissible: Sequence[str]) -> str:
    """Each verb gets its turn, and those that are seldom possible get more."""
    verbs = sorted({command.split()[0] for command in admissible})
    weights = [4 if verb in (*_RARE_VERBS, "go") else 1 for verb in verbs]
    verb = rng.choices(verbs, weights)[0]
    options = [command for command in admissible if command.split()[0] == verb]
    knives = [
        command for command in options if command.startswith(("take knife", "take butterknife"))
    ]
    return rng.choice(knives or options)


def _time(folder: str, task: str, commands: Sequence[str], tally: Tally) -> None:
    """The native engine alone. It is timed from the file, past the library's cache."""
    started = time.process_time()
    game = read_game(epath.Path(folder, RELEASE_FOLDER, task, GAME_FILE))
    assert game
    World(game).intro()
    tally.seconds["native load"] += time.process_time() - started
    native = AlfWorld(folder)
    native.reset(task)
    started = time.process_time()
    for command in commands:
        native.step(command)
    tally.seconds["native step"] += time.process_time() - started


def _require_equal(task: str, what: str, native: object, official: object) -> None:
    if native != official:
        raise AssertionError(f"{task}, {what!r}:\n  native   {native!r}\n  official {official!r}")


def sample_games(put_folder: str, move_folder: str, count: int) -> list[tuple[str, str]]:
    """As many from each split of each release."""
    sources = [(put_folder, split) for split in AlfWorld.splits]
    sources += [(move_folder, split) for split in AlfWorld.splits[1:]]
    rng, each = random.Random(0), -(-count // len(sources))
    return [
        (folder, task)
        for folder, split in sources
        for task in rng.sample(AlfWorld(folder).tasks(split), each)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("put_folder")
    parser.add_argument("move_folder")
    parser.add_argument("--games", type=int, default=200)
    parser.add_argument("--random-steps", type=int, default=30)
    arguments, tally = parser.parse_args(), Tally()
    for folder, task in sample_games(arguments.put_folder, arguments.move_folder, arguments.games):
        walk(
            folder,
            task,
            tally,
            habits_from=arguments.put_folder,
            random_steps=arguments.random_steps,
        )
        print(f"{tally.games} {task}", flush=True)
    steps = tally.commands.total()
    print(f"{tally.games} games, {steps} steps and {tally.wins} wins: all equal.")
    print(dict(tally.commands.most_common()))
    for work, count in (("load", tally.games), ("step", steps)):
        official, native = (
            1e3 * tally.seconds[f"{e} {work}"] / count for e in ("official", "native")
        )
        ratio = official / native
        print(f"{work}: official {official:.1f} ms, native {native:.3f} ms, {ratio:.0f} times")


if __name__ == "__main__":
    main()
