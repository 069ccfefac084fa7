"""Scores a model on labelled text, and shows its worst classes and what it confuses.

    tlm evaluate --run RUN --task labelled.csv

Of a folder of splits it scores test, or dev if test has no labels. It scores all of a single file,
unless that is the one that the run was trained on, of which it scores the same test rows.
"""

import json
from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.read.tasks.splits import SPLITS


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("task", "A folder of splits, or one labelled file.", required=True)
    parser.flag("split", "The split to score.", choices=SPLITS)
    parser.switch("json", "Print JSON.")
    parsing.add_task_flags(parser, parsing.SCORING_FLAGS)


def run(flags: Namespace) -> None:
    from tlm_jax.model import loading
    from tlm_jax.model.scoring import evaluating, evaluation_text

    model = loading.load(flags.run, vocabulary=flags.vocabulary)
    report = evaluating.evaluate(model, flags.task, flags.split, parsing.task_options(flags))
    console.show(json.dumps(report, indent=2) if flags.json else evaluation_text.as_text(report))
