"""Says whether this machine or slice is ready to train, and how fast it is. Exits 1 if it is not.

Start it on every host, as you would the main job. Paste its output into a bug report.
"""

import json
import sys

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.runtime import allocator


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.switch("json", "Print JSON, in which `ok` is the answer.")
    parser.flag("workdir", "Where to try saving, such as gs://BUCKET. All hosts must share it.")
    parser.flag("coordinator", "HOST:PORT of the first host. A TPU slice and Slurm need none.")
    parser.flag("num_processes", "The number of hosts, with --coordinator.", type=int)
    parser.flag("process_id", "This host's number from 0, with --coordinator.", type=int)
    flags = parser.parse_args()

    allocator.keep_freed_memory()
    from tlm_jax.readiness import checklist
    from tlm_jax.runtime import hosts

    findings = checklist.run(
        flags.workdir or "",
        lambda: hosts.start(flags.coordinator, flags.num_processes, flags.process_id),
    )
    if not findings["ok"] or hosts.is_leader():
        cli.show(json.dumps(findings, indent=2) if flags.json else checklist.as_text(findings))
    if not findings["ok"]:
        sys.exit(1)


if __name__ == "__main__":
    cli.run(main)
