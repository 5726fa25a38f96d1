"""Runs several checks, so that one try shows all that is wrong."""

import textwrap
from collections.abc import Callable

from jaxplan.core.errors import InputError, JaxplanError


class _ListedError(InputError):
    def __init__(self, *errors: JaxplanError) -> None:
        listed = (textwrap.indent(f"{error}", "  ").lstrip() for error in errors)
        super().__init__("\n- ".join([f"{len(errors)} things are wrong.", *listed]))
        self.errors = errors


def check_all(*checks: Callable[[], object]) -> None:
    """Raises one error that has each check's. A single one is raised as it is."""
    found: dict[str, JaxplanError] = {}
    for check in checks:
        try:
            check()
        except JaxplanError as error:
            own = error.errors if isinstance(error, _ListedError) else [error]
            found |= {str(each): each for each in own}
    if found:
        raise _ListedError(*found.values()) if len(found) > 1 else found.popitem()[1]


def refuse(*problems: str) -> None:
    if problems:
        errors = list(map(InputError, problems))
        raise _ListedError(*errors) if errors[1:] else errors[0]
