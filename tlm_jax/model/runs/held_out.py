"""`held_out.parquet`: a RUN's dev and test rows as they were scored, for scoring them again."""

import io
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.runs.run import HELD_OUT_FILE, Run
from tlm_jax.model.scoring.split import Split, TaskData
from tlm_jax.records import originals
from tlm_jax.records.vocabulary import TextOrPair


def _table(name: str, split: Split) -> pa.Table:
    sides = zip(*split.texts, strict=True) if split.scheme.paired else [split.texts]
    texts = [pa.array(side, pa.large_string()) for side in sides]
    labels: Any = split.labels or [None] * len(split)
    return pa.table(
        dict(zip(("text", "text_pair"), texts, strict=False))
        | {
            "split": [name] * len(split),
            "label": pa.array(labels, pa.list_(pa.float64())),
            "trained_on": split.trained_on,
        }
    )


def write(run: Run, task: TaskData) -> None:
    dev = task.splits["dev"]
    table = pa.concat_tables(_table(name, split) for name, split in task.held_out.items())
    facts = {"unseen": dev.unseen, "as_published": dev.as_published}
    table = table.replace_schema_metadata({"facts": json.dumps(facts)})
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    run.write(HELD_OUT_FILE, file.getvalue())


def _rows(run: Run, name: str) -> pa.Table | None:
    """Returns None for a run of format 4 or lower, and for one whose file is gone."""
    if not run.has(HELD_OUT_FILE):
        return None
    table = originals.from_bytes(run.read(HELD_OUT_FILE))
    return table.filter(pa.array(np.array(table["split"]) == name))


def texts(run: Run, name: str) -> list[TextOrPair]:
    table = _rows(run, name)
    return originals.texts(table) if table else []


def labelled(run: Run, name: str, scheme: Scheme) -> Split | None:
    """Returns None if the run lacks the split, or its labels."""
    table = _rows(run, name)
    if not table or table["label"].null_count:
        return None
    facts = json.loads(table.schema.metadata[b"facts"])
    labels = table["label"].to_pylist()
    return Split(
        scheme,
        originals.texts(table),
        [list(map(int, label)) for label in labels] if scheme.labels else labels,
        tuple(facts["unseen"]),
        np.array(table["trained_on"]),
        as_published=facts["as_published"],
    )
