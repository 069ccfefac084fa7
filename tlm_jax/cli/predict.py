"""Writes a label and probabilities, or spans, for each row of a file of any size, in order.

    tlm predict --run RUN --input texts.csv --out labels.csv --keep id

With no --input and no --out, it is a filter in a pipe.
"""

from argparse import Namespace

from tlm_jax.cli import parsing
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("input", "A table, or one text a line. - is standard input.", default="-")
    parser.flag(
        "out", "A .jsonl, .csv or .parquet file. - is JSON Lines on standard output.", default="-"
    )
    parser.flag("keep", "Columns of the input to copy, such as an id, with commas.", default="")
    parser.flag("top_k", "Give only so many classes' probabilities, the largest first.", type=int)
    parser.flag("min_confidence", "From 0 to 1. A less sure label or span is left out.", type=float)
    parser.flag("explain", "Give so many words or phrases that decided each answer.", type=int)
    parser.switch("overwrite", "Replace --out.")
    parsing.add_task_flags(parser, ("text_column", "pair_column", "encoding", "sheet"))


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    from tlm_jax.model import loading, predicting
    from tlm_jax.model.input_files import InputFiles
    from tlm_jax.model.model import check_answer_options

    options = flags.top_k, flags.min_confidence, flags.explain
    check_answer_options(*options)
    found = predicting.find_inputs(flags.input, flags.out, flags.overwrite)
    predicting.check_spares(found, [flags.run, flags.vocabulary], flags.out)
    model = loading.load(flags.run, vocabulary=flags.vocabulary)
    inputs = InputFiles(found, model, parsing.task_options(flags), flags.keep)
    predicting.write_predictions(model, inputs, flags.out, *options)
