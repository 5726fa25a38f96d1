"""JSON schemas of tools, and arguments against them. No reference is ever fetched."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from jaxplan.core.errors import InputError
from jaxplan.core.tools import FINISH, NAME, Tool


def object_schema(required: Mapping[str, Any], optional: Mapping[str, Any] | None = None) -> Any:
    return {
        "type": "object",
        "properties": {
            **required,
            **{k: v for k, v in (optional or {}).items() if k not in required},
        },
        "required": list(required),
        "additionalProperties": False,
    }


def check_tool(tool: Tool, where: str) -> None:
    if not isinstance(tool.name, str) or not re.fullmatch(NAME, tool.name):
        raise InputError(f"{where}: {tool.name!r} can't be a tool's name. Use letters, _, . or -.")
    if tool.name == FINISH:
        raise InputError(f"{where}: {FINISH} is how an agent ends a task. Rename that tool.")
    if not isinstance(tool.description, str):
        raise InputError(f"{where}: the description of {tool.name} must be text.")
    if problem := _fault(tool.parameters):
        raise InputError(f"{where}: the schema of {tool.name} is malformed: {problem}. Mend it.")


def misfit(tool: Tool, arguments: Mapping[str, Any]) -> str | None:
    """What is wrong with the arguments, if anything."""
    validator = _validator(tool.parameters)(tool.parameters, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(arguments))
    except RecursionError:
        return "they are nested too deeply"
    return _described(error) if error else None


def _fault(schema: Any) -> str | None:
    implied = isinstance(schema, dict) and (not schema or "properties" in schema)
    if not isinstance(schema, dict) or schema.get("type", implied and "object") != "object":
        return 'it must be a JSON object with "type": "object"'
    try:
        _validator(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        return _described(error)
    resource = referencing.jsonschema.DRAFT202012.create_resource(schema)
    for reference in _references(schema):
        try:
            referencing.Registry().resolver_with_root(resource).lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError):
            return f"$ref {reference!r} is not in the schema itself"
    return None


def _validator(schema: Mapping[str, Any]) -> Any:
    named = {"$schema": schema["$schema"]} if isinstance(schema.get("$schema"), str) else {}
    return jsonschema.validators.validator_for(named, jsonschema.Draft202012Validator)


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from _references(child)


def _described(error: Any) -> str:
    place = ".".join(map(str, error.absolute_path))
    return f"at {place}, {error.message}" if place else error.message
