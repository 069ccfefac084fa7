"""Writes the whole model as a folder that onnxruntime and tokenizers alone can serve.

    tlm export-onnx --run RUN --out MODEL --int8

It checks the graph against predict, and scores it, on the run's dev or on that of --task.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("out", "The folder to write.", required=True)
    parser.switch("int8", "Round the weights to 8 bits, and say what that costs on dev.")
    parsing.add_member_flag(parser)
    parser.switch("overwrite", "Replace an earlier export.")
    parser.flag("task", "The task whose dev is scored, if not the run's own.", default="")
    parsing.add_task_flags(parser, [name for name in parsing.TASK_FLAGS if name != "kind"])


def run(flags: Namespace) -> None:
    from tlm_jax.model import exporting

    facts = exporting.export_onnx(
        flags.run,
        flags.out,
        int8=flags.int8,
        member=flags.member,
        task=flags.task,
        task_options=parsing.given_task_flags(flags),
        vocabulary=flags.vocabulary,
        overwrite=flags.overwrite,
    )
    console.show(f"The model is in {flags.out}. {exporting.onnx_summary(facts)}")
