"""Selects the union of each training text's top K passages, and prints a summary.

    tlm select-data --index INDEX --task TASK --top_k 50 --out SELECTION

With --selection in place of --index and --task, it takes a smaller K with no new search.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.config import checking
from tlm_jax.config.schema import SelectionOptions
from tlm_jax.errors import TlmError
from tlm_jax.jobs import data_steps
from tlm_jax.read import selected
from tlm_jax.select import scoring, selection
from tlm_jax.store import artifacts

_NO_EFFECT = {"engine": "tlm"}


def add_flags(parser: parsing.Parser) -> None:
    parser.flag("index", "The INDEX folder.")
    parser.paths("task", "A folder of splits, or one file. Several give the union of their hits.")
    parser.flag("selection", "A SELECTION with a larger K.")
    parser.flag("out", "The SELECTION folder.", required=True)
    parser.flag("top_k", "Passages for each query. Unset: enough for 25M tokens.")
    parser.flag("method", "random draws as many as bm25 would.", choices=("bm25", "random"))
    parser.flag("queries", "Whole texts, or their top 20 RAKE phrases.", choices=("text", "rake"))
    parser.flag(
        "overlap_words",
        "Leave out passages that hold a dev or test text, or so long a run of one; "
        f"{SelectionOptions.overlap_words} if not given, and 0 keeps them.",
    )
    parser.flag("seed", "Seeds a random selection.")
    parser.flag("engine", "rank_bm25 is a slow reference.", choices=selection.ENGINES)
    parser.flag("scoring", "okapi ranks as rank_bm25 does.", choices=scoring.SCORINGS)
    parsing.add_task_flags(parser)
    parsing.add_work_flags(parser)


def run(flags: Namespace) -> None:
    to_search = ("index", "task", "method", "queries", "overlap_words", "seed", "engine", "scoring")
    asks_search = any(
        getattr(flags, name) not in (None, _NO_EFFECT.get(name)) for name in to_search
    )
    if flags.selection and flags.top_k and not (asks_search or flags.beam_options):
        top_k = checking.checked("selection.top_k", flags.top_k)
        selection.narrow(flags.selection, top_k, flags.out, overwrite=flags.overwrite)
    elif flags.index and flags.task and not flags.selection:
        own = {k: v for k, v in vars(flags).items() if k not in ("selection", *parsing.TASK_FLAGS)}
        data_steps.select_data(**own, task_options=parsing.given_task_flags(flags))
    else:
        raise TlmError("Give --index and --task, or else only --selection, --top_k and --out.")
    console.show(selection.summary(artifacts.load(flags.out, selected.FORMAT)))
