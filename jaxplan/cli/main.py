"""The `jaxplan` command. Results go to standard output and progress to standard error."""

import atexit
import os
import sys
import traceback
from collections.abc import Sequence

from jaxplan.cli.arguments import parse
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import noting_warnings, show_progress
from jaxplan.core.run_state import fresh_run
from jaxplan.core.signals import Terminated, stop_on_signals
from jaxplan.core.terminal import printable
from jaxplan.rollout.workers import all_workers

_MISTAKE, _FAILURE, _INTERRUPTED, _TERMINATED = 2, 1, 130, 143


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the process's own command, and sees to it that the process ends."""
    # Otherwise `transformers` warns that PyTorch is missing, which jaxplan does not need.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    show_progress()
    if argv is not None:
        return _run(argv)
    sys.excepthook = lambda _, error, __: _print("".join(traceback.format_exception(error)))
    status = _run(sys.argv[1:])
    if any(worker.is_busy for worker in all_workers()):
        # Python would wait for any pool of threads that the hung call has started.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        with stop_on_signals(), fresh_run(), noting_warnings():
            arguments = parse(argv)
            arguments.command(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (JaxplanError, OSError) as error:
        _print(f"jaxplan: {error}")
        mistakes = (InputError, PermissionError, NotADirectoryError, FileNotFoundError)
        return _MISTAKE if isinstance(error, mistakes) else _FAILURE
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        from jaxplan.cli.memory import advice_after  # Other commands start without JAX.

        cause, advice = str(error).partition("\n")[0], advice_after(error, argv[0], arguments)
        _print(
            f"jaxplan: the devices ran out of memory ({cause}). What was saved is kept. {advice}"
        )
        return _FAILURE
    except Terminated:
        _print("jaxplan: stopped by SIGTERM. The same command goes on from here.")
        return _TERMINATED
    except KeyboardInterrupt:
        _print("\njaxplan: interrupted. The same command goes on from here.")
        return _INTERRUPTED
    return 0


def _print(failure: str) -> None:
    print(printable(failure.rstrip()), file=sys.stderr, flush=True)
