"""Lets all episodes share what was read from an environment's files, until those files change."""

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from jaxplan.core.progress import noting_warnings, warn_once
from jaxplan.core.run_state import run_state

Reader = TypeVar("Reader", bound=Callable[..., Any])


def file_cache(maxsize: int) -> Callable[[Reader], Reader]:
    """An `lru_cache` that reads again when a path among the positional arguments has changed.

    What the reader said with `warn_once` is said again to each run that uses its result.
    """

    def decorate(read: Reader) -> Reader:
        @functools.lru_cache(maxsize)
        def stamped(stamps: Hashable, /, *arguments: Any, **options: Any) -> tuple[Any, list[str]]:
            with noting_warnings() as warnings:
                return read(*arguments, **options), warnings

        @functools.wraps(read)
        def cached(*arguments: Any, **options: Any) -> Any:
            stamps = tuple(_stamp(each) for each in arguments if isinstance(each, os.PathLike))
            value, warnings = stamped(stamps, *arguments, **options)
            for warning in warnings:
                warn_once(warning)
            return value

        return cast(Reader, cached)

    return decorate


def _stamp(path: os.PathLike[str]) -> Hashable:
    """Changes deep in a folder, or in a bucket, are slow to find, so each run reads those anew."""
    if os.path.isfile(path):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    entries = os.scandir(path) if os.path.isdir(path) else ()
    return run_state().id, frozenset(_stamp(entry) for entry in entries if entry.is_file())
