"""Foresight (Qian et al. 2026, arXiv 2601.03905): agents that try plans on a world model."""

from jaxplan import AgentSpec, Method
from jaxplan.methods.foresight.agent import ForesightOptions, stored_agent
from jaxplan.methods.foresight.hypotheses import HypothesesOptions, hypotheses_agent
from jaxplan.methods.foresight.loop import loop_agent
from jaxplan.methods.foresight.recipe import ForesightRecipe
from jaxplan.methods.foresight.study import StudyRecipe
from jaxplan.methods.foresight.voice import VoiceOptions

METHOD = Method(
    agents={
        "foresight": AgentSpec(stored_agent, ForesightOptions),
        "foresight_loop": AgentSpec(loop_agent, VoiceOptions),
        "foresight_hypotheses": AgentSpec(hypotheses_agent, HypothesesOptions),
    },
    recipes={"foresight": ForesightRecipe, "foresight_study": StudyRecipe},
)
