"""Says what a config will cost: parameters, tokens, FLOPs, memory and hours. It needs no data.

    tlm plan --config tpu --topology v5e:4x4 --price 1.20

With --topology it lays the mesh out on those chips, estimates whether a step fits in their memory,
and names a smaller machine that would do. If libtpu is installed, it also compiles the real step.
"""

import json
from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.config import loading, settling


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_config_flags(parser)
    parser.flag("topology", "A TPU slice (v5e:4x4, v4:2x2x2), h100:NODESxGPUS or a100:NODESxGPUS.")
    parser.flag("slices", "The number of TPU slices of that topology.", type=int, default=1)
    parser.switch("no_compile", "Do not compile the step, even if libtpu is installed.")
    parser.flag("utilisation", "Assumed share of peak speed.", type=float, default=0.4)
    parser.flag("labels", "The number of classes to assume.", type=int, default=2)
    parser.flag("price", "Of one chip for an hour, in any currency. It adds the cost.", type=float)
    parser.switch("json", "Print JSON.")


def run(flags: Namespace) -> None:
    from tlm_jax.study import plan_text, planning

    settings = settling.settled(loading.load_settings(flags.config, flags.overrides))
    facts = planning.plan(
        settings,
        flags.topology,
        flags.utilisation,
        flags.labels,
        slices=flags.slices,
        compile_step=not flags.no_compile,
        price=flags.price,
    )
    console.show(json.dumps(facts, indent=2) if flags.json else plan_text.as_text(facts))
