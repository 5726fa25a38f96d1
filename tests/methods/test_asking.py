"""Queries, each task's own knowledge base, and labels by outcome, with a model made by hand."""

import asyncio
import dataclasses
import math
import re

import pytest

import jaxplan
from jaxplan import Completion, Help, InputError, Turn
from jaxplan.core import files, turns
from jaxplan.methods.knowself.agent import KnowSelfAgent, KnowSelfOptions
from jaxplan.methods.knowself.knowledge import load_selector, save_knowledge
from jaxplan.methods.knowself.outcomes import Branches, OutcomeLabeller
from jaxplan.methods.knowself.probe import Probe
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import NO_MATCH, PerTaskSelector, SearchSelector, for_task
from jaxplan.methods.knowself.straying import strayed
from jaxplan.methods.knowself.training_data import Scored, collect_asking_pairs, mark_situations
from jaxplan.rollout.branches import play_branch
from jaxplan.rollout.demonstrate import DemonstrationSpec
from tests.helpers import Scripted, chat
from tests.vaults import CODES, Restless, Vaults

PER_TASK = PerTaskSelector(SearchSelector)
PLAIN, LOCKED = "train 0 plain", "train 1 locked"


@dataclasses.dataclass
class Doorman:
    """Asks at the doors in `asks`, reads its entry if it `reads`, and otherwise guesses."""

    asks: tuple = ("locked",)
    reads: bool = True

    def options(self, messages):
        if messages[-1].role == "assistant" and self.reads:
            return re.findall(r"code is (\w+)", messages[-1].content) or CODES
        return ["red"] if "plain" in str(messages[:3]) else CODES

    async def generate(self, messages, sampling):
        door = "plain" if "plain" in str(messages[:3]) else "locked"
        if "Code" not in str(messages):
            return Completion("Thought: First knock.\nAction: knock")
        _, bias = sampling.opening_bias or ("", 0)
        if messages[-1].role == "user" and (bias > 0 or (door in self.asks and not bias)):
            return Completion(f"{turns.KNOWLEDGE} {door}")
        options = self.options(messages)
        code = options[sampling.seed % len(options)]
        return Completion(f"\nThought: It is {code}\nAction: say {code}")

    async def score(self, messages, continuations):
        options = self.options(messages)
        chance = 1 / len(options) if "Code" in str(messages) else 1
        return [-30 if text == turns.KNOWLEDGE else math.log(chance) for text in continuations]


def agent(model=None, **options):
    return KnowSelfAgent(
        model or Doorman(), PER_TASK, max_tokens=20, options=KnowSelfOptions(**options)
    )


def informed(player, task):
    (env := Vaults()).reset(task)
    return player.with_knowledge(env.knowledge())


def labelled(task, model=None, make_env=Vaults, price=0.05):
    probe = Probe(tries_first=False)(Scripted(), make_env(), DemonstrationSpec(task))
    player = informed(agent(model), task)
    label = OutcomeLabeller(player, Branches(make_env, price, tries=4))
    return asyncio.run(label(asyncio.run(probe)))


def played(player):
    episodes = jaxplan.play(player, Vaults, "test")
    asked = [sum(len(step.help) for step in episode.steps) for episode in episodes]
    return sum(episode.success for episode in episodes), sum(asked)


def test_an_agent_that_asks_wins_with_the_entry_of_its_own_task():
    (episode,) = (e for e in jaxplan.play(agent(), Vaults, "test") if e.task == "test 1 locked")
    entry = informed(agent(), episode.task).selector.rules[1].text
    assert episode.steps[1].help == (Help("knowledge", "locked", entry),)
    assert episode.steps[1].text.startswith(f"[Knowledge] locked<knowledge>{entry}</knowledge>\n")
    assert played(agent()) == (40, 20)


def test_the_controls_take_over_the_choice_or_the_answer():
    assert played(agent(knowledge_rate=0)) < (30, 1)
    assert played(agent(Doorman(asks=()), min_confidence=0.5)) == (40, 20)
    assert played(agent(Doorman(asks=()), min_confidence=0.2))[1] == 0
    assert played(agent(wrong_entry=True))[0] < 30


