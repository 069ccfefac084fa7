"""How flags are declared and read, and the flags that several commands share."""

import argparse
import difflib
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from tlm_jax.config import checking, loading
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import TlmError

HOST_FLAGS = ("coordinator", "num_processes", "process_id")
TASK_FLAGS = (
    "text_column",
    "pair_column",
    "label_column",
    "group_column",
    "date_column",
    "weight_column",
    "label_separator",
    "missing_labels",
    "encoding",
    "sheet",
    "kind",
    "split_seed",
)

# Those that apply to a task which a trained model is scored on.
SCORING_FLAGS = tuple(name for name in TASK_FLAGS if name not in ("kind", "weight_column"))


class _Once(argparse.Action):
    """Stores a flag's value, where argparse would drop the first of two without a word."""

    given: Any = None

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self.given not in (None, value):
            raise loading.given_twice(f"--{self.dest}", self.given, value)
        self.given = value
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Takes `--top-k` for `--top_k`, and reports a wrong flag like any other mistake."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            prog=f"tlm {command}",
            usage="%(prog)s [flags]",
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def flag(self, name: str, text: str, **options: Any) -> None:
        if options.get("required"):
            text += " (required)"
        elif options.get("default") not in (None, ""):
            text += " (default: %(default)s)"
        # A number or a choice names no input, and scripts override one by giving it again.
        if "type" not in options and "choices" not in options:
            options.setdefault("action", _Once)
        action = self.add_argument(f"--{name}", f"--{name.replace('_', '-')}", help=text, **options)
        action.option_strings = [f"--{name}"]  # the other spelling is still read, but is not shown

    def paths(self, name: str, text: str, *, required: bool = False) -> None:
        """A flag that takes several values, at once or by being repeated."""
        self.flag(name, text, nargs="+", action="extend", required=required, metavar="PATH")

    def switch(self, name: str, text: str) -> None:
        self.flag(name, text, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise TlmError(f"{message}. See {self.prog} --help.")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """The flags, with `overrides` beside a `config`, and `beam_options` beside a `runner`."""
        known = list(self._option_string_actions)
        extras: dict[str, Any] = {}
        if "--config" in known:
            extras["overrides"], arguments = loading.split_overrides(arguments)
            known += [f"--config.{key}" for key in checking.KEYS]
        # Before parsing, which would report a misspelt required flag as a missing one.
        self._check_spelling(arguments, known)
        flags, unknown = self.parse_known_args(arguments, argparse.Namespace(**extras))
        if unknown and not getattr(flags, "runner", ""):
            self.error(f"No flag takes {' '.join(unknown)}")
        for name in ("task", "selection"):
            if getattr(flags, name, None) and f"{name}.path" in extras.get("overrides", ()):
                raise TlmError(f"--{name} and --config.{name}.path name one thing. Give only one.")
        if "--runner" in known:
            flags.beam_options = unknown
        return flags

    def _check_spelling(self, arguments: Sequence[str], known: list[str]) -> None:
        given = [word.partition("=")[0] for word in arguments]
        uses_beam = "--runner" in known and "--runner" in given
        names = {flag[2:].replace("-", "_") for flag in known if flag != "-h"}
        for flag in given:
            if flag in known or not re.fullmatch(r"--?[A-Za-z][\w.-]*", flag):
                continue
            name = flag.lstrip("-").replace("-", "_").lower()
            if f"config.{name}" in names and name not in names:
                name = f"config.{name}"
            # Beam ignores what it does not know, so a near miss of ours is not passed on to it.
            close = difflib.get_close_matches(name, names, n=1, cutoff=0.85 if uses_beam else 0.5)
            if close:
                raise TlmError(f"There is no flag {flag}. Did you mean --{close[0]}?")
            if not uses_beam:
                self.error(f"There is no flag {flag}")


def add_config_flags(parser: Parser, default: str | None = None) -> None:
    text = f"A file, or {', '.join(loading.RECIPES)}, gpu:FLOPS or paper:TASK,SCALE."
    parser.flag("config", text, default=default, required=default is None)
    parser.epilog = "Any key of the config can be set with --config.KEY=VALUE."


def add_host_flags(parser: Parser) -> None:
    parser.flag("coordinator", "HOST:PORT of the first host. A TPU slice and Slurm need none.")
    parser.flag("num_processes", "The number of hosts, with --coordinator.", type=int)
    parser.flag("process_id", "This host's number from 0, with --coordinator.", type=int)


def add_task_flags(parser: Parser, names: Sequence[str] = TASK_FLAGS) -> None:
    """The flags that say how to read a task's files. Their names are keys of a config's `task`."""
    for name in names:
        parser.flag(name, checking.KEYS[f"task.{name}"].metadata["doc"])


def given_task_flags(flags: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(flags, name, None) for name in TASK_FLAGS}
    return {k: checking.checked(f"task.{k}", v) for k, v in given.items() if v is not None}


def task_options(flags: argparse.Namespace) -> TaskOptions:
    return TaskOptions(**given_task_flags(flags))


def add_model_flags(parser: Parser) -> None:
    parser.flag("run", "A RUN or checkpoint, or an ONNX or Hugging Face model.", required=True)
    parser.flag("vocabulary", "The vocabulary of a model that came without one.", default="")


def add_member_flag(parser: Parser) -> None:
    text = "Export the network alone, of a run that kept more."
    parser.flag("member", text, choices=("network",), default="")


def add_work_flags(parser: Parser, *, threads: bool = True) -> None:
    parser.switch("overwrite", "Replace what is in --out.")
    parser.flag("runner", "Run on this Apache Beam runner. Unknown flags go to Beam.", default="")
    if threads:
        parser.flag("threads", "0 takes every core.", type=int, default=0)
        parser.flag("memory_gb", "Bound on memory.", type=float, default=Settings().memory_gb)
