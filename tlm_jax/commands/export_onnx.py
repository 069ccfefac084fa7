"""Writes a classifier as a folder that onnxruntime and tokenizers alone can serve.

    tlm export-onnx --run RUN --out MODEL --int8

It scores what it wrote on dev, which it finds in the run's records or in --task.
"""

from argparse import Namespace

from tlm_jax.commands import cli, console


def add_flags(parser: cli.Parser) -> None:
    cli.add_model_flags(parser)
    parser.flag("out", "The folder to write.", required=True)
    parser.switch("int8", "Round the weights to 8 bits, and say what that costs on dev.")
    parser.switch("overwrite", "Replace an earlier export.")
    parser.flag("task", "The task whose dev is scored, if not the run's own.", default="")
    cli.add_task_flags(parser, [name for name in cli.TASK_FLAGS if name != "kind"])


def run(flags: Namespace) -> None:
    from tlm_jax.inference import exporting

    facts = exporting.export_onnx(
        flags.run,
        flags.out,
        int8=flags.int8,
        task=flags.task,
        task_options=cli.given_task_flags(flags),
        vocabulary=flags.vocabulary,
        overwrite=flags.overwrite,
    )
    console.show(f"The model is in {flags.out}. {exporting.onnx_summary(facts)}")