def test_a_query_finds_its_title_then_its_words_and_else_nothing():
    rules = [Rule("Use planks.", title="oak door"), Rule("A door needs iron.", title="iron door")]

    def found(query, selector=SearchSelector(rules)):  # noqa: B008
        return asyncio.run(selector.select(chat("Goal: an oak door of planks."), query=query))

    assert [found(q) for q in ("Iron Door", "iron", "planks", "")] == [
        *rules[1:] * 2,
        *rules[:1] * 2,
    ]
    assert found("quasar") == found("?!") == found("door", for_task(PER_TASK, {})) == NO_MATCH
    with pytest.raises(InputError, match="must hold texts"):
        for_task(PER_TASK, {"door": 3})


def test_titles_and_the_encoder_are_stored_with_the_rules(tmp_path, needed):
    rules = [Rule("Money comes back in a week.", title="refunds"), Rule("One suitcase is free.")]
    save_knowledge(folder := files.absolute(tmp_path), rules, [], selector="embedding", seed=0)
    try:
        selector = load_selector(folder, teacher=None)
    except InputError as error:
        needed(False, str(error))
    assert selector.rules == rules
    assert asyncio.run(selector.select(chat("Hello"), query="luggage allowance")) == rules[1]


def test_a_step_needs_help_only_if_the_entry_changes_the_outcome():
    def situations(*arguments, **options):
        return [label.situation for label in labelled(*arguments, **options).labels]

    for task in Vaults().tasks("train")[1:20:2]:  # Even where a first guess is lucky.
        assert situations(task) == ["fast", "knowledgeable"]
    assert situations(PLAIN) == ["fast", "fast"]
    assert situations(LOCKED, Doorman(reads=False)) == ["fast", "fast"]
    assert situations(LOCKED, price=1) == ["fast", "fast"]


def test_pairs_say_both_that_it_should_have_asked_and_that_it_did_not_need_to():
    def pairs(task, asks):
        player = informed(agent(Doorman(asks)), task)
        episode = asyncio.run(mark_situations(labelled(task), player.selector, Scored()))
        found = collect_asking_pairs(episode, player, Vaults().parse_action, Scored())
        lessons = []
        for pair in asyncio.run(found):
            assert pair.prompt + pair.chosen == episode.messages
            assert pair.rejected[:-1] == pair.chosen[:-1]
            ((start, end),), rejected = pair.rejected[-1].unscored, pair.rejected[-1].content
            lessons.append((pair.chosen[-1].content.split()[0], rejected[:start] + rejected[end:]))
        return lessons

    assert pairs(LOCKED, asks=()) == [("[Knowledge]", "Thought:")]
    assert pairs(PLAIN, asks=("plain",)) == [("Thought:", "[Knowledge]")]
    assert pairs(PLAIN, asks=()) == []


def test_the_expert_takes_over_once_the_agent_is_refused_and_unsure():
    @dataclasses.dataclass
    class Rude(Doorman):
        sureness: float = 1.0

        async def generate(self, messages, sampling):
            return Completion("Thought: No.\nAction: kick")

        async def score(self, messages, continuations):
            return [math.log(self.sureness), -30]

    def turns_of(model):
        episode = asyncio.run(
            strayed(informed(agent(model), PLAIN), Vaults(), DemonstrationSpec(PLAIN))
        )
        own = [m for m in episode.messages[3:] if m.role == "assistant"]
        assert [episode.messages[n.index] for n in episode.labels] == [
            m for m in own if m.is_learned
        ]
        return [(turns.last_action(m.content), m.is_learned) for m in own]

    assert turns_of(Doorman()) == [("knock", True), ("say red", True)]
    assert turns_of(Rude(sureness=0.3)) == [("kick", False), ("knock", True), ("say red", True)]
    assert turns_of(Rude()) == []


def test_a_branch_replays_the_history_and_then_goes_its_own_way():
    history = labelled(PLAIN).messages[:-1]

    def branch(action):
        return asyncio.run(play_branch(Vaults, PLAIN, history, Turn(action), agent().alone, 2))

    assert [branch("Action: say red"), branch("Action: say blue")] == [(1, 1), (0, 1)]


def test_an_environment_that_does_not_replay_the_same_way_is_named():
    with pytest.raises(InputError, match=r"does not replay the same way.*after the same 1 action"):
        labelled(LOCKED, make_env=Restless)
