"""ReAct, with a manual's descriptions and workflow in place of the environment's."""

from jaxplan import Agent, AgentSetup, Help, History, InputError, Turn, plain_agent
from jaxplan.core import tools, turns
from jaxplan.knowledge.manual import Manual


def manual_agent(setup: AgentSetup, manual: Manual) -> Agent:
    plain, descriptions = plain_agent(setup), manual.descriptions

    async def act(history: History) -> Turn:
        if not descriptions.keys() & tools.listed_in(shown := turns.instruction_of(history)):
            raise InputError(
                "The manual describes none of this task's tools. Give eval.knowledge the workdir "
                "of a SynWorld run on this environment."
            )
        instruction = tools.redescribed(shown, descriptions, manual.workflow)
        turn = await plain(turns.with_instruction(history, instruction))
        return Turn(turn.text, [Help("knowledge")])

    return act


def stored_agent(setup: AgentSetup) -> Agent:
    if setup.knowledge is None:
        raise InputError(
            "The method synworld needs a manual. Point --config.eval.knowledge at the workdir of "
            "a SynWorld recipe."
        )
    return manual_agent(setup, Manual.load(setup.knowledge))
