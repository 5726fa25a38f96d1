"""A knowledge folder: `rules.json`, and `selector.json`, which says how to pick among them."""

from collections.abc import Sequence

from etils import epath

from jaxplan import InputError, LanguageModel
from jaxplan.core import files, turns
from jaxplan.core.errors import require_known
from jaxplan.knowledge.manual import MANUAL_FILE, manual_in
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rules import Rule, load_rules, save_rules
from jaxplan.methods.knowself.selectors import (
    SELECTORS,
    UNTRAINED,
    LlmSelector,
    Selector,
    ToolSelector,
)
from jaxplan.methods.knowself.trained_selector import TrainedSelector


def save_knowledge(
    folder: epath.Path,
    rules: Sequence[Rule],
    episodes: Sequence[ProbedEpisode],
    *,
    selector: str,
    seed: int,
) -> None:
    save_rules(folder / "rules.json", rules)
    if selector == "trained":
        cases = [case for episode in episodes for case in episode.cases()]
        TrainedSelector.fit(rules, cases, seed).save(folder / "selector.npz")
    files.write_json(folder / "selector.json", {"selector": selector})


def selector_name(knowledge: epath.Path, *, has_teacher: bool) -> str:
    """Names the selector that a folder stores, or the best one for a bare file of rules."""
    if (knowledge := manual_in(knowledge)).is_dir():
        name = files.read_json(file := knowledge / "selector.json", selector=str)["selector"]
        require_known(f"selector in {file}:", name, SELECTORS)
        return name
    if has_teacher:
        return "llm"
    return "tool" if knowledge.name == MANUAL_FILE else "bm25"


def load_selector(folder: epath.Path, teacher: LanguageModel | None) -> Selector:
    """Loads the rules of a knowledge folder or a file, with their selector."""
    folder = manual_in(folder)
    rules = load_rules(folder / "rules.json" if folder.is_dir() else folder)
    selector = selector_name(folder, has_teacher=teacher is not None)
    if selector == "trained":
        return TrainedSelector.load(rules, folder / "selector.npz")
    if selector in UNTRAINED:
        return UNTRAINED[selector](rules)
    if teacher is None:
        raise InputError(f"The rules in {folder} are selected by an LLM. Set teacher.url.")
    return LlmSelector(rules, teacher)


def experts_notes(episode: ProbedEpisode) -> Selector:
    """Makes a selector of the expert's own notes, for a task whose tools no stored rule fits."""
    notes = {label.advice.cue: label.advice.remedy for label in episode.labels}
    return ToolSelector([Rule(turns.without_markers(t), cues=(cue,)) for cue, t in notes.items()])
