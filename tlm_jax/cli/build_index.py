"""Cuts a corpus into passages and indexes them for BM25.

    tlm build-index --corpus 'corpus/*.jsonl' --out INDEX

Run it again to continue a build that was stopped.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.config.schema import CorpusOptions
from tlm_jax.jobs import data_steps


def add_flags(parser: parsing.Parser) -> None:
    parser.paths("corpus", "Files, folders, globs, URLs, tfds:NAME or wikipedia:GB.", required=True)
    parser.flag("out", "The INDEX folder.", required=True)
    parser.flag(
        "max_words", f"Longest passage, {CorpusOptions.max_words} if not given; 0 keeps rows whole."
    )
    parser.flag("text_column", "A name, or a number from 0. Found by name if not given.")
    parser.flag("encoding", "The files' encoding. Detected if not given.")
    parser.flag("sheet", "The sheet of each workbook. The active one if not given.")
    parser.flag("shard_mb", "Text in a shard. It does not change what is selected.", type=float)
    parser.switch("append", "Add these files to a finished index.")
    parser.switch("skip_bad_files", "Leave out files that cannot be read.")
    parsing.add_work_flags(parser)


def run(flags: Namespace) -> None:
    counts = data_steps.build_index(**vars(flags))
    console.show(
        f"Indexed {counts['passages']:,} passages ({counts['text_bytes'] / 1e6:,.1f} MB) from "
        f"{len(counts['files']):,} files, in {len(counts['shards']):,} shards."
    )
    for reason in counts["skipped"].values():
        console.show(f"Skipped: {reason}")
