"""Scores several models on the same rows, and says whether their gaps are more than chance.

    tlm compare runs/old runs/new --task labelled.csv

Each is compared with the first. A row that any of them was trained on is left out.
"""

import json
from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.kinds import METRICS
from tlm_jax.network.runtime import allocator
from tlm_jax.read.tasks.splits import SPLITS


def add_flags(parser: parsing.Parser) -> None:
    parser.usage = "%(prog)s RUN RUN… --task FILE [flags]"
    text = "Runs, ONNX folders or Hugging Face models."
    parser.add_argument("models", metavar="RUN", nargs="+", help=text)
    parser.flag("task", "A folder of splits, or one labelled file.", required=True)
    parser.flag("split", "The split to score.", choices=SPLITS)
    parser.flag("metric", "That of the first model if not given.", choices=METRICS)
    parser.switch("json", "Print JSON, which has every row that flipped.")
    parsing.add_task_flags(parser, parsing.SCORING_FLAGS)


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    from tlm_jax.study import comparing, comparison_text

    options = parsing.task_options(flags)
    report = comparing.compare(flags.models, flags.task, flags.split, flags.metric, options)
    console.show(json.dumps(report, indent=2) if flags.json else comparison_text.as_text(report))
