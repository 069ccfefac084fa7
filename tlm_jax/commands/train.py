"""Trains a text classifier by task-driven language modelling, from raw text to a test score.

    python -m tlm_jax.main --config cpu --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

Any config key can be set with --config.KEY=VALUE. Run the same command again to continue.
"""

import sys
from pathlib import Path
from typing import Any

from tlm_jax.commands import cli
from tlm_jax.config import loading
from tlm_jax.runtime import allocator


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def results_table(results: dict[str, Any]) -> str:
    tasks = list(results.get("tasks", {"": results}).values())
    width = max(4, *(len(task["task"]) for task in tasks))
    lines = [f"{'task':<{width}}  {'metric':<9}{'dev':>8}{'test':>8}"]
    for task in tasks:
        scores = "".join(f"{_score(task[split]):>8}" for split in ("dev", "test"))
        line = f"{task['task']:<{width}}  {task['metric']:<9}{scores}"
        if "test_without_train_texts" in task:
            line += (
                f"  ({task['test_without_train_texts']:.2f} without the "
                f"{task['test_texts_in_train']} test texts that are in train)"
            )
        lines.append(line)
    cost = "{tokens:,} tokens, {flops:.2e} FLOPs, {seconds:,.0f} s of training".format_map(results)
    return "\n".join([*lines, cost])


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.flag(
        "config", "A file, or demo, cpu, gpu, tpu, finetune or paper:TASK,SCALE.", required=True
    )
    parser.flag("workdir", "The RUN folder, local or gs://. runs/CONFIG if not given.")
    parser.switch("overwrite", "Train afresh, and replace data that other inputs made.")
    parser.flag("coordinator", "HOST:PORT of the first host. A TPU slice and Slurm need none.")
    parser.flag("num_processes", "The number of hosts, with --coordinator.", type=int)
    parser.flag("process_id", "This host's number from 0, with --coordinator.", type=int)
    overrides, arguments = loading.split_overrides(sys.argv[1:])
    flags = parser.parse_args(arguments)
    config = loading.load_config(flags.config, overrides)
    file, _, argument = flags.config.partition(":")
    workdir = flags.workdir or "-".join(
        [f"runs/{Path(file).stem}", *filter(None, argument.split(","))]
    )

    allocator.keep_freed_memory()
    from tlm_jax.pipeline import (
        job,  # JAX takes seconds to import, and a wrong flag should not wait
    )
    from tlm_jax.runtime import devices, hosts

    devices.prepare()
    hosts.start(flags.coordinator, flags.num_processes, flags.process_id)
    results = job.train(config, workdir, overwrite=flags.overwrite)
    if hosts.is_leader():
        cli.show(f"{results_table(results)}\nThe run is in {workdir}. Open report.html there.")


if __name__ == "__main__":
    cli.run(main)
