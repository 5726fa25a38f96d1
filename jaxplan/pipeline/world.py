"""From the config's `world` section to an environment that lends its agent a world model."""

import contextlib
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core import images
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import AsyncEnvironment, MakeEnvironment, WorldModel
from jaxplan.core.waiting import wait_for
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.learned import LearnedWorld
from jaxplan.envs.world.wrapper import WorldModelWrapper
from jaxplan.pipeline import models
from jaxplan.pipeline.servers import Servers, world_client

_SERVICES = ("image", "video")


def lending(
    make_env: MakeEnvironment, config: ConfigDict, servers: Servers | None = None, **changes: Any
) -> MakeEnvironment:
    """`changes` stand for keys of the section. In the invisible mode this is `make_env` itself.

    A run with a workdir gives its `servers`, which it checks and holds to one model.
    """
    how = ConfigDict(config.world.to_dict() | changes)
    if how.mode == "invisible":
        if "mode" not in changes and (how.kind != "clone" or how.noise or how.url or how.model):
            raise InputError("A world model is set, but not lent. Set world.mode=normal or forced.")
        return make_env
    check_world(make_env, how)
    world = _world_model(how, config, servers)
    return WorldModelWrapper(
        make_env=make_env, world=world, mode=how.mode, calls=how.calls, timeout=how.timeout
    )


def check_world(make_env: MakeEnvironment, how: ConfigDict) -> None:
    """Whether this kind of world model suits the environment, or each part of a mixture."""
    if how.noise and how.kind != "clone":
        raise InputError(f"world.noise is for a clone, and world.kind is {how.kind}. Drop one.")
    if how.kind == "clone" and (how.url or how.model):
        raise InputError("A clone needs no world.url or world.model. Set world.kind, or drop them.")
    if not (how.kind == "clone" or how.url or (how.kind == "learned" and how.model)):
        local = ", or a local model in world.model" * (how.kind == "learned")
        raise InputError(f"world.kind={how.kind} needs a server in world.url{local}.")
    if how.model and not how.url:
        models.source_at(how.model)
    with contextlib.closing(make_env()) as env:
        if isinstance(env, AsyncEnvironment):
            raise InputError(f"{env.name} calls tools, which can't be simulated. Drop world.mode.")
        tasks = env.tasks(env.splits[-1])
        for name, task in {env.part_for(task).name: task for task in tasks}.items():
            if (
                bool(images.urls(env.reset(task))) != (how.kind in _SERVICES)
                and how.kind != "clone"
            ):
                needs = "images" if how.kind in _SERVICES else "text"
                raise InputError(f"world.kind={how.kind} needs {needs}, which {name} doesn't show.")
            try:
                if how.kind == "clone":
                    env.imagined(0).close()
            except NotImplementedError as error:
                raise InputError(f"{error} Give it `clone`, or set another world.kind.") from None
            if how.noise and not env.admissible_actions():
                raise InputError(f"world.noise needs admissible actions, and {name} lists none.")


def _world_model(how: ConfigDict, config: ConfigDict, servers: Servers | None) -> WorldModel:
    if how.kind == "clone":
        return Clone(how.noise)
    if not (client := servers.world if servers and how.url else world_client(how)):
        return LearnedWorld(models.open_engine(how.model, config), config.eval.max_tokens)
    if not servers:
        wait_for(client.check())
    from jaxplan.inference.endpoint import Endpoint  # The client takes a second to import.

    return LearnedWorld(client, config.eval.max_tokens) if isinstance(client, Endpoint) else client
