"""TensorFlow runs in a process of its own, as it and PyTorch do not always share one."""

import json
import subprocess
import sys

import pytest

from tests.support import read_jsonl
from tlm_jax.records import tfrecord
from tlm_jax.records.store import Records

SCRIPT = """
import json, sys
import tlm_jax.records.tfrecord  # its schema must not clash with TensorFlow's
import tensorflow as tf

ours, events, theirs = sys.argv[1:]
shapes = {"input_ids": tf.io.RaggedFeature(tf.int64), "label": tf.io.FixedLenFeature([1], tf.int64)}
parsed = [tf.io.parse_single_example(record, shapes) for record in tf.data.TFRecordDataset(ours)]
scalars = [
    (value.tag, event.step, value.simple_value)
    for event in tf.compat.v1.train.summary_iterator(events)
    for value in event.summary.value
]
example = tf.train.Example()
example.features.feature["input_ids"].int64_list.value.extend([2, 70000, -1])
example.features.feature["label"].float_list.value.append(0.25)
with tf.io.TFRecordWriter(theirs) as writer:
    writer.write(example.SerializeToString())
    writer.write(b"")
print(json.dumps([[[row[name].numpy().tolist() for name in shapes] for row in parsed], scalars]))
"""


def test_tensorflow_reads_our_records_and_events_and_we_read_its(records, run, tmp_path):
    paths = (
        next(records.glob("tasks/*/dev-*.tfrecord")),
        next(run.glob("tensorboard/*")),
        tmp_path / "tf",
    )
    parsed, scalars = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, *paths]))
    dev = Records(records).tasks[0].splits["dev"]
    assert parsed == [[dev[i].tokens, dev[i].label] for i in range(7)]
    logged = {
        r["step"]: r["task_mlm_loss"]
        for r in read_jsonl(run / "metrics.jsonl")
        if "task_mlm_loss" in r
    }
    assert {
        step: value for tag, step, value in scalars if tag == "joint/task_mlm_loss"
    } == pytest.approx(logged)
    read = [tfrecord.decode(payload) for payload in tfrecord.payloads(paths[2].read_bytes())]
    assert read == [{"input_ids": [2, 70000, -1], "label": [0.25]}, {}]
