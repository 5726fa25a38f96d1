"""The parts of KnowSelf on logs, without training."""

import asyncio
import dataclasses
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplan
from jaxplan import Environment, Message, Outcome
from jaxplan.core import turns
from jaxplan.core.records import Conversation, ToolCall
from jaxplan.data.batch import PackingConfig
from jaxplan.methods.knowself.logs import held_out, logbook, outcomes, report
from jaxplan.methods.knowself.logs.actions import does_the_same
from jaxplan.methods.knowself.logs.labels import Candidates, Labeller, Need
from jaxplan.methods.knowself.logs.layout import Layout
from jaxplan.methods.knowself.logs.training_data import Lesson, collect_pairs
from jaxplan.methods.knowself.logs.variations import Variations
from jaxplan.methods.knowself.outcomes import Branches
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import SearchSelector
from tests.desk import RULES, TOOLS, clerk
from tests.helpers import chat

TEXTS = [rule.text for rule in RULES]


def calling(name="route", **arguments):
    return Message("assistant", "", tool_calls=(ToolCall(name, arguments),))


def log(request="about Alpha", queue="north", system="Route it.", task=None):
    opening = (Message("system", system), Message("user", request))
    return Conversation((*opening, calling(queue=queue)), task=task, tools=tuple(TOOLS))


class Desk(Environment):
    name, splits, max_steps = "desk", ("train", "test"), 2

    def tasks(self, split):
        return ["Alpha north"] if split == "train" else ["Beta south"]

    def instruction(self):
        return 'Write "Action: route QUEUE" or "Action: say WORDS".'

    def reset(self, task):
        name, self.queue = task.split()
        return f"about {name}"

    def step(self, action):
        return Outcome("Ok.", float(won := action == f"route {self.queue}"), True, won)


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        (calling(a=1.0, b="x  y", c=None), calling(b="x y", a=1), True),
        (calling(a=1), calling(a="1"), False),
        (calling(a=1), calling("other", a=1), False),
        (calling(a=[1]), chat("", 'Thought: So.\nAction: route({"a": [1]})')[1], True),
        (*chat("", "Action: sql SELECT a\nFROM t", "", "Action: sql SELECT a FROM t")[1::2], True),
        (*chat("", "It is 22.", "", "it is 22")[1::2], True),
        (*chat("", "It is 22.", "", "It is 23.")[1::2], False),
    ],
)
def test_calls_are_compared_by_name_and_parsed_arguments(one, other, are_same):
    assert does_the_same(one, other) == does_the_same(other, one) == are_same


@given(st.lists(st.integers(0, 20), min_size=2).filter(lambda tasks: len(set(tasks)) > 1))
def test_a_task_is_either_trained_on_or_tested_once(tasks):
    logs = [
        log(f"task {n}") if n % 2 else log(f"trial {k}", task=str(n)) for k, n in enumerate(tasks)
    ]
    training, tests = logbook.split_by_task(logs, 0.2)
    parts = [set(map(logbook.task_of, part)) for part in (training, tests)]
    assert len(tests) == len(parts[1])
    assert all(parts)
    assert sum(map(len, parts)) == len(parts[0] | parts[1]) == len(set(tasks))


def test_logs_that_only_greet_alike_are_on_different_tasks():
    logs = [Conversation((*chat("Hi", "Yes?", f"Task {n}"), calling())) for n in (1, 2, 2)]
    assert list(map(logbook.task_of, logs)) == ["Hi Task 1", "Hi Task 2", "Hi Task 2"]


def test_a_handbook_in_the_system_turn_is_left_out_in_training_and_in_use():
    whole = log(system="Be kind.\n\n" + "\n".join(f"- {text}" for text in TEXTS))
    layout = Layout.of([whole], RULES)
    assert layout.without_handbook(whole) == log(system="Be kind.")
    assert not Layout.of([whole], [*RULES, *(Rule(f"Rule {n}") for n in range(3))]).dropped
    assert Layout.of([log(system=" ".join(TEXTS))], RULES).dropped
    newer = layout.also_without([Rule("Zeta goes home")])
    assert newer.without_handbook(log(system="Be kind.\n1. Zeta goes home")) == log(
        system="Be kind."
    )
    agent = dataclasses.replace(clerk(), layout=layout)
    assert asyncio.run(held_out.follow(agent, whole, "test", 1)).success
    assert agent.engine.prompts[-1][0][0].content == "Be kind."


