"""The record that a method registers, and the way from names to methods and checked configs."""

import dataclasses
import functools
import pkgutil
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic
from ml_collections import ConfigDict

from jaxplan.agents.setup import AgentSpec
from jaxplan.analysis.columns import Column
from jaxplan.core import plugins
from jaxplan.core.config import Section, flatten
from jaxplan.core.errors import InputError
from jaxplan.pipeline import config_files
from jaxplan.pipeline.commands import COMMANDS
from jaxplan.pipeline.config import TINY, Config, RecipeConfig, require_used
from jaxplan.pipeline.recipe import Recipe
from jaxplan.pipeline.workdir import Workdir


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that a paper adds: agents for `--method`, recipes, and columns for tables of results.

    Your own is named as `package:METHOD`, which stands for its first agent or its first recipe.
    """

    agents: Mapping[str, AgentSpec] = dataclasses.field(default_factory=dict)
    recipes: Mapping[str, type[Recipe]] = dataclasses.field(default_factory=dict)
    columns: Sequence[Column] = ()

    def __post_init__(self) -> None:
        for name, spec in self.agents.items():
            if not isinstance(spec, AgentSpec):
                raise InputError(f"Give the agent {name} as jaxplan.AgentSpec(function, Options).")


class Registry:
    """Finds methods by name. Each of the built-in `packages` has a `METHOD`."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    @functools.cached_property
    def methods(self) -> list[Method]:
        return [pkgutil.resolve_name(f"{package}:METHOD") for package in self._packages]

    @property
    def agents(self) -> dict[str, AgentSpec]:
        return {name: spec for method in self.methods for name, spec in method.agents.items()}

    def agent(self, name: str) -> AgentSpec:
        return self.find("agents", name)[1]

    def make_recipe(
        self, config: RecipeConfig, workdir: Workdir, data_dir: str | None = None
    ) -> Recipe:
        method, recipe = self.find("recipes", config.recipe)
        played = self.find("agents", name)[0].columns if (name := _agent_of(config)) else ()
        return recipe(config, workdir, data_dir, list(dict.fromkeys([*method.columns, *played])))

    def built_in(self, name: str) -> Method:
        """The built-in method that has an agent or recipe of this name, or else an empty one."""
        own = (method for method in self.methods if name in (*method.agents, *method.recipes))
        return next(own, Method())

    def command_config(
        self,
        command: str,
        overrides: Mapping[str, Any],
        *,
        model: str | None = None,
        endpoint: str | None = None,
        method: str | None = None,
    ) -> Config:
        """A command's checked config. Its `--model` and `--endpoint` become keys of it."""
        agents = [self.agent(method)] if method else None
        reader = f"`jaxplan {command}`" + f" with the method {method}" * bool(method)
        config = self._with_options(COMMANDS[command], agents, reader)().changed(overrides)
        given = config.changed({"model.source": model, "endpoint.url": endpoint})
        require_used(("model.source", "endpoint.url"), [config])
        require_used(flatten(overrides), [given])
        return given

    def default_config(self, recipe: str, *, env: str, model: str | None = None) -> ConfigDict:
        typed = self.typed({"recipe": recipe, "env": env, "model.source": model})
        config = config_files.as_config_dict(typed)
        if model == TINY:
            typed.for_a_tiny_model(config)
        return config

    def typed(self, values: Mapping[str, Any]) -> RecipeConfig:
        """The config of the recipe that `values` name, with its defaults for the keys they lack."""
        method, recipe = self.find("recipes", values["recipe"])
        schema = typing.get_type_hints(recipe)["config"]
        name = _agent_of(schema(), values)
        agents = [*method.agents.values(), *([self.agent(name)] if name else [])]
        reader = f"the recipe {values['recipe']}" + f" with the method {name}" * bool(name)
        return self._with_options(schema, agents, reader)().changed(values)

    def read_config(self, name: str, overrides: Mapping[str, Any]) -> RecipeConfig:
        """The config of a built-in recipe or a file, under the overrides."""
        return self.typed(flatten(config_files.recipe_config(name).to_dict()) | flatten(overrides))

    def recipe_config(self, name: str, overrides: Mapping[str, Any]) -> RecipeConfig:
        """Reads a config to run with, and refuses a key of the user's that would have no effect."""
        config = self.read_config(name, overrides)
        require_used([*flatten(overrides), *self.idle_in_file(name)], [config])
        return config

    def idle_in_file(self, name: str) -> list[str]:
        """The keys that a recipe's file sets to no effect, unless an override gives them one.

        A value that a built-in config of the same recipe has too was only inherited from it.
        """
        config = self.read_config(name, {})
        own, defaults = flatten(config.model_dump()), flatten(type(config)().model_dump())
        idle = [key for key in config.unused() if own[key] != defaults[key]]
        for other in config_files.built_in_recipes():
            if idle and (theirs := config_files.recipe_config(other)).recipe == config.recipe:
                idle = [key for key in idle if own[key] != theirs[key]]
        return idle

    def find(self, part: str, name: str) -> tuple[Method, Any]:
        """The method that has this name among its "agents" or its "recipes", and what it names."""
        kind = {"agents": "method", "recipes": "recipe"}[part]
        owners = {own: method for method in self.methods for own in getattr(method, part)}
        if name in owners:
            return owners[name], getattr(owners[name], part)[name]
        found = plugins.resolve(kind, name, dict.fromkeys(owners, ""))
        if part == "agents" and callable(found):  # A bare function may read any option.
            options = _all_options(*self.agents.values())
            found = Method(
                agents={re.split(r"\W", name)[-1]: AgentSpec(found, options, reads_knowledge=True)}
            )
        if not (isinstance(found, Method) and getattr(found, part)):
            raise InputError(f"The {kind} {name} must be a jaxplan.Method that has {part}.")
        return found, next(iter(getattr(found, part).values()))

    def _with_options(
        self, schema: type[Config], agents: Sequence[AgentSpec] | None, name: str
    ) -> Any:
        """The schema with every agent's options, of which those that `agents` lack are unused."""
        options = _all_options(*self.agents.values(), *agents or ())
        read = {key for spec in agents or () for key in spec.options.model_fields}
        unread = [f"agent.{key}" for key in options.model_fields if key not in read]
        unread += ["eval.knowledge"] * (not any(spec.reads_knowledge for spec in agents or ()))

        class WithOptions(schema):  # type: ignore[valid-type, misc]
            reader = name
            agent: options = options()  # type: ignore[valid-type]

            def is_read(self, key: str) -> bool:
                return super().is_read(key) and (agents is None or key not in unread)

        return WithOptions


@functools.cache
def _all_options(*agents: AgentSpec) -> type[Section]:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for spec in agents
        for name, field in spec.options.model_fields.items()
    }
    return pydantic.create_model("AgentOptions", __base__=Section, **fields)


def _agent_of(config: RecipeConfig, changes: Mapping[str, Any] | None = None) -> str | None:
    key = config.agent_key
    return (changes or {}).get(key, config.described()[key].value) if key else None
