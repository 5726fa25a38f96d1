"""The built-in suite of tools."""

import random

import jaxplan
from jaxplan.core.tool_notes import notes_in
from jaxplan.core.tools import Scenario
from jaxplan.envs.office.env import Office
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate

PAY = 'pay {"amount": "20.00", "person": "ada"}'
CHARGE = 'charge {"amount": "$5", "person": "ada"}'


def replies(*actions):
    """In a task to pay ada 20 dollars, bill her 5, and give her balance."""
    calls = [
        ["pay", {"amount": "20", "person": "ada"}],
        ["charge", {"amount": "5", "person": "ada"}],
        ["get_balance", {"person": "ada"}],
    ]
    names, env = tuple(name for name, _ in calls), Office()
    env.scenarios = {
        "t": Scenario(goal="", gold=names, offered=names, key={"books": 0, "calls": calls})
    }
    env.reset("t")
    return [env.step(action) for action in actions]


def balance(*actions):
    return int(replies(*actions, "connect", 'get_balance {"person": "ada"}')[-1].observation[7:-2])


def test_the_contract():
    jaxplan.check_environment("office", tasks=3)


def test_hidden_orderings_and_formats():
    plain = PAY.replace("20.00", "20")
    said = [each.observation for each in replies(PAY, "sign_in", plain, PAY)]
    assert said == ["Error: Not ready.", "OK.", "Error: Rejected amount.", "Paid."]
    assert balance("sign_in", PAY) == balance() + 20


def test_a_change_that_is_not_saved_is_lost_without_a_word():
    assert replies(CHARGE)[0].observation == "Charged."
    assert balance(CHARGE) == balance(CHARGE, "publish") == balance(CHARGE, "save") + 5


def test_a_task_is_won_by_the_right_books_and_the_right_answer():
    work, right = ["sign_in", PAY, CHARGE, "save"], balance() + 15

    def won(actions, answer):
        return replies(*actions, f'finish {{"answer": {answer}}}')[-1].success

    assert won(work, right)
    assert not won(work, right + 1)
    assert not won(work[:-1], right)
    assert not won([*work, PAY], right)


def test_the_expert_wins_every_test_task():
    assert len(demonstrate(Office, list(map(DemonstrationSpec, Office().tasks("test"))))) == 200


def test_nothing_else_has_a_test_tasks_set_of_tools():
    env, rng = Office(), random.Random(0)
    tests = {frozenset(env.own_task(task).gold) for task in env.tasks("test")}
    names = [*env.tasks("train")[:200], *env.tasks("valid"), *env.practice_tasks(200)]
    assert not tests & {frozenset(env.own_task(name).gold) for name in names}
    assert not any(env.templated(list(gold), rng) for gold in tests)


def test_practice_does_not_favour_the_real_quirks():
    env, said = Office(), []
    for task in env.practice_tasks(600):
        env.reset(task)
        said += [str(note) for note in notes_in(env.instruction())]
    real, other = (said.count(f"free_room needs {c} afterwards.") for c in ("save", "publish"))
    assert 0.6 < real / other < 1.6