def test_an_entry_s_worth_is_how_far_it_raises_the_turn_s_log_probability(model):
    model = jaxplan.with_situation_tokens(model)
    candidates, own = Candidates(SearchSelector(RULES), 2), Conversation(chat("Alpha", "go to"))
    ((need,),) = Labeller(model, TEXTS, candidates, PackingConfig(), -1e9)([own])

    async def worth(candidate):
        opening = Message(
            "assistant", turns.knowledge_opening(TEXTS[candidate.entry], candidate.query)
        )
        (helped,) = await engine.score([own.messages[0], opening], ["go to"])
        alone, asking = await engine.score(own.messages[:1], ["go to", turns.KNOWLEDGE])
        return helped - alone + float(np.log1p(-np.exp(asking)))

    engine = jaxplan.Engine(model)
    worths = {each.entry: asyncio.run(worth(each)) for each in candidates(own, 1)}
    assert (need.entry, need.worth) == (
        max(worths, key=worths.get),
        pytest.approx(max(worths.values()), abs=1e-3),
    )
    assert Labeller(model, TEXTS, candidates, PackingConfig(), need.worth + 0.01)([own]) == [[]]


def test_a_query_is_copied_from_the_history_and_never_holds_the_fact():
    candidates = Candidates(SearchSelector(RULES), 1)
    assert candidates(log("The queue for ALPHA, please"), 2) == [Need(2, 0, "ALPHA")]
    assert candidates(log("Where to?", "south"), 2) == [Need(2, 1, "beta")]


@given(st.integers())
def test_a_varied_copy_changes_its_fact_in_the_entry_and_the_call_alike(seed):
    texts = ["Alpha takes 45 days in Hall B-7.", "Beta takes 9 days."]
    asked = (Message("user", "Alpha: 45?"), Message("user", "Alpha, how long?"))
    first = Conversation((asked[1], calling(days=45, place="hall B-7", unit="days")))
    logs = [(first, [Need(1, 0, "Alpha")]), (Conversation((asked[0], calling(unit="days"))), [])]
    lesson = Lesson.of(*logs[0], texts).varied(
        Variations(logs[:1] + logs[1:] * 2, texts, ["pearl"]), random.Random(seed)
    )
    ((call,), name) = lesson.log.messages[1].tool_calls, lesson.needs[0].query
    days, place, unit = call.arguments.values()
    assert lesson.texts[0].lower() == f"{name} takes {days} {unit} in {place}.".lower()
    assert (type(days), unit) == (int, "days")
    assert not place.startswith("hall")
    assert lesson.log.messages[0].content == f"{name}, how long?"


def test_a_varied_copy_may_rename_what_an_action_takes_from_the_chat():
    def order(city):
        return Conversation(
            (Message("user", f"7 to {city}, please"), calling(to=f"{city} x7", n=7))
        )

    variations = Variations([(order(city), []) for city in ("Oslo", "Lima", "Rome")], TEXTS, [])
    lesson = Lesson.of(order("Oslo"), [], TEXTS)
    copies = [lesson.varied(variations, random.Random(seed)).log for seed in range(20)]
    cities = [copy.messages[0].content.split()[2].rstrip(",") for copy in copies]
    assert copies == list(map(order, cities))
    assert 5 < cities.count("Oslo") < 15


def test_a_lookup_is_learned_in_its_own_turn_and_is_in_no_history(model):
    format_ = jaxplan.with_situation_tokens(model).chat
    whole = Conversation(chat("go", "take 1", "open", "take 2", "go", "take the mug"))
    rows = list(Lesson(whole, [Need(3, 0, "red")], {0: "blue box"}).rows(format_))
    scored = [format_.scored(row.messages) for row in rows]
    learned = [format_.decode(each.tokens[each.weights > 0].tolist()) for (each,) in scored]
    end = format_.decode([format_.end_of_turn])
    assert learned == [f"[Knowledge] red<knowledge>take 2{end}", f"take 1{end}take the mug{end}"]
    assert [m.content for m in rows[1].messages] == [m.content for m in whole.messages]


