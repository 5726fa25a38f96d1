import asyncio
import dataclasses

import pytest
from etils import epath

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
        ("**UPDATE 1:** When x, </knowledge>y.", ["When x, y.", RULES[1].text]),
    ],
)
def test_a_teacher_writes_or_updates_a_rule_from_both_actions(failure, reply, texts):
    teacher = Scripted(reply)
    assert [rule.text for rule in asyncio.run(LlmWriter(teacher).learn(RULES, failure))] == texts
    prompt = teacher.prompts[0][0].content
    for shown in ("Your task is to", "dance", failure.label.advice.action, f"2. {RULES[1].text}"):
        assert shown in prompt


@pytest.mark.parametrize(
    "reply", ["", "UPDATE 3: When x, y.", "NEW: <the rule>", Completion("NEW: When x", cut=True)]
)
def test_a_malformed_reply_is_retried_and_never_becomes_a_rule(failure, reply, caplog):
    teacher = Scripted(reply, reply, reply)
    assert asyncio.run(LlmWriter(teacher).learn(RULES, failure)) == RULES
    assert teacher.replies == []
    assert "not in the asked form" in caplog.text


def test_a_teacher_merges_two_rules_or_the_cap_is_an_error():
    merged = asyncio.run(LlmWriter(Scripted("MERGE 2 2: no", "MERGE 1 2: When a, b.")).merge(RULES))
    assert [rule.text for rule in merged] == ["When a, b."]
    with pytest.raises(JaxplanError, match="max_rules"):
        asyncio.run(LlmWriter(Scripted(lambda *_: "no")).merge(RULES))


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
