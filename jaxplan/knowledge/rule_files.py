"""Reads rules: ours, a manual of tools, KnowSelf's authors' `rule_manager.json`, or a handbook."""

from typing import Any

from etils import epath

from jaxplan.core import files, turns
from jaxplan.core.errors import InputError
from jaxplan.core.rows import Row, read_rows, rows_and_errors
from jaxplan.core.tools import cue_for
from jaxplan.knowledge.handbooks import TEXTS, read_handbook
from jaxplan.knowledge.manual import Manual

# The keys that say what a rule was learned from.
SOURCES = ("cues", "remedies", "wrong_verbs")


def holds_rules(path: epath.PathLike) -> bool:
    if not files.given(path).exists() or epath.Path(path).is_dir():
        return False
    if epath.Path(path).suffix.lower() in TEXTS and not files.read_bytes(path).startswith(b"{"):
        return False
    _, first = next(rows_and_errors(path), ("", {}))
    return isinstance(first, dict) and (
        "all_rules" in first
        or {"descriptions", "workflow"} <= first.keys()
        or (first.keys() - {"version"} == {"rules"} and not _is_a_bank(first["rules"]))
    )


def _is_a_bank(listed: Any) -> bool:
    """Records of the user's own kind, of which none has its text where ours do."""
    if isinstance(listed, list) and listed:
        return all(isinstance(each, dict) and "text" not in each for each in listed)
    return isinstance(listed, dict)


def read_rules(path: epath.PathLike) -> list[dict[str, Any]]:
    """Reads a file of rules. Each has a `text`, and ours also say what they were learned from."""
    if not holds_rules(path):
        return [{"text": e.text, "title": e.title, "source": e.source} for e in read_handbook(path)]
    rules = [rule for _, record in read_rows(path) for rule in _rules_in(record, path)]
    if not rules:
        raise _no_rules(path)
    return rules


def _rules_in(record: Row, path: epath.PathLike) -> list[dict[str, Any]]:
    if "descriptions" in record:
        return _notes(Manual.load(epath.Path(path)))
    if isinstance(published := record.get("all_rules"), dict):
        return [_published(rule, f"{path}, {key}") for key, rule in published.items()]
    listed = files.without_version(record, str(path), needed=False).get("rules")
    if not isinstance(listed, list):
        raise _no_rules(path)
    return [_listed(rule, f"{path}, rule {number}") for number, rule in enumerate(listed, start=1)]


def _no_rules(path: epath.PathLike) -> InputError:
    return InputError(f'{path} is no file of rules. Write it as {{"rules": ["Look first.", ...]}}.')


def _notes(manual: Manual) -> list[dict[str, Any]]:
    """A rule for each tool, and one for the workflow."""
    rules: list[dict[str, Any]] = [
        {"text": turns.without_markers(f"{name}: {manual.notes_on(name)}"), "cues": [cue_for(name)]}
        for name in manual.tools
    ]
    workflow = turns.without_markers(manual.workflow)
    return [*rules, {"text": workflow, "kind": "process"}] if workflow else rules


def _listed(rule: Any, where: str) -> dict[str, Any]:
    match rule:
        case {"text": str(text)} if text.strip():
            for key in SOURCES:
                listed = rule.get(key, [])
                if not (isinstance(listed, list) and all(isinstance(s, str) for s in listed)):
                    raise InputError(f'{where}: "{key}" must be a list of texts.')
            for key in ("title", "source"):
                if not isinstance(rule.get(key, ""), str):
                    raise InputError(f'{where}: "{key}" must be text.')
            # An entry of a handbook keeps its lines, and a rule is one line.
            text = text if rule.get("source") else turns.without_markers(text)
            return rule | {"text": text, "kind": _kind(rule.get("kind"))}
        case str(text) if text.strip():
            return {"text": turns.without_markers(text)}
    raise InputError(f'{where}: a rule must be text, or have its text under "text".')


def _kind(name: object) -> str:
    return "process" if "process" in str(name).lower() else "error"


def _published(rule: object, where: str) -> dict[str, Any]:
    match rule:
        case {"rule": str(text), **rest} if text.strip():
            return {"text": turns.without_markers(text), "kind": _kind(rest.get("type"))}
    raise InputError(f'{where}: a rule needs its text under "rule".')
