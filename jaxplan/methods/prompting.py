"""The options of the methods that only prompt. They share them, so one command compares them."""

from pydantic import PositiveInt

from jaxplan.agents.few_shot import FewShotOptions


class PromptingOptions(FewShotOptions):
    attempts: PositiveInt = 5
    """The most attempts that Reflexion makes at a task, also in ExpeL's practice."""
    practice_tasks: PositiveInt = 36
    """The training tasks that ExpeL practises on."""
    insights: PositiveInt = 20
    """The most insights that ExpeL keeps."""
