"""The environments, by name. Never imports JAX."""

import functools
import inspect
from collections.abc import Callable

from jaxplan.core import plugins
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment, MakeEnvironment

ENVIRONMENTS = {
    "alfworld": "jaxplan.envs.alfworld.env:AlfWorld",
    "alfworld-official": "jaxplan.envs.alfworld.official:OfficialAlfWorld",
    "households": "jaxplan.envs.alfworld.env:Households",
}
DOWNLOADS = {"alfworld": "jaxplan.envs.alfworld.download:download"}


def environment_maker(name: str, data_dir: str | None = None) -> MakeEnvironment:
    """Makes instances of a built-in environment, or of a user's `package:Class`."""
    environment = plugins.resolve("environment", name, ENVIRONMENTS)
    if not (isinstance(environment, type) and issubclass(environment, Environment)):
        raise InputError(f"{name} must be a subclass of jaxplan.Environment.")
    if missing := sorted(environment.__abstractmethods__):
        raise InputError(f"The environment {name} must define {', '.join(missing)}.")
    if not data_dir:
        return environment
    try:
        inspect.signature(environment).bind(data_dir=data_dir)
    except TypeError:
        raise InputError(f"The environment {name!r} reads no data. Drop --data-dir.") from None
    make: Callable[..., Environment] = environment
    return functools.partial(make, data_dir=data_dir)
