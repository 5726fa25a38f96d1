"""The lenient match, against KnowSelf's released criterion as the game itself decides it."""

import collections
import json
import re

import pytest

from jaxplan import Advice, Message, make_env
from jaxplan.core import turns

LOGS = "knowagent/Self-Learning/trajs/datas/KnowAgentALFWorld_llama-2-13b_D{}.jsonl"
HOLDING = ["go to desk 1", "take egg 1 from desk 1"]


def passes(task, done, right, tried, env="households"):
    history = turns.opening("Rules", f"A room.\nYour task is to: {task}.")
    for action in done:
        answer = "The fridge 1 is closed." if action == "go to fridge 1" else "Done."
        history += [Message("assistant", f"Action: {action}"), turns.observed(answer)]
    judge = make_env(env).near_enough(history, Advice("So.", right, "", ""))
    return judge and judge(tried)


@pytest.mark.parametrize(
    ("task", "done", "right", "tried", "verdict"),
    [
        ("put some egg on shelf", [], "go to desk 1", "dance", None),
        ("put some egg on shelf", HOLDING[:1], HOLDING[1], "go to shelf 1", False),
        ("put some egg on shelf", HOLDING, "go to shelf 1", "go to shelf 7", True),
        ("put some egg on shelf", HOLDING, "go to shelf 1", "go to desk 1", False),
        ("put some egg on shelf", HOLDING, "close drawer 1", "go to sofa 1", True),
        ("put some egg on desk", HOLDING, "go to desk 2", "put egg 1 in/on desk 1", True),
        ("put a cool egg in desk", HOLDING, "go to fridge 1", "put egg 1 in/on desk 1", False),
        ("put two egg in desk", [*HOLDING, "move egg 1 to desk 1"], "go to bed 1", "look", None),
        ("look at egg under the desklamp", HOLDING, "go to desk 2", "look", None),
        *(
            ("put a cool egg in desk", [*HOLDING, place], *actions, place == "go to fridge 1")
            for place in ("go to fridge 1", "go to sofa 1")
            for actions in (
                ("open fridge 1", "cool egg 1 with fridge 1"),
                ("cool egg 1 with fridge 1", "open fridge 1"),
            )
        ),
    ],
)
def test_what_passes_in_a_household(task, done, right, tried, verdict):
    assert passes(task, done, right, tried) is verdict


def test_in_a_shop_only_the_wording_of_a_search_is_free():
    tries = [("search[a]", "search[b]"), ("search[a]", "click[a]"), ("click[a]", "click[b]")]
    assert [passes("buy", [], *each, env="webshop-generated") for each in tries] == [1, 0, 0]


def needs_help(env, opening, answers, advice, tried):
    """The criterion, on what the game answered so far and would answer now."""
    task, right = opening.rpartition("Your task is to:")[2], advice.action
    hands = [a.startswith("You pick up") for a in answers if re.match("You (pick up|put)", a)]
    if not right.startswith("take") and (not hands or ("two" in task and not hands[-1])):
        return False
    if (
        "desklamp" in task
        and right.startswith("go")
        and re.search("desk|lamp", advice.thought + right)
    ):
        return False
    theirs, ours = (re.sub("^go to", "go", action).split()[:2] for action in (tried, right))
    outcome = env.clone().step(tried)
    is_thermal = re.search("cool|heat|hot|cold", task)
    opens_first = ours[0] in ("cool", "heat") and theirs in (
        ["open", "fridge"],
        ["open", "microwave"],
    )
    return not (
        theirs == ours
        or (ours[0] == "close" and theirs[0] != "close")
        or (is_thermal and re.match("You (cool|heat)", outcome.observation))
        or (is_thermal and opens_first and outcome.valid)
        or ("clean" in task and outcome.observation.startswith("You clean"))
        or outcome.success
    )


@pytest.mark.parametrize("round_number", [0, 1])
def test_it_agrees_with_the_released_criterion_on_a_real_model_s_episodes(real_data, round_number):
    env, verdicts = make_env("alfworld", data_dir=real_data / "alfworld"), collections.Counter()
    games = {task.partition("/")[2]: task for task in env.tasks("train")}
    for row in map(json.loads, (real_data / LOGS.format(round_number)).read_text().splitlines()):
        opening = env.agent_view(env.reset(games[row["name"]]))
        history, answers, expert = turns.opening("Rules", opening), [], env.expert()
        for tried in re.findall(r"(?m)^> ([a-z]+ [a-z].*\d)$", row["traj"]):
            advice = expert.advise()
            judge = env.near_enough(history, advice)
            ours = bool(judge and not judge(tried))
            theirs = needs_help(env, opening, answers, advice, tried)
            # Only the game knows if a wrong object can be treated, and no expert holds one.
            treated = re.match(r"(?:clean|heat|cool) (\w+)", tried)
            verdicts[ours, theirs] += not treated or treated[1] in turns.task_line(opening).split()
            verdicts["exact"] += tried != advice.action
            if (outcome := env.step(tried)).done:
                break
            answers.append(env.agent_view(outcome.observation))
            history += [Message("assistant", f"Action: {tried}"), turns.observed(answers[-1])]
    assert verdicts[True, False] == verdicts[False, True] == 0
    assert 500 < verdicts[True, True] < verdicts["exact"] / 2
