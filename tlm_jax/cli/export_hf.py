"""Writes a model as a folder that stock transformers loads, with its tokenizer and a model card.

    tlm export-hf --run RUN --out MODEL

The weights are written as safetensors.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("out", "The folder to write.", required=True)
    heads = ("classifier", "mlm")
    parser.flag("head", "mlm is the joint stage's encoder.", choices=heads, default="classifier")
    parsing.add_member_flag(parser)
    parser.switch("overwrite", "Replace an earlier export.")


def run(flags: Namespace) -> None:
    from tlm_jax.model import exporting

    scores = exporting.export_hf(**vars(flags))
    console.show(f"The model is in {flags.out}.{exporting.hf_summary(scores)}")
