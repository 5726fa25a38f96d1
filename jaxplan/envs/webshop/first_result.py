"""WebShop's own rule baseline: search for the instruction, and buy the first result."""

from jaxplan.core import turns
from jaxplan.core.records import History, Turn
from jaxplan.envs.webshop.pages import BUY, NEXT, SEPARATOR


async def first_result(history: History) -> Turn:
    texts = history[-1].content.removeprefix(f"{turns.OBSERVATION} ").split(SEPARATOR)
    if texts[0] == "WebShop":
        return Turn(f"Action: search[{' '.join(texts[2].split())}]")
    if NEXT in texts[:-1]:
        return Turn(f"Action: click[{texts[texts.index(NEXT) + 1]}]")
    return Turn(f"Action: click[{BUY}]")
