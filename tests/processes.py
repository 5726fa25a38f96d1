"""Commands in processes of their own."""

import multiprocessing
import os
import sys
import time

from jaxplan.cli.main import main

# The tests' models are so small that optimising their programs takes longer than running them.
QUICK_COMPILES = {
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
}


def in_process(function, *arguments):
    """Starts a process that has imported jaxplan, which takes seconds, but not started JAX."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["jaxplan.methods.knowself.recipe", "jaxplan.cli.main", "tests.helpers"]
    )
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def wait_until(condition, process):
    while not condition():
        assert process.is_alive()
        time.sleep(0.001)


def run_commands(commands, environment, log):
    """For `in_process`. It exits as the first command that fails does, and prints to `log`."""
    os.environ.update(QUICK_COMPILES | environment)
    with open(log, "a", buffering=1) as sys.stdout:
        sys.stderr = sys.stdout
        for command in commands:
            if status := main(list(map(str, command))):
                sys.exit(status)
