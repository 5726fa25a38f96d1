"""Typed configs. A key is declared once, and validation, `--help` and the reference follow."""

import dataclasses
import functools
import operator
import os
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic.fields import FieldInfo

from jaxplan.core.errors import InputError, require_known

Value = TypeVar("Value")

_MAY_CHANGE = "may change on resume"
# Marks a key that decides how the work is laid out or saved, and never what comes of it.
MayChange = Annotated[Value, _MAY_CHANGE]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]

_KINDS = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above"}
_BOUNDS |= {"maximum": "to", "exclusiveMaximum": "and below"}


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key's value, with all that its declaration says."""

    value: Any
    field: FieldInfo

    @property
    def help(self) -> str:
        return " ".join((self.field.description or "").split())

    @property
    def may_change(self) -> bool:
        return _MAY_CHANGE in self.field.metadata

    @property
    def schema(self) -> dict[str, Any]:
        return _schema_of(self.field.rebuild_annotation())

    @property
    def range(self) -> str:
        """The values that it takes, in words, such as "a number from 0 to 1"."""
        return _in_words(self.schema)


class Section(pydantic.BaseModel):
    """A config, or one section of it.

    A field's type gives its range, and the docstring below the field is its help.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def described(self) -> dict[str, Key]:
        """Every key, by its dotted name."""
        keys: dict[str, Key] = {}
        for name, field in type(self).model_fields.items():
            if isinstance(value := getattr(self, name), Section):
                keys |= {f"{name}.{inner}": key for inner, key in value.described().items()}
            else:
                keys[name] = Key(value, field)
        return keys

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with other values, which may be text as the command line gives it."""
        keys, tree, changes = self.described(), self.model_dump(), flatten(changes)
        for name, value in changes.items():
            in_section = [known for known in keys if known.startswith(f"{name}.")]
            require_known("config key", name, in_section or keys)
            *parents, last = name.split(".")
            functools.reduce(operator.getitem, parents, tree)[last] = _parsed(value, keys[name])
        try:
            return self.model_validate(tree)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(part for part in problem["loc"] if isinstance(part, str))
            if name not in keys or problem["type"] == "value_error":  # From a user's validator.
                raise InputError(f"{name or 'The config'}: {problem['msg']}") from None
            given = changes.get(name, keys[name].value)
            raise InputError(f"{name} must be {keys[name].range}, not {given!r}.") from None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings, by their dotted names."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat


def _parsed(value: Any, key: Key) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is None or value == "None":
        return None
    is_one_of_a_list = key.schema.get("type") == "array" and not isinstance(value, list | tuple)
    return str(value).split(",") if is_one_of_a_list else value


@functools.cache
def _schema_of(annotation: Any) -> dict[str, Any]:
    """The JSON schema of a type's values other than None."""
    schema = pydantic.TypeAdapter(annotation).json_schema()
    return schema | schema.get("anyOf", [{}])[0]


def _in_words(schema: Mapping[str, Any]) -> str:
    if "enum" in schema:
        return f"one of {', '.join(schema['enum'])}"
    if schema.get("type") == "array":
        return f"a list with commas, of which each is {_in_words(schema['items'])}"
    bounds = (f"{word} {schema[bound]}" for bound, word in _BOUNDS.items() if bound in schema)
    return " ".join([_KINDS.get(schema.get("type", ""), "text"), *bounds])
