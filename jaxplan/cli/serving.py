"""The command that serves a model."""

import argparse
import contextlib
import sys

from jaxplan.cli import tables
from jaxplan.core import files
from jaxplan.envs import environment_maker
from jaxplan.inference.serving.server import Server
from jaxplan.methods import REGISTRY
from jaxplan.pipeline import serve_command
from jaxplan.pipeline.agents import knowledge_beside

_ASKING = "knowself"


def serve(arguments: argparse.Namespace) -> None:
    source, knowledge = arguments.model, arguments.knowledge
    overrides = arguments.overrides | ({"eval.knowledge": knowledge} if knowledge else {})
    has_knowledge = "eval.knowledge" in overrides or knowledge_beside(source)
    default = serve_command.method_of(source, REGISTRY) or (
        _ASKING if has_knowledge else serve_command.PLAIN
    )
    method = arguments.method or default
    config = REGISTRY.command_config("serve", overrides, model=source, method=method)
    make_env = environment_maker(arguments.env, arguments.data_dir) if arguments.env else None
    with contextlib.closing(Server(arguments.host, arguments.port)) as server:
        responder = serve_command.responder(
            REGISTRY, config, method, make_env, must_ask=method == _ASKING
        )
        name = folder.name if (folder := files.absolute(source)).exists() else source
        with server.ready(responder, name, config.serve) as running:  # type: ignore[attr-defined]
            tables.say(f"Serving {name} at {server.url}")
            sys.stdout.flush()
            server.run(running)
