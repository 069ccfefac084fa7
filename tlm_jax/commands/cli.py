"""What every command shares: flag conventions, and one message for a user's mistake."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import StoppedError, TlmError
from tlm_jax.io import progress

TASK_FLAGS = (
    "text_column",
    "pair_column",
    "label_column",
    "label_separator",
    "encoding",
    "kind",
    "split_seed",
)


class Parser(argparse.ArgumentParser):
    """Takes `--top-k` for `--top_k`, and reports a wrong flag like any other mistake."""

    def __init__(self, description: str | None) -> None:
        super().__init__(
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def flag(self, name: str, text: str, **options: object) -> None:
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        if options.get("default") not in (None, ""):
            text += " (default: %(default)s)"
        self.add_argument(*spellings, dest=name, help=text, **options)  # type: ignore[arg-type]

    def paths(self, name: str, text: str, *, required: bool = False) -> None:
        """A flag that takes several values, at once or by being repeated."""
        self.flag(name, text, nargs="+", action="extend", required=required, metavar="PATH")

    def switch(self, name: str, text: str) -> None:
        self.flag(name, text, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise TlmError(f"{message}. See --help.")


def show(text: str) -> None:
    """Prints a result."""
    print(progress.printable(text), flush=True)


def _fail(message: str, status: int) -> NoReturn:
    print(progress.printable(message), file=sys.stderr, flush=True)
    sys.exit(status)


def run(command: Callable[[], None]) -> None:
    """Runs a command with progress on standard error, and turns errors into exit statuses."""
    progress.show()
    caveat = " Leave out --overwrite, which starts afresh." * ("--overwrite" in sys.argv)
    try:
        command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (TlmError, OSError) as error:
        _fail(f"error: {error}", 2)
    except StoppedError as stop:
        _fail(f"{stop}{caveat}", 128 + signal.SIGTERM)
    except KeyboardInterrupt:
        _fail(f"Interrupted. Run the same command again to continue.{caveat}", 128 + signal.SIGINT)


def add_task_flags(parser: Parser, names: Sequence[str] = TASK_FLAGS) -> None:
    """The flags that say how to read a task's files. Their names are keys of a config's `task`."""
    for name in names:
        parser.flag(name, checking.KEYS[f"task.{name}"].metadata["doc"])


def task_options(flags: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(flags, name, None) for name in TASK_FLAGS}
    return {k: checking.checked(f"task.{k}", v) for k, v in given.items() if v is not None}


def add_model_flags(parser: Parser) -> None:
    parser.flag("run", "A RUN, one of its checkpoints, or a Hugging Face model.", required=True)
    parser.flag("vocabulary", "The vocabulary of a model that came without one.", default="")


def add_work_flags(parser: Parser, *, threads: bool = True) -> None:
    parser.switch("overwrite", "Replace what is in --out.")
    parser.flag("runner", "Run on this Apache Beam runner. Unknown flags go to Beam.", default="")
    if threads:
        parser.flag("threads", "0 takes every core.", type=int, default=0)
        parser.flag("memory_gb", "Bound on memory.", type=float, default=Settings().memory_gb)
