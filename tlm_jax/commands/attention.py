"""Draws a model's attention heads on a sentence, and counts their kinds over a task's split.

A head is positional if at least 90% of its rows peak on an adjacent token. It is vertical if over
90% peak on [CLS], [SEP] or a full stop.
"""

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.io import progress, storage
from tlm_jax.report import attention_heads, plots
from tlm_jax.runtime import devices
from tlm_jax.tasks import reading, splits


def main() -> None:
    parser = cli.Parser(__doc__)
    cli.add_model_flags(parser)
    parser.flag("out", "A .png file for the grid of layers and heads.", default="")
    parser.flag("sentence", "The text of the grid.", default=attention_heads.PAPER_SENTENCE)
    parser.switch("overwrite", "Replace --out.")
    parser.flag("task", "Count the kinds of head over this task.")
    parser.flag("split", "The split to count over.", choices=splits.SPLITS, default="dev")
    cli.add_task_flags(parser)
    flags = parser.parse_args()
    if not (flags.out.lower().endswith(".png") or (flags.task and not flags.out)):
        raise TlmError("Give --out FILE.png, --task, or both.")
    if flags.out and storage.exists(storage.resolve(flags.out)) and not flags.overwrite:
        raise TlmError(f"{flags.out} exists. Pass --overwrite to replace it.")
    task = flags.task and reading.read_task(flags.task, TaskOptions(**cli.task_options(flags)))
    if task and flags.split not in task.splits:
        raise TlmError(f"{flags.task} has no {flags.split} split.")

    devices.prepare()
    model = model_loading.open_with_vocabulary(flags.run, flags.vocabulary)
    inspector = attention_heads.Inspector(model, model.weights())
    if flags.out:
        tokens, maps = inspector.maps(flags.sentence)
        picture = plots.attention_grid(maps, progress.excerpt(" ".join(tokens), 100))
        storage.write_bytes(storage.resolve(flags.out), picture)
    if task:
        texts = [example.whole_text for example in task.splits[flags.split]]
        cli.show(attention_heads.as_text(inspector.shares(texts)))


if __name__ == "__main__":
    cli.run(main)
