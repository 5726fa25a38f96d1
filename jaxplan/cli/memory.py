"""What to tell a user whose devices ran out of memory."""

import argparse
import traceback

from jaxplan.cli.plans import advice
from jaxplan.cli.preflight import configs_of
from jaxplan.core.errors import InputError
from jaxplan.model import hardware
from jaxplan.pipeline.plan import decoder_of, make_plan, shortfall

_IN_GENERAL = "Lower train.row_tokens or eval.concurrency, or use more devices."


def advice_after(error: RuntimeError, command: str, arguments: argparse.Namespace) -> str:
    """The flags that would fit, by a plan that allows for how far it has just been out."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    generated = any(f.f_globals["__name__"].startswith("jaxplan.inference") for f in frames)
    config, *others = configs_of(command, arguments)
    if others:
        return f"{_IN_GENERAL} `jaxplan plan` says what fits each cell's recipe."
    try:
        decoder, machine = decoder_of(config), hardware.this_machine()
        plan = make_plan(config, decoder, machine)
    except InputError:  # The model is a workdir that is yet to be made, or a server's.
        return _IN_GENERAL
    if not (plan.training or plan.generation):
        return _IN_GENERAL
    return advice(config, decoder, machine, shortfall(plan, generated=generated))
