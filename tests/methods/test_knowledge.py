import asyncio
import dataclasses
from contextlib import nullcontext

import pytest
from etils import epath

from jaxplan.core.asking import prose
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.protocols import Completion
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.alfworld.memory import NAMES
from jaxplan.methods.knowself.knowledge import load_selector, save_knowledge
from jaxplan.methods.knowself.probe import Probe, rethink_by_resampling
from jaxplan.methods.knowself.rules import Rule, build_rules, load_rules, save_rules
from jaxplan.methods.knowself.selectors import LlmSelector, SearchSelector
from jaxplan.methods.knowself.writers import InducedWriter, LlmWriter
from jaxplan.rollout.demonstrate import DemonstrationSpec
from tests.helpers import Scripted, chat

RULES = [Rule("When it is closed, open it."), Rule("When you hold a thing, carry it.")]


def always_wrong(tasks):
    model = Scripted(lambda *_: "Action: dance")
    probe = Probe(rethink=rethink_by_resampling)
    return [asyncio.run(probe(model, Households(), DemonstrationSpec(task))) for task in tasks]


@pytest.fixture(scope="module")
def episodes():
    return always_wrong(Households().tasks("train")[:300])


@pytest.fixture(scope="module")
def failure(episodes):
    return next(episodes[0].cases())


def induced(episodes, cap):
    return asyncio.run(build_rules(episodes, InducedWriter(), cases_per_type=12, max_rules=cap))


@pytest.mark.parametrize("cap", [99, 12, 1])
def test_induced_rules_are_general_and_merging_them_to_the_cap_loses_no_situation(episodes, cap):
    rules = induced(episodes, cap)
    cues = {label.advice.cue for episode in episodes for label in episode.labels}
    assert len(rules) == min(cap, len(cues) + 6)
    assert {cue for rule in rules for cue in rule.cues} == cues
    assert not any(NAMES.search(rule.text) for rule in rules)


def test_a_second_failure_of_one_kind_updates_its_rule(failure):
    again = failure._replace(
        label=dataclasses.replace(failure.label, attempted_action="take pen 1")
    )
    rules = asyncio.run(InducedWriter().learn([], failure))
    (rule,) = asyncio.run(InducedWriter().learn(rules, again))
    advice = failure.label.advice
    assert rule.text == f"When {advice.cue}, {advice.remedy}. Do not dance or take."


@pytest.mark.parametrize(
    ("reply", "texts"),
    [
        ("I see.\nNEW: When x, y.", [RULES[0].text, RULES[1].text, "When x, y."]),
        ("UPDATE 1: When x:\n1. Go.\n\n2. Look.\nSo.", ["When x: 1. Go. 2. Look.", RULES[1].text]),
        (f"NEW: {RULES[0].text}", [RULES[0].text, RULES[1].text]),
        ("**UPDATE 1:** When x, </knowledge>y.", ["When x, y.", RULES[1].text]),
        *(
            (reply, [RULES[0].text, RULES[1].text, "When x, y."])
            for reply in (
                "**NEW**: When x, y.\n\nI hope that helps!",
                '### New rule:\n"When x, y."',
                "The agent forgot. A good rule is:\n\n- When x, y.",
            )
        ),
        *(
            (f"{label}: When x, y.", [RULES[0].text, "When x, y."])
            for label in ("Update rule 2", "UPDATE <2>", "**Updated Rule #2**", "UPDATE rule_2")
        ),
    ],
)
def test_a_teacher_writes_or_updates_a_rule_from_both_actions(failure, reply, texts):
    teacher = Scripted(reply)
    assert [rule.text for rule in asyncio.run(LlmWriter(teacher).learn(RULES, failure))] == texts
    prompt = teacher.prompts[0][0].content
    for shown in ("Your task is to", "dance", failure.label.advice.action, f"2. {RULES[1].text}"):
        assert shown in prompt


@pytest.mark.parametrize(
    "reply",
    [
        *("", "UPDATE 3: When x, y.", "NEW: <the rule>", Completion("NEW: When x", cut=True)),
        *("NEW: When <a kind of situation>, <what to do>.", "I'm sorry, but I can't help."),
        *("When a, b.\nWhen c, d.", "NEW: When x, do this:\n\nWork out what went wrong."),
    ],
)
def test_a_malformed_reply_is_retried_and_never_becomes_a_rule(failure, reply, caplog):
    teacher = Scripted(reply, reply, reply)
    assert asyncio.run(LlmWriter(teacher).learn(RULES, failure)) == RULES
    assert teacher.replies == []
    assert "not in the asked form" in caplog.text


