"""The linear member, which reads token ids, beside the baseline, which reads raw text.

    python -m benchmarks.linear --vocabulary RUN --tasks SCIERC,macro_f1 SST2,accuracy

The member is fitted twice: with the vocabulary of a run that had a corpus, and with the task's own.
"""

import argparse

import numpy as np

from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.jobs import task_runs
from tlm_jax.model import mixing
from tlm_jax.model.linear import sizing
from tlm_jax.model.member import BASELINE, Chunk
from tlm_jax.model.scoring import results
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.read.tasks import reading
from tlm_jax.records import vocabulary, windows
from tlm_jax.records.vocabulary import Vocabulary


def scores(task: TaskData, tokenizer: Vocabulary | None) -> list[float]:
    model = sizing.fit(task.splits, task.metric, sizing.whole_size(task.splits), tokenizer)
    outputs = {}
    for name, split in task.held_out.items():
        chunk = Chunk(split.texts, tokenizer, windows.limit_for(0))
        outputs[name] = {BASELINE: model.outputs(chunk.tokens if tokenizer else chunk.texts)}
    mix = mixing.candidates(outputs["dev"], task.splits["dev"], task.metric, schema.Settings())
    found = results.plain_scores(
        task.splits, lambda name: mix[BASELINE].guess(task.scheme, outputs[name]), task.metric
    )
    return [found["dev"], found["test"]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--vocabulary", required=True)
    parser.add_argument("--tasks", nargs="+", required=True, help="each as PATH,METRIC")
    flags = parser.parse_args()
    given = vocabulary.find(flags.vocabulary)
    timing.print_header("task", "baseline", "the corpus's vocabulary", "the task's vocabulary")
    rows = []
    for path, metric in (entry.rsplit(",", 1) for entry in flags.tasks):
        read = reading.read_task(path, schema.TaskOptions())
        task = TaskData.of_task(read, metric)
        task = task.marked(task.sketch("train"), False)
        extended = vocabulary.with_characters(given, list(reading.training_texts([read])))
        own = task_runs.own_tokenizer([task])
        rows.append([scores(task, tokenizer) for tokenizer in (None, extended, own)])
        timing.print_row([task.name, *(f"{dev:.1f}, {test:.1f}" for dev, test in rows[-1])])
    timing.print_row(["mean", *(f"{dev:.1f}, {test:.1f}" for dev, test in np.mean(rows, 0))])


if __name__ == "__main__":
    main()
