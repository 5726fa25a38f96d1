"""Three logs of WebShop: of its text environment, of its web server, and of ReAct's notebook."""

import itertools
import re
from collections.abc import Iterable, Iterator

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation
from jaxplan.core.rows import NO_KNOWN_FORM, Row, Rows
from jaxplan.data.layouts.episodes import episode_chat, steps_of
from jaxplan.data.layouts.values import text_of
from jaxplan.envs.webshop.pages import BACK, BUY, NEXT, PREVIOUS, SEPARATOR

_REACT_EPISODE = re.compile(r"^Action: reset\n.*?(?=^\d+ [\d.]+ [\d.]+ [\d.]+$|\Z)", re.M | re.S)
_REACT_STEP = re.compile(r"^Action: (.*?)\nObservation:(.*?)(?=^Action: |\Z)", re.M | re.S)
_REACT_SCORE = re.compile(r"Your score \(min 0.0, max 1.0\): (\d+\.?\d*)")


def scripted_episode(row: Row) -> Conversation:
    """Reads a log of the text environment, whose steps hold an action and the page after it."""
    steps = steps_of(row)
    seen = [text_of(row, "opening"), *(text_of(step, "observation") for step in steps)]
    said = [f"Action: {text_of(step, 'action')}" for step in steps]
    return episode_chat(zip(seen, said, strict=False))


def react_episodes(text: str, where: str) -> Rows:
    """Reads the output of ReAct's notebook. A `think[...]` becomes the next turn's thought."""
    if not (episodes := list(_REACT_EPISODE.finditer(text))):
        yield where, InputError(f"{where}: {NO_KNOWN_FORM}")
    for number, episode in enumerate(episodes, start=1):
        (_, seen), *rest = _REACT_STEP.findall(episode.group()) or [("", "")]
        steps, thoughts = [], list[str]()
        for action, answer in rest:
            if action.startswith("think["):
                thoughts.append(f"Thought: {action.removeprefix('think[').removesuffix(']')}")
            else:
                steps.append((seen.strip(), "\n".join([*thoughts, f"Action: {action}"])))
                seen, thoughts = answer, []
        score = _REACT_SCORE.search(seen)
        row = episode_chat(steps).to_json() | {"reward": float(score[1]) if score else 0.0}
        yield f"{where.rpartition(', line')[0]}, episode {number}", row


def is_page_view(row: object) -> bool:
    return isinstance(row, dict) and {"page", "url", "goal"} <= row.keys() and "messages" not in row


def sessions(views: Iterable[tuple[str, Row | InputError]]) -> Rows:
    """Joins page views into an episode, up to each purchase."""
    start, session = "", list[Row]()
    for where, view in views:
        if isinstance(view, dict):
            start, session = start or where, [*session, view]
            if view["page"] == "done":
                yield start, _session(session, start)
                start, session = "", []
    if session:
        yield start, _session(session, start)


def _session(views: list[Row], where: str) -> Row | InputError:
    try:
        return episode_chat(_steps(views)).to_json() | {"reward": views[-1].get("reward", 0.0)}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return InputError(f"{where}: not a session in WebShop's layout ({error!r}). Remove it.")


def _steps(views: list[Row]) -> Iterator[tuple[str, str]]:
    for here, there in itertools.pairwise(views):
        if action := _action(here, there):
            yield _outline(here), f"Action: {action}"


def _outline(view: Row) -> str:
    """Stands in for a page's text, which the log lacks, with its instruction and product codes."""
    content = view.get("content") or {}
    shown = content.get("search_result_asins") or [content.get("asin", "Search")]
    return SEPARATOR.join(["Instruction:", view["goal"]["instruction_text"], *shown])


def _action(here: Row, there: Row) -> str | None:
    """What leads from one page to the next. None for a reload."""
    before, after = here.get("content") or {}, there.get("content") or {}
    match here["page"], there["page"]:
        case _, "done":
            button = BUY
        case page, "index":
            button = BACK if page != "index" else ""
        case _, "item_sub_page":
            tabs = re.findall(r"/(Description|Features|Reviews|Attributes)/", there["url"])
            button = tabs[-1] if tabs else ""
        case ("item_sub_page", "item_page") | ("item_page", "search_results"):
            button = PREVIOUS
        case "item_page", "item_page" if before["asin"] == after["asin"]:
            changed = after["options"].items() - before["options"].items()
            button = min(changed)[1] if changed else ""
        case _, "item_page":
            button = after["asin"]
        case _, _ if before.get("keywords") != after["keywords"]:
            return f"search[{' '.join(after['keywords'])}]"
        case _:
            turned = int(after["page"]) - int(before["page"])
            button = NEXT if turned > 0 else PREVIOUS if turned else ""
    return f"click[{button}]" if button else None
