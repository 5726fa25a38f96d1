"""Reads what the authors' checkpoints expect, from a checkout of their repository."""

import ast
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

from etils import epath

from jaxplan import Environment, InputError
from jaxplan.core import files

_KNOWLEDGE = "knowledge_system_construction"


def is_a_checkout(path: epath.Path) -> bool:
    return (path / _KNOWLEDGE).is_dir()


@dataclasses.dataclass(frozen=True)
class Released:
    """The file of an environment's rules, its instruction, and its guides by type of task."""

    rules: epath.Path
    instruction: str
    guides: dict[str, str]

    @classmethod
    def read(cls, checkout: epath.Path, env: Environment) -> Self:
        name = env.name.partition("-")[0]
        rules = checkout / _KNOWLEDGE / f"automanual_{name}/autobuild_logs/rule_manager.json"
        if not rules.exists():
            raise InputError(
                f"{checkout} has no rules for {env.name}. Test on alfworld or webshop."
            )
        told = checkout / f"eval_agent/prompt/instructions/{name}_inst.txt"
        guides = _guides(checkout / "util/task_knowledge.py", name, env.action_knowledge())
        return cls(
            rules, "\n".join(files.read_bytes(told).decode("utf-8-sig").splitlines()), guides
        )


def _guides(file: epath.Path, env: str, task_types: Iterable[str]) -> dict[str, str]:
    names = {own: f"{env}_{own.replace('_', '')}_prompt" for own in task_types}
    texts = dict(_texts_in(file)) if names else {}
    for name in sorted(set(names.values()) - texts.keys()):
        raise InputError(f"{file} has no text named {name}. Restore the authors' file.")
    return {task_type: texts[name] for task_type, name in names.items()}


def _texts_in(file: epath.Path) -> Iterator[tuple[str, str]]:
    """The texts that a Python file assigns to names. The file is never run."""
    try:
        statements = ast.parse(files.read_bytes(file)).body
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Restore the file.") from None
    for statement in statements:
        match statement:
            case ast.Assign(
                [ast.Name(name)], ast.Constant(str(text)) | ast.JoinedStr([ast.Constant(str(text))])
            ):
                yield name, text
