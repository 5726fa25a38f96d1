"""`bm25s`, imported so that it does not start JAX, after which no devices could be chosen."""

import functools
import importlib
import logging
import sys
from typing import Any


@functools.cache
def bm25s() -> Any:
    """It runs a JAX function when it is imported, if it can import `jax.lax`. We don't let it."""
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
