"""EasyTool (Yuan et al. 2024, arXiv 2401.06201): concise descriptions, and the task in steps."""

import asyncio
from collections.abc import Sequence

from jaxplan import Agent, AgentSetup, History, LanguageModel, Turn
from jaxplan.agents.few_shot import with_task_notes
from jaxplan.core import tools, turns
from jaxplan.core.asking import ask, prose
from jaxplan.core.progress import Progress
from jaxplan.knowledge.manual import Edit, Manual
from jaxplan.methods.synworld import prompts
from jaxplan.methods.synworld.agent import manual_agent
from jaxplan.methods.synworld.llm_editor import rewritten

_WORDS = 60


async def shortened(teacher: LanguageModel, manual: Manual, names: Sequence[str]) -> Edit:
    """Has the teacher shorten these tools' descriptions, without calling any tool."""
    progress = Progress("descriptions", len(names))

    async def shorten(name: str) -> str | None:
        prompt = prompts.SHORTEN.format(tool=manual.tools[name], words=_WORDS)
        text = await rewritten(teacher, prompt, _WORDS, name)
        progress.advance()
        return text

    texts = await asyncio.gather(*map(shorten, names))
    return Edit({name: text for name, text in zip(names, texts, strict=True) if text})


def easytool_agent(setup: AgentSetup, manual: Manual) -> Agent:
    agent, steps = manual_agent(setup, manual), dict[tuple[str, str], str | None]()

    async def act(history: History) -> Turn:
        instruction, task = turns.instruction_of(history), turns.task_of(history)
        if (key := (instruction, task)) not in steps:
            names = ", ".join(tools.listed_in(instruction))
            prompt = prompts.SPLIT_TASK.format(task=task, tools=names)
            steps[key] = await ask(
                setup.model, prompt, prose, about="steps", max_tokens=256, in_episode=True
            )
        plan = prompts.STEPS.format(steps=steps[key]) if steps[key] else ""
        return await agent(with_task_notes(history, plan))

    return act
