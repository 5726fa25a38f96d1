"""A knowledge folder: `selector.json` says how to pick a rule, and `rules.json` has the rules.

A folder with no rules says so, and its agent looks things up in each task's own knowledge base.
"""

import functools
from collections.abc import Callable, Sequence

from etils import epath

from jaxplan import InputError, LanguageModel
from jaxplan.core import files, turns
from jaxplan.core.errors import require_known
from jaxplan.knowledge.embeddings import embedding_index
from jaxplan.knowledge.manual import MANUAL_FILE, manual_in
from jaxplan.knowledge.search import MakeIndex, bm25_index
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rules import Rule, load_rules, save_rules
from jaxplan.methods.knowself.selectors import (
    SELECTORS,
    LlmSelector,
    PerTaskSelector,
    RandomSelector,
    SearchSelector,
    Selector,
    ToolSelector,
)
from jaxplan.methods.knowself.trained_selector import TrainedSelector
from jaxplan.model.encoder import DEFAULT_ENCODER

_SELECTOR_FILE = "selector.json"


def save_knowledge(
    folder: epath.Path,
    rules: Sequence[Rule],
    episodes: Sequence[ProbedEpisode],
    *,
    selector: str,
    seed: int,
    encoder: str = DEFAULT_ENCODER,
    history_weight: float = 0.0,
) -> None:
    """With no `rules`, each task brings its own."""
    if rules:
        save_rules(folder / "rules.json", rules)
    if selector == "trained":
        cases = [case for episode in episodes for case in episode.cases()]
        TrainedSelector.fit(rules, cases, seed).save(folder / "selector.npz")
    record: dict[str, object] = {"selector": selector} | ({} if rules else {"per_task": True})
    record |= {"history_weight": history_weight} if history_weight else {}
    if selector == "embedding":
        is_folder = (path := files.absolute(encoder)).is_dir()
        record["encoder"] = str(path) if is_folder else encoder
    files.write_json(folder / _SELECTOR_FILE, record)


def selector_name(knowledge: epath.Path, *, has_teacher: bool) -> str:
    """Names the selector that a folder stores, or the best one for a bare file of rules."""
    if _is_stored(knowledge := manual_in(knowledge)):
        name = files.read_json(file := knowledge / _SELECTOR_FILE, selector=str)["selector"]
        require_known(f"selector in {file}:", name, SELECTORS)
        return name
    if has_teacher:
        return "llm"
    return "tool" if knowledge.name == MANUAL_FILE else "bm25"


def load_selector(
    folder: epath.Path, teacher: LanguageModel | None, instead: epath.Path | None = None
) -> Selector:
    """Loads the rules of a knowledge folder, a file or a handbook, with their selector.

    With `instead`, the folder's selector is set on the rules that are there.
    """
    folder = manual_in(folder)
    name = selector_name(folder, has_teacher=teacher is not None)
    stored = files.read_json(folder / _SELECTOR_FILE) if _is_stored(folder) else {}
    how = str(stored.get("encoder", DEFAULT_ENCODER)), float(stored.get("history_weight", 0))
    if stored.get("per_task"):
        return new_selector(name, None, teacher, *how)
    source = instead or folder
    rules = load_rules(source / "rules.json" if _is_stored(source) else source)
    if name == "trained":
        return TrainedSelector.load(rules, folder / "selector.npz")
    return new_selector(name, rules, teacher, *how)


def new_selector(
    name: str,
    rules: Sequence[Rule] | None,
    teacher: LanguageModel | None,
    encoder: str,
    history_weight: float = 0.0,
) -> Selector:
    """A selector that needs no training, on these rules or else on each task's own."""
    make: Callable[[Sequence[Rule]], Selector]
    if name in ("bm25", "embedding"):
        index = index_named(name, encoder)
        make = functools.partial(SearchSelector, make_index=index, history_weight=history_weight)
    elif name != "llm":
        make = ToolSelector if name == "tool" else RandomSelector
    elif teacher:
        make = functools.partial(LlmSelector, teacher=teacher)
    else:
        raise InputError("These rules are selected by an LLM. Set teacher.url.")
    return PerTaskSelector(make) if rules is None else make(rules)


def index_named(name: str, encoder: str) -> MakeIndex:
    return embedding_index(encoder) if name == "embedding" else bm25_index


def _is_stored(path: epath.Path) -> bool:
    """Whether it is a folder that training left, and not one of the user's documents."""
    return (path / _SELECTOR_FILE).exists()


def experts_notes(episode: ProbedEpisode) -> Selector:
    """Makes a selector of the expert's own notes, for a task whose tools no stored rule fits."""
    notes = {label.advice.cue: label.advice.remedy for label in episode.labels}
    return ToolSelector([Rule(turns.without_markers(t), cues=(cue,)) for cue, t in notes.items()])
