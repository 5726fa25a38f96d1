"""`bm25s`, imported so that it does not start JAX, after which no devices could be chosen."""

import functools
import importlib
import logging
import sys
from typing import Any


@functools.cache
def bm25s() -> Any:
    """Imports the library with `jax.lax` hidden, or it would run a JAX function on import."""
    modules: dict[str, Any] = sys.modules
    real, modules["jax.lax"] = modules.get("jax.lax"), None
    try:
        library = importlib.import_module("bm25s")
    finally:
        del modules["jax.lax"]
        if real:
            modules["jax.lax"] = real
    logging.getLogger("bm25s").setLevel(logging.WARNING)
    return library
