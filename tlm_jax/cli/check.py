"""Says whether this machine or slice is ready to train, and how fast it is. Exits 1 if it is not.

    tlm check --workdir gs://BUCKET

Start it on every host, as you would the main job. Paste its output into a bug report.
"""

import json
import sys
from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parser.switch("json", "Print JSON, in which `ok` is the answer.")
    parser.flag("workdir", "Where to try saving, such as gs://BUCKET. All hosts must share it.")
    parsing.add_host_flags(parser)


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    from tlm_jax.network.runtime import hosts
    from tlm_jax.study.readiness import checklist

    findings = checklist.run(
        flags.workdir or "",
        lambda: hosts.start(flags.coordinator, flags.num_processes, flags.process_id),
    )
    if not findings["ok"] or hosts.is_leader():
        console.show(json.dumps(findings, indent=2) if flags.json else checklist.as_text(findings))
    if not findings["ok"]:
        sys.exit(1)
