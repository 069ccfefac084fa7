"""The `tlm` command: lists the commands, and imports only the one that is asked for."""

import difflib
import importlib.metadata
import sys
import tomllib
from pathlib import Path

from tlm_jax.cli import console
from tlm_jax.errors import TlmError
from tlm_jax.store import clock, privacy

GROUPS = {
    "Train a model": {
        "fit": "Give it a labelled file and some minutes, and get a model.",
        "train": "Go from raw text to a classifier and its test score.",
        "sweep": "Compare settings over several seeds.",
    },
    "Use a model": {
        "predict": "Label each row of a file.",
        "embed": "Give each row of a file a vector.",
        "serve": "Answer requests for predictions over HTTP.",
        "export-hf": "Write a folder that transformers loads.",
        "export-onnx": "Write a folder that onnxruntime serves.",
    },
    "Judge and improve a model": {
        "evaluate": "Score it on labelled text.",
        "compare": "Say whether one model is better than another.",
        "suggest": "Pick the rows that are most worth labelling next.",
        "report": "Draw a run's report.html again.",
        "attention": "Draw its attention heads, and count their kinds.",
    },
    "Prepare the data step by step (train does all three)": {
        "build-index": "Cut a corpus into passages and index them.",
        "select-data": "Find the passages that resemble a task's texts.",
        "write-records": "Tokenize a task and its selection.",
    },
    "Get ready for a large run": {
        "check": "Say whether this machine is ready, and how fast it is.",
        "plan": "Say what a config will cost, with no data.",
    },
}
COMMANDS = [name for group in GROUPS.values() for name in group]


def _overview() -> str:
    lines = ["usage: tlm COMMAND [flags]"]
    for purpose, group in GROUPS.items():
        lines.append(f"\n{purpose}:")
        lines += [f"  {name:<15}{summary}" for name, summary in group.items()]
    lines.append("\n`tlm COMMAND --help` gives flags and an example; `tlm --version`, the version.")
    return "\n".join(lines)


def _version() -> str:
    """A checkout gives its own version, whether or not some other one is installed."""
    file = Path(__file__).parents[2] / "pyproject.toml"
    project = tomllib.loads(file.read_text("utf-8")).get("project", {}) if file.exists() else {}
    if project.get("name") == "tlm-jax":
        return f"tlm {project['version']}"
    return f"tlm {importlib.metadata.version('tlm-jax')}"


def _launch(words: list[str]) -> None:
    first, *arguments = words or ["--help"]
    name = first.replace("_", "-")
    if name in ("-h", "--help"):
        console.show(_overview())
    elif name == "--version":
        console.show(_version())
    elif name in COMMANDS:
        from tlm_jax.cli import parsing  # it loads NumPy, which the overview does without

        command = importlib.import_module(f"tlm_jax.cli.{name.replace('-', '_')}")
        parser = parsing.Parser(name, command.__doc__)
        command.add_flags(parser)
        parser.add_argument("--version", action="version", version=_version())
        with privacy.job():
            command.run(parser.read(arguments))
    else:
        close = difflib.get_close_matches(name.lower(), [*COMMANDS, "--help", "--version"], n=1)
        hint = f"Did you mean {close[0]}?" if close else "See tlm --help."
        raise TlmError(f"There is no command {first}. {hint}")


def main(command: str = "") -> None:
    """Runs that command, or else the one that the first argument names."""
    words = [command, *sys.argv[1:]] if command else sys.argv[1:]
    with clock.of_command():
        console.run(lambda: _launch(words))
