"""Draws a model's attention heads on a sentence, and counts their kinds over a task's split.

    tlm attention --run RUN --out heads.png --task TASK

A head is positional if at least 90% of its rows peak on an adjacent token. It is vertical if over
90% peak on [CLS], [SEP] or a full stop.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.errors import TlmError
from tlm_jax.read.tasks import reading, splits
from tlm_jax.store import progress, storage


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_model_flags(parser)
    parser.flag("out", "A .png file for the grid of layers and heads.", default="")
    parser.flag("sentence", "The text of the grid. The paper's sentence if not given.")
    parser.switch("overwrite", "Replace --out.")
    parser.flag("task", "Count the kinds of head over this task.")
    parser.flag("split", "The split to count over.", choices=splits.SPLITS, default="dev")
    parsing.add_task_flags(parser)


def run(flags: Namespace) -> None:
    from tlm_jax.jobs.report import attention_heads, plots
    from tlm_jax.model import loading
    from tlm_jax.network.runtime import devices

    if not (flags.out.lower().endswith(".png") or (flags.task and not flags.out)):
        raise TlmError("Give --out FILE.png, --task, or both.")
    if flags.out and storage.exists(storage.resolve(flags.out)) and not flags.overwrite:
        raise TlmError(f"{flags.out} exists. Pass --overwrite to replace it.")
    task = flags.task and reading.read_task(flags.task, parsing.task_options(flags))
    if task and flags.split not in task.splits:
        raise TlmError(f"{flags.task} has no {flags.split} split.")

    devices.prepare()
    model = loading.open_network(flags.run, flags.vocabulary)
    inspector = attention_heads.Inspector(model, model.network.weights())
    if flags.out:
        sentence = attention_heads.PAPER_SENTENCE if flags.sentence is None else flags.sentence
        tokens, maps = inspector.maps(sentence)
        picture = plots.attention_grid(maps, progress.excerpt(" ".join(tokens), 100))
        storage.write_bytes(storage.resolve(flags.out), picture)
    if task:
        texts = [example.whole_text for example in task.splits[flags.split]]
        console.show(attention_heads.as_text(inspector.shares(texts)))
