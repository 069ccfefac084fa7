"""Writes a model as a folder that stock transformers loads, with its tokenizer and a model card."""

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.inference import exporting


def main() -> None:
    parser = cli.Parser(__doc__)
    cli.add_model_flags(parser)
    parser.flag("out", "The folder to write.", required=True)
    parser.flag(
        "head", "mlm is the joint stage's encoder.", choices=exporting.HEADS, default="classifier"
    )
    parser.switch("overwrite", "Replace an earlier export.")
    flags = parser.parse_args()
    exporting.export_hf(**vars(flags))
    cli.show(f"The model is in {flags.out}.")


if __name__ == "__main__":
    cli.run(main)
