"""Trains a text classifier by task-driven language modelling, from raw text to a test score.

    tlm train --config cpu --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

`python -m tlm_jax.main` is the same job. Run the same command again to continue.
"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tlm_jax.commands import cli, console
from tlm_jax.config import loading, tracking
from tlm_jax.runtime import allocator


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def results_table(results: dict[str, Any]) -> str:
    from tlm_jax.scoring.results import headline, remarks

    tasks = list(results.get("tasks", {"": results}).values())
    width = max(4, *(len(task["task"]) for task in tasks))
    lines = [f"{'task':<{width}}  {'metric':<9}{'dev':>8}{'test':>8}"]
    for task in tasks:
        scores = "".join(f"{_score(task[split]):>8}" for split in ("dev", "test"))
        lines.append(f"{task['task']:<{width}}  {task['metric']:<9}{scores}")
        if baseline := task.get("baseline"):
            scores = "".join(f"{_score(baseline[split]):>8}" for split in ("dev", "test"))
            lead = task["dev"] - baseline["dev"]
            outcome = f"the network leads on dev by {lead:.2f}" if lead > 0 else "not beaten on dev"
            lines.append(f"{'  linear model':<{width + 11}}{scores}  ({outcome})")
        lines += [f"  {line}" for line in (*remarks(task), *headline(task))]
    cost = "{tokens:,} tokens, {flops:.2e} FLOPs, {seconds:,.0f} s of training".format_map(results)
    return "\n".join([*lines, cost])


def _default_workdir(config: str) -> str:
    file, _, argument = config.partition(":")
    words = [Path(file).stem, *argument.split(",")]
    return "runs/" + "-".join(filter(None, words))


def add_flags(parser: cli.Parser) -> None:
    cli.add_config_flags(parser)
    parser.flag("workdir", "The RUN folder, local or gs://. runs/CONFIG if not given.")
    parser.switch("overwrite", "Train afresh, and replace data that other inputs made.")
    cli.add_host_flags(parser)


def run(flags: Namespace) -> None:
    config = tracking.as_config(loading.load_request(flags.config, flags.overrides))
    workdir = flags.workdir or _default_workdir(flags.config)

    allocator.keep_freed_memory()
    from tlm_jax.pipeline import job
    from tlm_jax.runtime import devices, hosts

    devices.prepare()
    hosts.start(flags.coordinator, flags.num_processes, flags.process_id)
    results = job.train(config, workdir, overwrite=flags.overwrite)
    if hosts.is_leader():
        console.show(f"{results_table(results)}\nThe run is in {workdir}. Open report.html there.")
