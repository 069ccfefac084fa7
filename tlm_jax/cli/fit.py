"""Fits the best model that your minutes allow, and never a worse one on dev than a linear model.

    tlm fit tickets.csv --minutes 10 --corpus 'archive/*.jsonl.zst'

Run the same command again to continue.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parser.usage = "%(prog)s TASK [MORE…] [flags]"
    parser.add_argument("task", metavar="TASK", help="A labelled file, or a folder of splits.")
    text = "Further labelled files, such as those of suggest. Their rows join train."
    parser.add_argument("more", metavar="MORE", nargs="*", help=text)
    parser.flag("minutes", "For the whole command. 10 if not given.", type=float)
    parser.flag("corpus", "Unlabelled text, or an INDEX. It may be repeated.", action="append")
    parser.flag("corpus_column", "Its column of text; found by name if not given.", default="")
    parser.flag("init_from", "A pretrained model to fine-tune, in place of a new network.")
    parser.flag("metric", "What to choose by. macro_f1, pearson or f1 if not given.")
    parser.flag("workdir", "The RUN folder. runs/TASK if not given.")
    parser.flag("seed", "Seeds the network.", type=int)
    parser.flag("repeat", "A finished RUN of fit, whose choices are taken in place of measuring.")
    parser.switch("overwrite", "Replace what is in --workdir.")
    parsing.add_task_flags(parser)
    parsing.add_host_flags(parser)


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    from tlm_jax.cli import summaries
    from tlm_jax.fitting.fit import fit
    from tlm_jax.network.runtime import hosts

    hosts.start(flags.coordinator, flags.num_processes, flags.process_id)
    shared = *parsing.TASK_FLAGS, *parsing.HOST_FLAGS
    own = {name: value for name, value in vars(flags).items() if name not in shared}
    results = fit(**own, **parsing.given_task_flags(flags))
    if hosts.is_leader():
        console.show(summaries.of_run(results, results["workdir"]))
