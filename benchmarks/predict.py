"""Prediction beside the transformers pipeline, on the same exported model, at its best batch size.

Both are timed from texts to labels with the model loaded and warm. The pipeline is also tried with
the texts sorted by length, which spares it padding.
"""

from tlm_jax.network.runtime import allocator

allocator.keep_freed_memory()  # as tools/predict.py does

import argparse
import functools
import tempfile

import transformers

import tlm_jax
from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", required=True)
    parser.add_argument("--task", required=True, help="its training texts are classified")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    texts = [
        example.text
        for example in reading.read_task(flags.task, schema.TaskOptions()).splits["train"]
    ]
    with tempfile.TemporaryDirectory() as folder:
        tlm_jax.export_hf(flags.run, folder)
        ours = tlm_jax.load(folder)
        pipeline = transformers.pipeline("text-classification", folder, truncation=True)
        sample = texts[:: max(1, len(texts) // 256)]
        for own, other in zip(ours.predict(sample), pipeline(sample, batch_size=16), strict=True):
            if abs(own["probabilities"][other["label"]] - other["score"]) > 1e-4:
                raise SystemExit("The probabilities differ.")
        trials = {
            size: functools.partial(pipeline, sample, batch_size=size)
            for size in (1, 8, 16, 32, 64, 128)
        }
        tried = timing.take_turns(trials, 1)
        best = min(tried, key=tried.get)
        ours.predict(texts)
        contenders = {
            "ours": lambda: ours.predict(texts),
            f"pipeline, batch {best}": lambda: pipeline(texts, batch_size=best),
            f"pipeline, batch {best}, sorted": lambda: pipeline(
                sorted(texts, key=len), batch_size=best
            ),
        }
        seconds = timing.take_turns(contenders, flags.rounds)
    timing.print_header("engine", "texts a second", "ours over it")
    for name, time in seconds.items():
        timing.print_row([name, f"{len(texts) / time:,.0f}", f"{time / seconds['ours']:.2f}×"])


if __name__ == "__main__":
    main()
