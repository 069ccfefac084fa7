"""Writes a vector for each row of a file of any size, in order.

    tlm embed --run RUN --input texts.csv --out vectors.parquet --keep id

It is the vector that the task head reads. The model need not have such a head.
"""

from argparse import Namespace

from tlm_jax.commands import cli
from tlm_jax.errors import TlmError
from tlm_jax.runtime import allocator


def add_flags(parser: cli.Parser) -> None:
    cli.add_model_flags(parser)
    parser.flag("input", "A table, or one text a line. - is standard input.", default="-")
    parser.flag("out", "A .parquet or .npy file.", required=True)
    parser.flag("keep", "Columns of the input to copy into Parquet, with commas.", default="")
    parser.switch("overwrite", "Replace --out.")
    cli.add_task_flags(parser, ("text_column", "pair_column", "encoding", "sheet"))


def run(flags: Namespace) -> None:
    if flags.keep and flags.out.lower().endswith(".npy"):
        raise TlmError("A .npy file has no columns for --keep. Write a .parquet file.")
    allocator.keep_freed_memory()
    from tlm_jax.inference import embedding, predicting, vector_files
    from tlm_jax.inference.input_files import InputFiles

    found = predicting.find_inputs(flags.input, flags.out, flags.overwrite, vector_files.ENDINGS)
    predicting.check_spares(found, [flags.run, flags.vocabulary], flags.out)
    model = embedding.open_embedder(flags.run, flags.vocabulary)
    inputs = InputFiles(found, model.intake, cli.task_options(flags), flags.keep)
    vector_files.write(model, inputs, flags.out)
