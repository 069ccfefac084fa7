"""Holds out a fifth of a task's classes, and counts their texts that `min_confidence` turns away.

Each rule's threshold keeps 95% of the test texts of the other classes. The model is read from its
ONNX export. `other` fits again, with half of the held-out classes' training rows under that label.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orjson

import tlm_jax
from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading
from tlm_jax.read.tasks.reading import Task

_KEPT = 0.95


def _fit(
    task: Task, label_of: Callable[[str], str | None], folder: Path, flags: argparse.Namespace
) -> tlm_jax.Classifier:
    folder.mkdir(parents=True, exist_ok=True)
    for name, examples in task.splits.items():
        rows = ({"text": e.text, "label": label_of(str(e.label))} for e in examples)
        lines = (orjson.dumps(row) + b"\n" for row in rows if row["label"])
        (folder / f"{name}.jsonl").write_bytes(b"".join(lines))
    options = {"minutes": flags.minutes, "corpus": flags.corpus, "metric": "accuracy"}
    tlm_jax.fit(folder, workdir=f"{folder}-run", **options)
    tlm_jax.export_onnx(f"{folder}-run", f"{folder}-onnx", overwrite=True)
    return tlm_jax.load(f"{folder}-onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--corpus")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument(
        "--cases", nargs="+", choices=("held_out", "other"), default=["held_out", "other"]
    )
    flags = parser.parse_args()
    task = reading.read_task(flags.task, schema.TaskOptions())
    labels = task.scheme.labels
    unknown = np.random.default_rng(0).permutation(labels)[: len(labels) // 5].tolist()
    as_other = dict.fromkeys(unknown) | dict.fromkeys(unknown[::2], "other")
    texts = [example.text for example in task.splits["test"]]
    truth = [example.label for example in task.splits["test"]]
    is_known = ~np.isin(truth, unknown)
    kinds = {"all": unknown, "labelled other": unknown[::2], "never met": unknown[1::2]}
    timing.print_header("model", "rule", *(f"% turned away, {kind}" for kind in kinds))
    for case in flags.cases:
        names = as_other if case == "other" else dict.fromkeys(unknown)
        model = _fit(
            task, lambda label, names=names: names.get(label, label), flags.out / case, flags
        )
        readings = model.all_readings(texts)
        is_other = np.array(model.labels)[readings.argmax(1)] == "other"
        rules = {"probability": readings.max(1), "confidence": model.confidences(texts, readings)}
        for rule, sureness in rules.items():
            sureness = np.where(is_other, -1, sureness)
            is_away = (sureness < np.quantile(sureness[is_known], 1 - _KEPT)) | is_other
            shares = (100 * is_away[np.isin(truth, its)].mean() for its in kinds.values())
            timing.print_row([case, rule, *(f"{share:.1f}" for share in shares)])


if __name__ == "__main__":
    main()