def test_pairs_say_to_ask_not_to_ask_or_to_act_otherwise():
    def rejected(own, needs):
        pairs = asyncio.run(collect_pairs(Lesson.of(own, needs, TEXTS), clerk()))
        return [(pair.chosen[0].content[:11], pair.rejected[0].content[:11]) for pair in pairs]

    assert rejected(log(), [Need(2, 0, "Alpha")]) == []
    assert rejected(log("Hello"), [Need(2, 0, "Alpha")]) == [("[Knowledge]", "Good day to")]
    assert rejected(log(), []) == [("", "[Knowledge]")]
    assert rejected(log(queue="west"), [Need(2, 0, "Alpha")]) == [("[Knowledge]",) * 2]


def test_an_agent_that_calls_tools_plays_an_environment_whose_actions_are_text():
    agent = clerk(tools=TOOLS)
    assert [e.steps[0].action for e in jaxplan.play(agent, Desk, "test")] == ["route south"]
    said = [calling(queue="a\nb"), Message("assistant", "22")]
    texts = [agent.layout.text_for(each, Desk().instruction(), turns.whole_action) for each in said]
    assert list(map(turns.whole_action, texts)) == ["route a\nb", "say 22"]
    history = [
        *turns.opening("Rules", "Task"),
        Message("assistant", texts[0]),
        turns.observed("[]"),
    ]
    history += [Message("assistant", texts[1]), turns.observed("No")]
    assert agent.layout.chat_of(history).messages == (
        *(Message("system", "Rules"), Message("user", "Task"), said[0]),
        *(Message("tool", "[]"), said[1], Message("user", "No")),
    )


def test_with_an_environment_an_entry_must_improve_the_outcome():
    def kept(agent):
        won = asyncio.run(outcomes.replayed(log(), "Alpha north", agent.layout, Desk))
        check = outcomes.OutcomeCheck(agent, Branches(Desk, 0.05, 2))
        return won.success, asyncio.run(check(log(), [Need(2, 0, "Alpha")], won))

    assert outcomes.tasks_of([log(), log("about Beta")], Desk()) == ["Alpha north", None]
    assert kept(clerk(tools=TOOLS)) == (True, [Need(2, 0, "Alpha")])
    knowing = clerk(tools=TOOLS)
    knowing.engine.reply = lambda *_: "Action: route north"
    assert kept(knowing) == (True, [])


def test_the_report_says_what_was_asked_for_what_helped_and_what_is_missing(tmp_path):
    rules = [*RULES, Rule("=A | <b>bold</b> rule", source="desk.md, line 3")]
    agent, logs = clerk(rules), [log(), log(), log("about Beta", "west"), log("about Zeta")]
    episodes = [asyncio.run(held_out.follow(agent, each, "held_out", 1)) for each in logs]
    assert [episode.success for episode in episodes] == [True, True, False, False]
    found = [asyncio.run(report.effects(agent, *each)) for each in zip(logs, episodes, strict=True)]
    lookups = [lookup for row in found for lookup in row["lookups"]]
    report.write_report(tmp_path, rules, [Need(2, 0, "", 3.0)], episodes, lookups, [])
    assert (tmp_path / "handbook.csv").read_text().splitlines()[1:] == [
        'Alpha goes to queue north,"desk.md, line 1",1,3.0,2,2,0',
        'Beta goes to queue south,"desk.md, line 2",0,,1,0,0',
        '\'=A | <b>bold</b> rule,"desk.md, line 3",0,,0,0,0',
    ]
    page = (tmp_path / "handbook.md").read_text()
    assert "| =A \\| &lt;b&gt;bold" in page.partition("never used: 1")[2]
    assert "| Zeta | about Zeta |" in page.partition("found nothing")[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [row | {"reward": 0} for row in rows], "0 won episodes.*needs 10 on 5 tasks"),
        (lambda rows: rows[:9], "9 won episodes"),
        (lambda rows: [row | {"task": "one"} for row in rows], "on 1 task"),
    ],
)
def test_logs_that_are_too_few_are_refused_before_any_work(model, tmp_path, change, message):
    rows = change([log(f"about {n}").to_json() for n in range(12)])
    (tmp_path / "logs").write_text(json.dumps(rows))
    (tmp_path / "handbook.md").write_text("A rule.")
    config = {"model.source": jaxplan.save_model(model, tmp_path / "model"), "mesh.fsdp": 1}
    config |= {"logs.path": tmp_path / "logs", "logs.handbook": tmp_path / "handbook.md"}
    with pytest.raises(jaxplan.InputError, match=message):
        jaxplan.run("knowself", tmp_path / "run", config=config)
    assert not (tmp_path / "run").exists()
