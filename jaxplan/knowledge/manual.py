"""A manual of tools: a description for each, and a workflow. Edits never change a schema."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.tool_notes import tidied
from jaxplan.core.tools import Tool, one_line

MANUAL_FILE = "manual.json"
WORKFLOW_WORDS = 200
SCHEMA_STYLES = ("openai", "anthropic", "mcp")


@dataclasses.dataclass(frozen=True)
class Edit:
    """A change to a manual's texts. What it doesn't name stays as it is."""

    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    workflow: str | None = None

    def __bool__(self) -> bool:
        return bool(self.descriptions) or self.workflow is not None


@dataclasses.dataclass(frozen=True)
class Manual:
    tools: Mapping[str, Tool] = dataclasses.field(hash=False)
    workflow: str = ""

    @classmethod
    def of(cls, tools: Iterable[Tool]) -> Self:
        return cls({tool.name: tool for tool in tools})

    @property
    def descriptions(self) -> dict[str, str]:
        return {name: tool.description for name, tool in self.tools.items()}

    def edited(self, edit: Edit) -> "Manual":
        changed = {
            name: dataclasses.replace(self.tools[name], description=text)
            for name, text in edit.descriptions.items()
        }
        workflow = self.workflow if edit.workflow is None else edit.workflow
        return Manual({**self.tools, **changed}, workflow)

    def changes(self, descriptions: Mapping[str, str], workflow: str | None) -> Edit:
        """Makes an edit of those of these texts that differ from the manual's."""
        new = {n: text for n, text in descriptions.items() if text != self.tools[n].description}
        return Edit(new, None if workflow == self.workflow else workflow)

    def notes_on(self, name: str) -> str:
        """Joins a tool's description and the workflow's sentences about that tool."""
        named = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
        steps = filter(named.search, sentences(self.workflow))
        return tidied(" ".join([self.tools[name].description, *steps]))

    def diff(self, original: "Manual") -> str:
        """A unified diff with a sentence a line."""
        lines = difflib.unified_diff(
            list(original._lines()), list(self._lines()), "original", "refined", n=2, lineterm=""
        )
        return "".join(f"{line}\n" for line in lines)

    def schemas(self, style: str) -> list[dict[str, Any]]:
        key = {"openai": "parameters", "anthropic": "input_schema", "mcp": "inputSchema"}[style]
        plain = [
            {"name": tool.name, "description": tool.description, key: dict(tool.parameters)}
            for tool in self.tools.values()
        ]
        return [{"type": "function", "function": f} for f in plain] if style == "openai" else plain

    def save(self, path: epath.Path) -> None:
        parameters = {name: dict(tool.parameters) for name, tool in self.tools.items()}
        texts = {"workflow": self.workflow, "descriptions": self.descriptions}
        files.write_json(path, texts | {"parameters": parameters})

    @classmethod
    def load(cls, path: epath.Path) -> Self:
        """Reads a manual from its file, or from the `knowledge` folder or workdir that has it."""
        if (path := manual_in(path)).is_dir():
            raise InputError(
                f"{path} has no {MANUAL_FILE}. Give the workdir of a finished run that writes one."
            )
        stored = files.read_json(path, workflow=str, descriptions=dict, parameters=dict)
        tools = {}
        for name, text in stored["descriptions"].items():
            if not isinstance(text, str) or not isinstance(stored["parameters"].get(name), dict):
                raise InputError(
                    f'{path}: {name} needs a text in "descriptions" and a schema in "parameters".'
                )
            tools[name] = Tool(name, text, stored["parameters"][name])
        return cls(tools, stored["workflow"])

    def _lines(self) -> Iterator[str]:
        for heading, text in [("Workflow", self.workflow), *self.descriptions.items()]:
            yield f"# {heading}"
            yield from sentences(text)


def manual_in(path: epath.Path) -> epath.Path:
    """Finds the manual in a workdir or its `knowledge` folder. Any other path is returned as is."""
    inside = (path / MANUAL_FILE, path / "knowledge" / MANUAL_FILE) if path.is_dir() else ()
    return next((file for file in inside if file.exists()), path)


def sentences(text: str) -> list[str]:
    return list(filter(None, re.split(r"(?<=[^\d][.!?])\s+", one_line(text))))
