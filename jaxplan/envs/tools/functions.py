"""A module's public functions as tools. The docstring describes each, and hints give its schema."""

import asyncio
import contextlib
import functools
import importlib
import importlib.util
import inspect
import pathlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import pydantic

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.tools import Tool


def function_tools(source: str, stack: contextlib.ExitStack) -> Iterator[Tool]:
    """The tools of a .py file or a named module, which stays imported until `stack` closes."""
    module = _imported(source, stack)
    for name, value in vars(module).items():
        if name.startswith("_") or not callable(value):
            continue
        if isinstance(value, functools.partial):
            raise InputError(f"{source}: {name} is a partial. Write it with def, or as _{name}.")
        if (
            inspect.isfunction(plain := inspect.unwrap(value))
            and plain.__module__ == module.__name__
        ):
            yield _tool(name, value, plain, source)


def _tool(name: str, decorated: Any, plain: Any, source: str) -> Tool:
    parameters = inspect.signature(plain).parameters.values()
    if unnamed := [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]:
        raise InputError(f"{source}: {name} must take {unnamed[0]} by name to be a tool.")
    try:
        schema = pydantic.TypeAdapter(plain).json_schema()
    except (pydantic.PydanticUserError, NameError) as error:
        raise InputError(
            f"{source}: the type hints of {name} have no JSON schema. Change them, or start its "
            f"name with _ if it is no tool. {str(error).splitlines()[0]}"
        ) from None
    for parameter in schema.get("properties", {}).values():
        if isinstance(parameter.get("default"), str):  # It may be a key, and schemas are sent out.
            del parameter["default"]

    @pydantic.validate_call
    @functools.wraps(plain)
    def converting(**arguments: Any) -> Any:
        return decorated(**arguments)

    def run(arguments: dict[str, Any]) -> Any:
        result = converting(**arguments)
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, _shared_loop()).result()
        return list(result) if inspect.isgenerator(result) else result

    if inspect.iscoroutinefunction(plain):
        _shared_loop()  # Made now, before threads could race to make it.
    return Tool(name, inspect.getdoc(plain) or "", schema, run)


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """The one loop that runs all `async` tools, since they may share a lock or a client."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _imported(source: str, stack: contextlib.ExitStack) -> types.ModuleType:
    path, is_file = pathlib.Path(source).expanduser(), source.endswith(".py")
    if is_file:
        files.existing(path)
    folder = path.parent.resolve()
    stack.callback(_forget_modules, folder, set(sys.modules))
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        stack.callback(sys.path.remove, str(folder))
    importlib.invalidate_caches()
    try:
        if not is_file:
            return importlib.import_module(source)
        spec: Any = importlib.util.spec_from_file_location(f"jaxplan_tools_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Can't import the tools in {source}: {error!r}. tools.source takes a .py file, a "
            "module, a .json file, a folder of those, mcp:COMMAND or mcp:URL."
        ) from None


def _forget_modules(folder: pathlib.Path, imported_before: set[str]) -> None:
    """Forgets the modules imported from a folder, so that the next run gets its own afresh.

    Installed packages stay, since many can't be imported twice, and so does what the user imported.
    """
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) not in imported_before:
            file = pathlib.Path(getattr(module, "__dict__", {}).get("__file__") or "/")
            if file == folder / f"{top}.py" or file.is_relative_to(folder / top):
                del sys.modules[name]
