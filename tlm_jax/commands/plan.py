"""Says what a config will cost: parameters, tokens, FLOPs, disk and hours. It needs no data.

With --topology it lays the mesh out on those chips. For TPUs it also compiles the real training
step, on any Linux machine, and says whether that fits in each chip's memory. The config takes
--config.KEY=VALUE flags.
"""

import json
import sys

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.config import checking, loading
from tlm_jax.pipeline import plan_text, planning


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.flag("config", "A config file, or the name of a shipped one.", required=True)
    parser.flag(
        "topology",
        "A TPU slice, such as v5e:4x4 or v4:2x2x2, or h100:NODESxGPUS, or a100 likewise.",
    )
    parser.flag("slices", "The number of TPU slices of that topology.", type=int, default=1)
    parser.switch("no_compile", "Only lay out the mesh, which needs no libtpu.")
    parser.flag(
        "utilisation",
        "Assumed share of peak speed.",
        type=float,
        default=0.4,
    )
    parser.flag("labels", "The number of classes to assume.", type=int, default=2)
    parser.switch("json", "Print JSON.")
    overrides, arguments = loading.split_overrides(sys.argv[1:])
    flags = parser.parse_args(arguments)
    settings = checking.freeze(loading.load_config(flags.config, overrides))
    facts = planning.plan(
        settings,
        flags.topology,
        flags.utilisation,
        flags.labels,
        slices=flags.slices,
        compile_step=not flags.no_compile,
    )
    cli.show(json.dumps(facts, indent=2) if flags.json else plan_text.as_text(facts))


if __name__ == "__main__":
    cli.run(main)
