"""Fits the best model that your minutes allow, and never a worse one on dev than a linear model.

    tlm fit tickets.csv --minutes 10 --corpus 'archive/*.jsonl.zst'

Run the same command again to continue.
"""

import time
from argparse import Namespace
from typing import Any

from tlm_jax.commands import cli, console
from tlm_jax.runtime import allocator

_NAMES = {"linear": "linear model"}


def _verdict(results: dict[str, Any]) -> str:
    intervals = results["intervals"]
    split = intervals["split"]
    baseline = results["baseline"][split]
    if results["choice"] == "linear":
        return "That is the linear model's own score."
    low, high = intervals["gap"]
    chance = "could be chance" if low <= 0 <= high else "is more than chance"
    return (
        f"The linear model scores {baseline:.1f}. The gap of {results[split] - baseline:+.1f} "
        f"({low:+.1f} to {high:+.1f}) {chance}."
    )


def summary(results: dict[str, Any]) -> str:
    from tlm_jax.scoring.results import headline, remarks

    lines = [f"{results['task']}: {results['metric']} on {results['examples']['dev']:,} dev rows"]
    for name, score in results["candidates"].items():
        kept = "  kept" if name == results["choice"] else ""
        lines.append(f"  {_NAMES.get(name, name):<13}{score:6.1f}{kept}")
    return "\n".join([*lines, *remarks(results), *headline(results), _verdict(results)])


def add_flags(parser: cli.Parser) -> None:
    parser.usage = "%(prog)s TASK [flags]"
    parser.add_argument("task", metavar="TASK", help="A labelled file, or a folder of splits.")
    parser.flag("minutes", "For the whole command. 10 if not given.", type=float)
    parser.flag("corpus", "Unlabelled text, or an INDEX. It may be repeated.", action="append")
    parser.flag("corpus_column", "Its column of text; found by name if not given.", default="")
    parser.flag("metric", "What to choose by. macro_f1 or pearson if not given.")
    parser.flag("workdir", "The RUN folder. runs/TASK if not given.")
    parser.flag("seed", "Seeds the network.", type=int)
    parser.flag("repeat", "A finished RUN of fit, whose choices are taken in place of measuring.")
    parser.switch("overwrite", "Replace what is in --workdir.")
    cli.add_task_flags(parser)


def run(flags: Namespace) -> None:
    began = time.monotonic()
    allocator.keep_freed_memory()
    from tlm_jax.fitting import starting

    order = starting.Order(
        corpus=flags.corpus,
        corpus_column=flags.corpus_column,
        minutes=flags.minutes,
        metric=flags.metric,
        seed=flags.seed,
        workdir=flags.workdir,
        repeat=flags.repeat,
        overwrite=flags.overwrite,
        began=began,
    )
    workdir, results = starting.fit_files(flags.task, cli.given_task_flags(flags), order)
    report = " Open report.html there." if results["network"] else ""
    console.show(f"The run is in {workdir}.{report}\n{summary(results)}")
