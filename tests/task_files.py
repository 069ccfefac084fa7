"""Small task files that differ only in how their labels are written."""

import collections
import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import write_jsonl
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading

NAMES = ("fruit", "tools", "birds")
SETS = [("fruit",), ("tools",), ("birds",), ("fruit", "tools"), ("birds", "tools")] * 6
TEXTS = [f"note number {i} of the heap" for i in range(1000)]


def read(path, **options):
    return reading.read_task(str(path), schema.TaskOptions(**options))


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def as_csv(folder, cells):
    return write_csv(folder / "all.csv", ("text", "label"), zip(TEXTS, cells, strict=False))


def as_jsonl(folder, cells):
    rows = [{"text": text, "label": cell} for text, cell in zip(TEXTS, cells, strict=False)]
    return write_jsonl(folder / "all.jsonl", rows)


def write_hub_parquet(path, texts, labels, names):
    feature = {"names": list(names), "_type": "ClassLabel"}
    if isinstance(labels[0], list):
        feature = {"feature": feature, "_type": "Sequence"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(pa.table({"text": texts, "label": labels}, metadata=metadata), path)
    return path


def examples_in(task):
    return [example for part in task.splits.values() for example in part]


def labels_in(task):
    """In the order of `TEXTS`, and so of the file."""
    by_text = {example.text: example.label for example in examples_in(task)}
    return [by_text[text] for text in TEXTS if text in by_text]


def counts_in(task):
    return collections.Counter(example.label for example in examples_in(task))


def bits(names):
    return [int(name in names) for name in NAMES]