@pytest.mark.parametrize("label", ["MERGE 1 2", "**Merge rules 1 and 2**", "MERGE <2>, <1>"])
def test_a_teacher_merges_two_rules(label):
    teacher = Scripted("MERGE 2 2: no", "MERGE 12: no", f"{label}: When a, b.")
    assert [rule.text for rule in asyncio.run(LlmWriter(teacher).merge(RULES))] == ["When a, b."]


def test_if_it_cannot_merge_the_rules_that_are_most_alike_are_joined():
    rules = [*RULES, Rule("When it is closed, knock.")]
    merged = asyncio.run(LlmWriter(Scripted(lambda *_: "no")).merge(rules))
    assert [rule.text for rule in merged] == [f"{rules[0].text} {rules[2].text}", rules[1].text]


@pytest.mark.parametrize(
    ("reply", "is_read"),
    [
        *(
            (reply, True)
            for reply in ("**2**", "2.", "I would give it rule #2, since it holds one.")
        ),
        *((reply, True) for reply in (f"[Chosen Rule]: {RULES[1].text}", "Rule number 2 fits.")),
        *((reply, False) for reply in ("Rule 2 or rule 1 may do.", "Go to shelf 2.", "3")),
    ],
)
def test_a_teacher_may_name_its_choice_in_other_ways(reply, is_read):
    selector = LlmSelector(RULES, Scripted(lambda *_: reply))
    assert asyncio.run(selector.select(chat("It is closed."))) == RULES[is_read]


@pytest.mark.parametrize(("useless", "stops"), [(1, False), (3, True)])
def test_a_run_stops_early_only_if_most_replies_are_useless(useless, stops):
    def reply(messages, _):
        return (
            "I refuse." if any(f"task {n}" in messages[0].content for n in range(useless)) else "2"
        )

    async def select_often():
        for n in range(40):
            await selector.select(chat(f"task {n % 4}"))

    selector = LlmSelector(RULES, Scripted(reply))
    with pytest.raises(JaxplanError, match=r"10 of 13.*I refuse") if stops else nullcontext():
        asyncio.run(select_often())


@pytest.mark.parametrize(
    ("reply", "read"),
    [
        ("Sure! Here is the plan:\n\nFind it.\n\nLet me know if you need more.", "Find it."),
        ("Here\u2019s a summary: **It is open.**", "It is open."),
        ("I can't open it from here.", "I can't open it from here."),
        *((no, None) for no in ("I'm sorry, but I can't.", "As an AI, I...", "I cannot assist.")),
    ],
)
def test_courtesies_and_refusals_are_no_knowledge(reply, read):
    assert prose(reply) == read


def test_an_llm_selector_sees_the_right_action_only_while_data_is_made(failure):
    teacher = Scripted("RULE 7", "Not RULE 1 but\nRULE 2", "RULE 1")
    selector = LlmSelector(RULES, teacher)
    assert asyncio.run(selector.select(failure.history)) == RULES[1]
    assert asyncio.run(selector.select(*failure)) == RULES[0]
    shown = [failure.label.advice.action in prompt[0].content for prompt in teacher.prompts]
    assert shown == [False, False, True]


def test_bm25_selects_by_the_last_exchange():
    history = chat("you hold a thing", "Action: go", "The box is closed.")
    assert asyncio.run(SearchSelector(RULES).select(history)) == RULES[0]


def test_a_stored_trained_selector_picks_the_right_rule_in_new_households(episodes, tmp_path):
    rules, folder = induced(episodes, 24), epath.Path(tmp_path)
    save_knowledge(folder, rules, episodes, selector="trained", seed=0)
    assert load_rules(folder / "rules.json") == rules
    selector = load_selector(folder, teacher=None)
    cases = [c for e in always_wrong(Households().tasks("valid_unseen")[:40]) for c in e.cases()]
    right = [c.label.advice.cue in asyncio.run(selector.select(c.history)).cues for c in cases]
    assert sum(right) / len(right) > 0.8

    save_rules(folder / "rules.json", rules[::-1])
    with pytest.raises(InputError, match="trained on other rules"):
        load_selector(folder, teacher=None)


def test_rules_that_an_llm_selects_need_a_teacher(tmp_path):
    save_knowledge(epath.Path(tmp_path), RULES, [], selector="llm", seed=0)
    with pytest.raises(InputError, match=r"teacher\.url"):
        load_selector(epath.Path(tmp_path), teacher=None)
