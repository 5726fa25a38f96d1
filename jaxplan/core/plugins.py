"""Finding an environment, method or loss by its built-in name or as `package:attribute`."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from jaxplan.core.errors import InputError, unknown


def resolve(kind: str, name: str, built_in: Mapping[str, str]) -> Any:
    """Imports only what is asked for. `built_in` maps short names to `package:attribute`."""
    if name in built_in:
        return pkgutil.resolve_name(built_in[name])
    if ":" not in name:
        raise InputError(f"{unknown(kind, name, built_in)} Give your own as package:attribute.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Can't load the {kind} {name!r}: {error}. Install its package or set PYTHONPATH."
        ) from None
