"""Reads knowledge as people keep it: Markdown, plain text, tables, JSON banks, or a folder."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.rows import read_rows
from jaxplan.core.spelling import snake_case
from jaxplan.core.terminal import well_formed
from jaxplan.knowledge.outline import SHORT, Part, outline, passage

TEXTS = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
_TABLES, _JSON = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson"), ".json"
_FORMS = "Markdown, plain text, JSON, JSON Lines or CSV"
_NO_KNOWLEDGE = re.compile(r"(?i)(^|/)(\.|licen[cs]e(\.\w+)?$|__pycache__/)")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE_KEYS = ("title", "name", "heading", "question", "topic", "key")
_TEXT_KEYS = ("content", "text", "body", "answer", "rule", "description", "principle", "value")
_BOOKKEEPING = re.compile(r"(?:(?:skill|mistake|doc|document|entry|rule)_)?id|version|metadata")
_NO_BREAK = "\xa0"  # Text that is pasted from a page has these for spaces.
_NAMES_SHOWN, _FIELDS_OF_A_DOCUMENT = 5, 6


@dataclasses.dataclass(frozen=True)
class Entry:
    """What a lookup gives. `title` is its headings, and `source` its file and its place there."""

    title: str
    body: str
    source: str

    @property
    def text(self) -> str:
        return f"{self.title}: {self.body}" if self.title else self.body


def read_handbook(path: epath.PathLike) -> list[Entry]:
    """The entries of a file or a folder. A part that is short and about one thing stays whole."""
    if (given := files.given(path)).is_dir():
        parts = [_document(given / name, name) for name in _documents_in(given)]
        whole = Part("", "", parts, most=-1)
    else:
        whole = _document(given, given.name)
    while len(whole.parts) == 1:  # A heading over everything tells no entry from another.
        whole = whole.parts[0]
    whole = dataclasses.replace(whole, heading="", most=-1) if whole.parts else whole
    entries = {(entry.title, entry.body): entry for entry in reversed([*_entries(whole, (), "")])}
    if not entries:
        raise InputError(f"{path} has no entry to look up. Give a handbook in {_FORMS}.")
    return list(entries.values())[::-1]


def documents_of(folder: epath.Path) -> list[epath.Path]:
    """The files that `read_handbook` reads."""
    return [folder / name for name in _readable(_names_in(folder))]


def _entries(part: Part, headings: Sequence[str], lead: str) -> Iterator[Entry]:
    headings = list(dict.fromkeys(filter(None, [*headings, part.heading.strip("#* ")])))
    if part.splits:
        for each in part.parts:
            yield from _entries(each, headings, f"{lead} {part.lead}".strip())
    elif re.search(r"\w", part.text):
        yield Entry(" > ".join(headings), f"{lead} {part.text}".strip(), part.source)


def _documents_in(folder: epath.Path) -> list[str]:
    readable = _readable(names := _names_in(folder))
    if others := [name for name in names if name not in readable]:
        more = f" and {len(others) - _NAMES_SHOWN} more" * (len(others) > _NAMES_SHOWN)
        logger.warning(
            f"Of {folder}, {', '.join(others[:_NAMES_SHOWN])}{more} can't be looked up. If such a "
            f"file holds knowledge, save it as {_FORMS}."
        )
    return readable


def _names_in(folder: epath.Path) -> list[str]:
    return sorted(name for name in files.sizes_under(folder) if not _NO_KNOWLEDGE.search(name))


def _readable(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.lower().endswith((*TEXTS, *_TABLES, _JSON))]


def _document(file: epath.Path, name: str) -> Part:
    if file.suffix.lower() == _JSON:
        return _value(files.read_foreign_value(file), name, "", is_root=True)
    if file.suffix.lower() in _TABLES:
        rows = ((where.replace(str(file), name), row) for where, row in read_rows(file))
        return Part("", name, [_item(row, where) for where, row in rows], most=-1)
    text = _text_of(file)
    if not (found := _FRONT_MATTER.match(text)):
        return _named(outline(text, name), file.stem)
    about = _front_matter(found[1])
    if not isinstance(about, dict):  # Those were two rules across the page.
        return _named(outline(text, name), file.stem)
    body = outline("\n" * found[0].count("\n") + text[found.end() :], name)
    title = next((str(about[key]) for key in _TITLE_KEYS if about.get(key)), "")
    summary = (
        [passage(str(about["description"]), f"{name}, line 1")] if "description" in about else []
    )
    return (
        Part("", name, [*summary, body], -1, title) if title or summary else _named(body, file.stem)
    )


def _front_matter(text: str) -> Any:
    """People write a colon in a description without quotes, which YAML forbids."""
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return dict(re.findall(r"(?m)^(\w+):[ \t]*(.*(?:\n[ \t].*)*)", text))


def _named(document: Part, stem: str) -> Part:
    """A document that no heading covers goes by the name of its file."""
    is_headed = len(document.parts) == 1 and document.parts[0].heading
    return dataclasses.replace(document, heading="" if is_headed else stem.replace("_", " "))


def _text_of(file: epath.Path) -> str:
    content = files.read_bytes(file)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file}, line {line}: not UTF-8 text. Save it as {_FORMS}, in UTF-8."
        ) from None
    if "\0" in text or re.match(r"(?i)\s*(%PDF-|{\\rtf|<!doctype html|<html)", text):
        raise InputError(f"{file} is no plain text. Save it as {_FORMS}.")
    return re.sub(r"\r\n?", "\n", text).replace(_NO_BREAK, " ")


def _item(value: Any, source: str) -> Part:
    is_a_record = _is_flat(value) and not _is_a_chat(value)
    return _record(value, source) if is_a_record else _value(value, source, "")


def _value(value: Any, source: str, heading: str, *, is_root: bool = False) -> Part:
    """A JSON value. An object is one record if it names its title or text, or is in a list."""
    if isinstance(value, list) and not (heading and _is_a_short_list(value)):
        parts = [_item(each, f"{source}, item {n}") for n, each in enumerate(value, 1)]
        return Part("", source, parts, -1, heading)
    if _is_a_chat(value):
        raise InputError(f"{source} is a chat, and not knowledge. Give it as the logs.")
    if not isinstance(value, dict):
        return _document_of(_plain(value), source, heading)
    is_a_bank = is_root and len(value) > _FIELDS_OF_A_DOCUMENT
    is_named = _keys_among(value, _TEXT_KEYS if is_root else _TITLE_KEYS + _TEXT_KEYS)
    if _is_flat(value) and is_named and not is_a_bank:
        return _record(value, source, heading)
    title = [key for key in _keys_among(value, _TITLE_KEYS)[:1] if isinstance(value[key], str)]
    own = {
        k: v
        for k, v in value.items()
        if k not in title and not _BOOKKEEPING.fullmatch(snake_case(k))
    }
    parts = [_value(each, f"{source}, {key}", key.replace("_", " ")) for key, each in own.items()]
    if title:
        heading = " > ".join(filter(None, [heading, value[title[0]]]))
        if not is_root:  # Otherwise it is the title of the whole file.
            return _several_or_one(own, parts, source, heading)
        return Part("", source, parts, -1, heading)
    if heading and _is_flat(value):
        return _several_or_one(value, parts, source, heading)
    return Part("", source, parts, -1, heading)


def _several_or_one(value: Mapping[str, Any], parts: list[Part], source: str, heading: str) -> Part:
    """The fields of one thing stay together, and a long map from names to facts does not."""
    text = "\n".join(f"{key}: {_plain(each)}" for key, each in value.items())
    return Part(text, source, parts if len(text) > SHORT else (), heading=heading)


def _record(record: Mapping[str, Any], source: str, heading: str = "") -> Part:
    title, text = (_keys_among(record, keys)[:1] for keys in (_TITLE_KEYS, _TEXT_KEYS))
    fields = {key: _plain(value) for key, value in record.items() if _plain(value)}
    others = [key for key in fields if key not in title + text]
    if text:  # Without a text, an id may be what the record is about.
        others = [key for key in others if not _BOOKKEEPING.fullmatch(snake_case(key))]
    lines = [
        *(fields[key] for key in text),
        *(f"{k.replace('_', ' ')}: {fields[k]}" for k in others),
    ]
    headings = [heading, *(fields[key] for key in title)]
    if not lines:
        return passage(headings[-1], source)
    name = " > ".join(filter(None, headings))
    return (_document_of if len(lines) == 1 else passage)("\n".join(lines), source, name)


def _document_of(text: str, source: str, heading: str) -> Part:
    """A field's text may be a whole document in Markdown."""
    return (
        outline(text, f"{source}, its text", heading)
        if "\n" in text
        else passage(text, source, heading)
    )


def _keys_among(record: Mapping[str, Any], wanted: Sequence[str]) -> list[str]:
    given = {snake_case(key): key for key, value in record.items() if _plain(value)}
    return [given[key] for key in wanted if key in given]


def _is_a_chat(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("messages"), list)


def _is_flat(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    own = (each for key, each in value.items() if key != "metadata")
    return all(not isinstance(each, dict | list) or _is_a_short_list(each) for each in own)


def _is_a_short_list(value: Any) -> bool:
    """A list of words, such as tags, and not of rules."""
    is_list = isinstance(value, list) and not any(isinstance(x, dict | list) for x in value)
    return is_list and all(len(str(each).split()) < 3 for each in value)


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else well_formed(text).replace(_NO_BREAK, " ").strip()
