"""From the config's `world` section to an environment that offers its agent a world model."""

import contextlib

from jaxplan.core import images
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import AsyncEnvironment, MakeEnvironment, WorldModel
from jaxplan.core.waiting import wait_for
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.learned import LearnedWorld
from jaxplan.envs.world.wrapper import WorldModelWrapper
from jaxplan.pipeline import models
from jaxplan.pipeline.sections import WorldConfig
from jaxplan.pipeline.servers import Servers, world_client

_SERVICES = ("image", "video")


def with_world_model(
    make_env: MakeEnvironment,
    config: WorldConfig,
    loader: models.Loader,
    max_tokens: int,
    servers: Servers | None = None,
) -> MakeEnvironment:
    """Adds the config's world model to an environment, unless the mode is `invisible`.

    `max_tokens` limits a prediction. A run with a workdir gives its `servers`, which it checks.
    """
    if config.mode == "invisible":
        return make_env
    check_world(make_env, config)
    world = _world_model(config, loader, max_tokens, servers)
    options = config.model_dump(include={"mode", "calls", "timeout"})
    return WorldModelWrapper(make_env=make_env, world=world, **options)


def check_world(make_env: MakeEnvironment, config: WorldConfig) -> None:
    """Whether this kind of world model suits the environment, or each part of a mixture."""
    if config.noise and config.kind != "clone":
        raise InputError(f"world.noise is for a clone, and world.kind is {config.kind}. Drop one.")
    if config.kind == "clone" and (config.url or config.model):
        raise InputError("A clone needs no world.url or world.model. Set world.kind, or drop them.")
    if not (config.kind == "clone" or config.url or (config.kind == "learned" and config.model)):
        local = ", or a local model in world.model" * (config.kind == "learned")
        raise InputError(f"world.kind={config.kind} needs a server in world.url{local}.")
    if config.model and not config.url:
        models.source_at(config.model)
    with contextlib.closing(make_env()) as env:
        if isinstance(env, AsyncEnvironment):
            raise InputError(f"{env.name} calls tools, which can't be simulated. Drop world.mode.")
        tasks = env.tasks(env.splits[-1])
        for name, task in {env.part_for(task).name: task for task in tasks}.items():
            has_images, needs_images = bool(images.urls(env.reset(task))), config.kind in _SERVICES
            if config.kind != "clone" and has_images != needs_images:
                needs = f"needs {'images' if needs_images else 'text'}"
                raise InputError(f"world.kind={config.kind} {needs}, which {name} doesn't show.")
            try:
                if config.kind == "clone":
                    env.imagined(0).close()
            except NotImplementedError as error:
                raise InputError(f"{error} Give it `clone`, or set another world.kind.") from None
            if config.noise and not env.admissible_actions():
                raise InputError(f"world.noise needs admissible actions, and {name} lists none.")


def _world_model(
    config: WorldConfig, loader: models.Loader, max_tokens: int, servers: Servers | None
) -> WorldModel:
    if config.kind == "clone":
        return Clone(config.noise)
    if not (client := servers.world if servers and config.url else world_client(config)):
        return LearnedWorld(loader.open_engine(config.model or ""), max_tokens)
    if not servers:
        wait_for(client.check())
    from jaxplan.inference.endpoint import Endpoint  # The client takes a second to import.

    return LearnedWorld(client, max_tokens) if isinstance(client, Endpoint) else client
