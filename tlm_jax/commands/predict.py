"""Writes a label and probabilities for each row of a file of any size, in order."""

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.config.schema import TaskOptions
from tlm_jax.runtime import allocator


def main() -> None:
    parser = cli.Parser(__doc__)
    cli.add_model_flags(parser)
    parser.flag("input", "A table, or one text a line. - is standard input.", default="-")
    parser.flag("out", "A .jsonl or .csv file. - is JSON Lines on standard output.", default="-")
    parser.switch("overwrite", "Replace --out.")
    cli.add_task_flags(parser, ("text_column", "pair_column", "encoding"))
    flags = parser.parse_args()

    allocator.keep_freed_memory()
    from tlm_jax.inference import predicting
    from tlm_jax.inference.predictor import Predictor

    found = predicting.find_inputs(flags.input, flags.out, flags.overwrite)
    model = Predictor(flags.run, flags.vocabulary)
    predicting.predict_files(model, found, flags.out, TaskOptions(**cli.task_options(flags)))


if __name__ == "__main__":
    cli.run(main)
