"""Gathers insights by practising, and prompts an agent with them and with similar successes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from etils import epath

from jaxplan import Agent, AgentSetup, Episode, History, LanguageModel, Message, Turn, plain_agent
from jaxplan.agents.few_shot import example_count, expert_episodes, of_other_tasks, primed
from jaxplan.agents.setup import environment, knowledge_file
from jaxplan.core import files, hosts, replies, turns
from jaxplan.core.asking import ask, numbered
from jaxplan.core.help import Help
from jaxplan.core.progress import Progress, logger
from jaxplan.core.waiting import wait_for
from jaxplan.data.layouts.episodes import chat_of
from jaxplan.knowledge.similarity import TextIndex
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.methods.react.agent import EXAMPLES
from jaxplan.methods.reflexion.agent import reflexion_agent
from jaxplan.rollout.episodes import play_for_data
from jaxplan.rollout.tasks import some_tasks

# The prompts are model-written.
_EXTRACT = """\
You keep a list of insights that help an agent with tasks like these.

{evidence}

The insights so far:
{insights}

Revise the list. An insight is one sentence, and holds in other tasks too. Reply with up to four \
lines, each in one of these forms:
ADD: <a new insight>
EDIT <number>: <the insight, improved>
UPVOTE <number>
DOWNVOTE <number>"""
_CONTRAST = "A failed attempt:\n{lost}\n\nA successful attempt at the same task:\n{won}"
_INSIGHTS = "Insights from earlier tasks:\n{insights}"

_EDITS = r"ADD|(?:EDIT|UPVOTE|DOWNVOTE) \d{1,4}"
_FILE, _FIRST_VOTES, _SUCCESSES_AT_ONCE = "expel.json", 2, 2

Votes = dict[str, int]


def expel_agent(setup: AgentSetup) -> Agent:
    stored = files.read_json(knowledge_file(setup, _FILE, "expel"), insights=list, successes=list)
    plain = plain_agent(setup)
    successes = [list(map(Message.from_json, chat)) for chat in stored["successes"]]
    index = TextIndex([turns.task_line(turns.task_of(chat)) for chat in successes])
    insights, count = stored["insights"], example_count(setup, EXAMPLES)
    notes = _INSIGHTS.format(insights=numbered(insights)) if insights else ""

    async def act(history: History) -> Turn:
        similarities = index.similarities(turns.task_line(turns.task_of(history)))
        ranked = (successes[n] for n in np.argsort(-similarities, kind="stable"))
        nearest = of_other_tasks(ranked, turns.task_of(history))[:count]
        return Turn((await plain(primed(history, nearest, notes))).text, [Help("knowledge")])

    return act


def gather_experience(setup: AgentSetup, folder: epath.Path) -> None:
    """Practises with Reflexion on training tasks. The pool starts with the worked examples."""
    make_env, options = partial(environment, setup), setup.options_as(PromptingOptions)
    tasks = {"train": some_tasks(make_env(), "train", options.practice_tasks)}
    examples = expert_episodes(make_env, 1, setup.limits) if example_count(setup, EXAMPLES) else []
    episodes = play_for_data(
        make_env,
        reflexion_agent(setup),
        tasks,
        max_steps=setup.max_steps,
        limits=setup.limits,
        path=folder / "practice.jsonl",
    )
    episodes = [e for e in episodes if e.success and not e.counts.get("cut_replies")]
    successes = examples + [chat_of(e).messages for e in episodes]
    evidence = [*_contrasts(episodes), *_successes(successes)]

    def extract() -> list[str]:
        votes = wait_for(extract_insights(setup.teacher or setup.model, evidence))
        return sorted(votes, key=lambda insight: -votes[insight])

    if not (insights := hosts.on_lead(extract)):
        logger.warning("No insight came of the practice, so ExpeL has only its similar successes.")
    chats = [[message.to_json() for message in chat] for chat in successes]
    kept = insights[: options.insights]
    files.write_json(folder / _FILE, {"insights": kept, "successes": chats})


async def extract_insights(teacher: LanguageModel, evidence: Sequence[str]) -> Votes:
    votes: Votes = {}
    progress = Progress("insights", len(evidence))
    for shown in evidence:
        prompt = _EXTRACT.format(evidence=shown, insights=numbered(list(votes)))
        revised = await ask(teacher, prompt, partial(revise, votes), about="insights")
        votes = votes if revised is None else revised
        progress.advance(note=f"{len(votes)} kept")
    return votes


def revise(votes: Votes, reply: str) -> Votes | None:
    """Applies a reply's edits to the insights. None if it has no edit, or an impossible one."""
    texts, counts, edits = list(votes), list(votes.values()), replies.fields(reply, _EDITS)
    for label, words in edits:
        command, _, number = label.partition(" ")
        text, index = turns.without_markers(replies.first_line(words)), int(number or 0) - 1
        if command in ("ADD", "EDIT") and (not text or text.startswith("<")):
            return None
        if command == "ADD" and text in texts:
            counts[texts.index(text)] += 1
        elif command == "ADD":
            texts, counts = [*texts, text], [*counts, _FIRST_VOTES]
        elif index not in range(len(votes)):
            return None
        else:
            counts[index] += -1 if command == "DOWNVOTE" else 1
            texts[index] = text if command == "EDIT" else texts[index]
    kept = zip(texts, counts, strict=True)
    return {text: count for text, count in kept if count > 0} if edits else None


def _contrasts(wins: Sequence[Episode]) -> Iterator[str]:
    for won in wins:
        for lost in won.other_attempts:
            yield _CONTRAST.format(lost=lost, won=won)


def _successes(chats: Sequence[History]) -> Iterator[str]:
    for start in range(0, len(chats), _SUCCESSES_AT_ONCE):
        some = chats[start : start + _SUCCESSES_AT_ONCE]
        yield "\n\n".join(f"A successful attempt:\n{turns.transcript(chat)}" for chat in some)
