"""How a command speaks: results on standard output, and one line for a user's mistake."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from tlm_jax.errors import StoppedError, TlmError
from tlm_jax.store import progress


def show(text: str) -> None:
    """Prints a result."""
    print(progress.printable(text), flush=True)


def _fail(message: str, status: int) -> NoReturn:
    print(progress.printable(message), file=sys.stderr, flush=True)
    sys.exit(status)


def run(command: Callable[[], None]) -> None:
    """Runs a command with progress on standard error, and turns errors into exit statuses."""
    progress.show()
    try:
        command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (TlmError, OSError) as error:
        _fail(f"error: {error}", 2)
    except StoppedError as stop:
        _fail(str(stop), 128 + signal.SIGTERM)
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again to continue.", 128 + signal.SIGINT)
