"""KnowAgent at test time: the plain agent, with the action knowledge in its prompt."""

from collections.abc import Callable

from etils import epath

from jaxplan import Agent, AgentSetup, Environment, Help, History, Message, Turn, plain_agent
from jaxplan.agents.few_shot import Examples, examples_for, primed
from jaxplan.agents.setup import environment
from jaxplan.core import files, replies, turns, usage
from jaxplan.core.action_knowledge import ActionKnowledge, graph_for, load_action_knowledge
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.methods.knowagent.prompt import PATH, informed
from jaxplan.methods.react.agent import EXAMPLES

KNOWLEDGE_FILE, SETTINGS_FILE = "actions.json", "knowagent.json"

Prompter = Callable[[History], list[Message]]


def prompter(
    knowledge: ActionKnowledge, shown_type: Callable[[str], str], examples: Examples
) -> Prompter:
    """What the model reads, in training as in play. With no knowledge it is ReAct's prompt."""

    def prompt(history: History) -> list[Message]:
        opening = turns.task_of(history)
        if not knowledge:
            return primed(history, examples(opening))
        return informed(graph_for(knowledge, shown_type(opening)), history, examples(opening))

    return prompt


def knowagent_agent(setup: AgentSetup) -> Agent:
    knowledge, examples = _knowledge(setup)
    prompt = prompter(knowledge, environment(setup).shown_type, examples_for(setup, examples))
    plain = plain_agent(setup)

    async def act(history: History) -> Turn:
        text = (await plain(prompt(history))).text
        if knowledge and PATH not in replies.parse_turn(text).text:
            usage.add(turns_without_a_path=1)
        return Turn(text, [Help("knowledge")] if knowledge else [])

    return act


def _knowledge(setup: AgentSetup) -> tuple[ActionKnowledge, int]:
    """Loads a recipe's, a file's or the environment's knowledge, with its number of examples."""
    given, env = setup.knowledge, environment(setup)
    if given and not given.is_dir():
        return load_action_knowledge(given), EXAMPLES
    if given and (given / SETTINGS_FILE).exists():
        return stored_knowledge(given)
    if given:
        logger.warning(f"{given} is not KnowAgent's, so {env.name}'s own action knowledge is used.")
    return written_knowledge(env), EXAMPLES


def stored_knowledge(folder: epath.Path) -> tuple[ActionKnowledge, int]:
    settings = files.read_json(folder / SETTINGS_FILE, knowledge=str, examples=int)
    none = settings["knowledge"] == "none"
    return {} if none else load_action_knowledge(folder / KNOWLEDGE_FILE), settings["examples"]


def written_knowledge(env: Environment) -> ActionKnowledge:
    if not (knowledge := env.action_knowledge()):
        raise InputError(
            f"{env.name} has no action knowledge. Write a file of it, and give that as "
            "eval.knowledge, or in a recipe as knowagent.knowledge."
        )
    return knowledge
