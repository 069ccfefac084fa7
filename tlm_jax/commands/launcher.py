"""The `tlm` command, which runs the main job or a tool with no checkout."""

import runpy
import sys

from tlm_jax.commands import cli
from tlm_jax.config.loading import shipped_dir
from tlm_jax.errors import TlmError


def _launch() -> None:
    folder = shipped_dir("tools")
    tools = {path.stem.replace("_", "-"): path for path in sorted(folder.glob("[a-z]*.py"))}
    usage = f"usage: tlm {{{','.join(['train', *tools])}}} [flags]. Each one takes --help."
    name = sys.argv.pop(1).replace("_", "-") if sys.argv[1:] else "--help"
    if name in ("-h", "--help"):
        print(usage)
    elif name == "train":
        runpy.run_module("tlm_jax.main", run_name="__main__")
    elif name in tools:
        sys.path.insert(0, str(folder))
        runpy.run_path(str(tools[name]), run_name="__main__")
    else:
        raise TlmError(f"There is no command '{name}'; {usage}")


def main() -> None:
    cli.run(_launch)
