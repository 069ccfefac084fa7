"""Picks the unlabelled rows that are most worth labelling, from a file of any size.

    tlm suggest --run RUN --input inbox.csv --rows 100 --out next.csv

Fill in the column `label`, and then run `tlm fit tickets.csv next.csv`.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("input", "A table, or one text a line. - is standard input.", default="-")
    parser.flag("rows", "How many to pick.", type=int, default=100)
    parser.flag("out", "A .csv file.", required=True)
    parser.flag("keep", "Columns of the input to copy, such as an id, with commas.", default="")
    parser.switch("overwrite", "Replace --out.")
    parsing.add_task_flags(parser, ("text_column", "pair_column", "encoding", "sheet"))


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    from tlm_jax.model import loading, predicting
    from tlm_jax.model.input_files import InputFiles
    from tlm_jax.study import suggesting

    suggesting.check_rows(flags.rows)
    found = predicting.find_inputs(flags.input, flags.out, flags.overwrite, (".csv",))
    predicting.check_spares(found, [flags.run, flags.vocabulary], flags.out)
    model = loading.load(flags.run, vocabulary=flags.vocabulary)
    inputs = InputFiles(found, model, parsing.task_options(flags), flags.keep)
    rows = suggesting.write(model, inputs, flags.rows, flags.out)
    console.show(
        f"{flags.out} has {rows:,} rows. Fill in its column `label`, and give it to `tlm fit` "
        "after the first file."
    )
