"""The paper's editor: an LLM rewrites descriptions and the workflow from episodes."""

import asyncio
import collections
import dataclasses
import functools
import random
from collections.abc import Callable, Sequence

from jaxplan import Episode, LanguageModel
from jaxplan.core import replies, tools
from jaxplan.core.asking import ask, prose
from jaxplan.knowledge.manual import WORKFLOW_WORDS, Edit, Manual
from jaxplan.methods.synworld import prompts
from jaxplan.methods.synworld.search import Tried

DESCRIPTION_WORDS = 100
_EPISODES, _CALLS, _CHARACTERS = 3, 6, 300
_LABELS = "(?:new |better )?(?:description|workflow)"


@dataclasses.dataclass(frozen=True)
class LlmEditor:
    """Asks once for the workflow, and once for each of the `most_tools` that failed most."""

    teacher: LanguageModel
    descriptions: bool = True
    workflow: bool = True
    most_tools: int | None = None

    async def __call__(
        self, manual: Manual, episodes: Sequence[Episode], tried: Sequence[Tried], seed: int
    ) -> Edit:
        episodes = random.Random(seed).sample(episodes, len(episodes))
        evidence = _evidence(manual, episodes) if self.descriptions else {}
        names = list(evidence)[: self.most_tools]

        async def description(name: str) -> str | None:
            prompt = prompts.EDIT_DESCRIPTION.format(
                tool=manual.tools[name],
                name=name,
                episodes=_shown(evidence[name], name),
                tried=_history(tried, lambda edit: edit.descriptions.get(name)),
                words=DESCRIPTION_WORDS,
            )
            return await rewritten(self.teacher, prompt, DESCRIPTION_WORDS, name, seed)

        async def workflow() -> str | None:
            if not self.workflow:
                return None
            prompt = prompts.EDIT_WORKFLOW.format(
                workflow=manual.workflow or "(none)",
                episodes=_shown(episodes, None),
                tried=_history(tried, lambda edit: edit.workflow),
                words=WORKFLOW_WORDS,
            )
            return await rewritten(self.teacher, prompt, WORKFLOW_WORDS, "the workflow", seed)

        new_workflow, *texts = await asyncio.gather(workflow(), *map(description, names))
        written = {name: text for name, text in zip(names, texts, strict=True) if text}
        return manual.changes(written, new_workflow)


async def rewritten(
    teacher: LanguageModel, prompt: str, words: int, about: str, seed: int | None = None
) -> str | None:
    """Asks the teacher for a text of at most so many words. A longer one is asked for again."""
    parse = functools.partial(_within, words)
    return await ask(teacher, prompt, parse, about=about, max_tokens=3 * words, seed=seed)


def _within(words: int, reply: str) -> str | None:
    text = prose(replies.without_labels(reply, _LABELS))
    return text if text and len(text.split()) <= words else None


def _evidence(manual: Manual, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """Each tool's episodes, most trouble first. A lost one counts a little against those unused."""
    own: dict[str, list[Episode]] = collections.defaultdict(list)
    trouble: dict[str, float] = collections.defaultdict(float)
    for episode in episodes:
        calls = list(tools.exchanges(episode))
        for name in tools.listed_in(episode.instruction):
            outcomes = [each.worked for each in calls if each.call.name == name]
            own[name].insert(0 if outcomes else len(own[name]), episode)
            trouble[name] += outcomes.count(False) + (1 - episode.reward) * (1 if outcomes else 0.1)
    ranked = sorted(trouble.keys() & manual.tools.keys(), key=lambda name: (-trouble[name], name))
    return {name: own[name] for name in ranked if trouble[name]}


def _shown(episodes: Sequence[Episode], tool: str | None) -> str:
    """The worst episodes, and the best for contrast."""
    calling = [e for e in episodes if any(x.call.name == tool for x in tools.exchanges(e))]
    ranked = sorted(calling or episodes, key=lambda episode: episode.reward)
    chosen = ranked if len(ranked) <= _EPISODES else [*ranked[: _EPISODES - 1], ranked[-1]]
    return "\n\n".join(map(_summary, chosen))


def _summary(episode: Episode) -> str:
    calls = dict.fromkeys(map(str, tools.exchanges(episode)))
    lines = [tools.excerpt(tools.one_line(line), _CHARACTERS) for line in calls]
    if len(lines) > 2 * _CALLS:
        lines[_CALLS:-_CALLS] = ["..."]
    if garbled := sum(not tools.Call.parse(step.action or "") for step in episode.steps):
        lines.append(f"({garbled} turns held no call that could be read)")
    task = episode.steps[0].observation if episode.steps else ""
    answer = tools.excerpt(tools.answer_in(episode), _CHARACTERS)
    return "\n".join([task, *lines, f"Answer: {answer}", f"Score: {episode.reward:.2f}"])


def _history(tried: Sequence[Tried], part: Callable[[Edit], str | None]) -> str:
    lines = [
        f"{'Made' if each.led_here else 'Set aside'}, {each.before:.2f} to {each.after:.2f}: {text}"
        for each in tried
        if (text := part(each.edit))
    ]
    return prompts.TRIED.format(edits="\n".join(lines)) if lines else ""
