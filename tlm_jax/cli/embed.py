"""Writes a vector for each row of a file of any size, in order.

    tlm embed --run RUN --input texts.csv --out vectors.parquet --keep id

It is the vector that the task head reads. The model need not have such a head.
"""

from argparse import Namespace

from tlm_jax.cli import parsing
from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("input", "A table, or one text a line. - is standard input.", default="-")
    parser.flag("out", "A .parquet or .npy file.", required=True)
    parser.flag("keep", "Columns of the input to copy into Parquet, with commas.", default="")
    parser.switch("overwrite", "Replace --out.")
    parsing.add_task_flags(parser, ("text_column", "pair_column", "encoding", "sheet"))


def run(flags: Namespace) -> None:
    if flags.keep and flags.out.lower().endswith(".npy"):
        raise TlmError("A .npy file has no columns for --keep. Write a .parquet file.")
    allocator.keep_freed_memory()
    from tlm_jax.model import loading, predicting
    from tlm_jax.model.input_files import InputFiles

    found = predicting.find_inputs(flags.input, flags.out, flags.overwrite, (".parquet", ".npy"))
    predicting.check_spares(found, [flags.run, flags.vocabulary], flags.out)
    model = loading.open_whole(flags.run, flags.vocabulary)
    _ = model.width  # one with no network is refused before a file is written
    inputs = InputFiles(found, model, parsing.task_options(flags), flags.keep)
    predicting.write_vectors(model, inputs, flags.out)
