"""Batches built in bulk from TFRecord files, against batches built one token at a time."""

import os
import tempfile
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.records import plain_batches
from tests.records.plain_batches import CLS, PAD, SEP
from tlm_jax import TlmError, kinds
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.records import bulk_reading, store, streams, tfrecord
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record, RecordFiles, Records
from tlm_jax.store import storage

# Ids on both sides of each step in the width of a varint.
EDGES = [0, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21, 2**28 - 1]
WORDS = st.lists(st.sampled_from(EDGES) | st.integers(4, 40_000), max_size=70)
CLASSES = tuple(map(str, range(200)))
LABELS = {
    None: st.none(),
    "classification": st.integers(0, 199).map(lambda number: [number]),
    "multilabel": st.lists(st.integers(0, 199), max_size=4, unique=True),
    "regression": st.floats(-1024, 1024, width=32).map(lambda value: [value]),
}


def features(record):
    return {"input_ids": record.tokens} | ({} if record.label is None else {"label": record.label})


def stored(folder, rows, a_file=3):
    """The rows of features in TFRecord files, opened."""
    files = {}
    for first in range(0, len(rows), a_file):
        its_rows, path = rows[first : first + a_file], f"{folder}/{first}.tfrecord"
        frames = [tfrecord.frame(tfrecord.encode(row)) for row in its_rows]
        index = np.zeros(len(frames), store.INDEX_ENTRY)
        index["size"] = list(map(len, frames))
        index["offset"] = index["size"].cumsum() - index["size"]
        index["tokens"] = [len(row["input_ids"]) for row in its_rows]
        Path(path).write_bytes(b"".join(frames))
        np.save(store.index_of(path), index)
        files[f"{first}.tfrecord"] = {"index": storage.digest(index.tobytes())}
    return RecordFiles(str(folder), files)


def in_bulk_only():
    return mock.patch.object(RecordFiles, "__getitem__", side_effect=AssertionError("read singly"))


def assert_same(batch, wanted):
    for found, array in zip([*batch.rows, batch.examples, batch.targets], wanted, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


def lists(ragged):
    return [part.tolist() for part in np.split(ragged.values, ragged.lengths.cumsum()[:-1])]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", LABELS)
@settings(max_examples=25)
@given(data=st.data())
def test_batches_are_those_of_the_plain_reference(kind, packed, data):
    paired = bool(kind) and data.draw(st.booleans())
    texts = st.tuples(WORDS, WORDS).map(lambda t: [CLS, *t[0], SEP, *([*t[1], SEP] * paired)])
    records = data.draw(st.lists(st.builds(Record, texts, LABELS[kind]), min_size=1, max_size=12))
    scheme = kinds.KINDS[kind](CLASSES, paired) if kind else None
    if kind == "regression":
        scheme = kinds.KINDS[kind]((), paired, mean=0.3, deviation=1.7)
    layout = Layout(data.draw(st.sampled_from([7, 8, 33, 300])), packed, PAD, SEP, scheme)
    own = data.draw(st.lists(st.integers(0, 7), min_size=1, max_size=4))
    steps = [0, 1, 2, 3, 4, 5, 6, 3, 2**33]  # evenly, back as in a resumed run, and far ahead
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(streams, "_TOKENS_AT_ONCE", 3 * len(own) * layout.length),
        mock.patch.object(store, "_RECORDS_AT_ONCE", 5),
        in_bulk_only(),
    ):
        sources = stored(folder, list(map(features, records))), InMemory(records)
        every = [streams.stream(examples, layout, (5, 1)) for examples in sources]
        with mock.patch.object(streams, "_PRELOADED_TOKENS", 0):
            every.append(streams.stream(sources[0], layout, (5, 1)))
        for step in steps:
            rows = [8 * step + row for row in own]
            wanted = plain_batches.batch(records, layout, (5, 1), rows)
            for stream in every:
                assert_same(stream.batch(rows), wanted)


def test_what_write_records_writes_is_read_in_bulk(records):
    opened = Records(records)
    for examples, labelled in (opened.external, False), (opened.tasks[0].splits["train"], True):
        wanted = [examples[number] for number in range(len(examples.lengths))]
        with in_bulk_only():
            tokens, labels = examples.read(np.arange(len(wanted)), labelled=labelled)
        assert lists(tokens) == [record.tokens for record in wanted]
        assert not labelled or lists(labels) == [record.label for record in wanted]


def test_records_on_both_sides_of_each_width_of_a_length_are_read_in_bulk(tmp_path):
    sizes = [*range(100, 130), *range(2**14 - 30, 2**14 + 2), 2**21]
    rows = [{"input_ids": [size % 100] * size, "label": [size]} for size in sizes]
    with in_bulk_only():
        tokens, labels = stored(tmp_path, rows).read(np.arange(len(rows)), labelled=True)
    assert lists(tokens) == [row["input_ids"] for row in rows]
    assert labels.values.tolist() == sizes


@pytest.mark.parametrize(
    "unusual",
    [
        {"label": [2], "input_ids": [5, 6]},
        {"input_ids": [5, 6], "in_train": [1], "label": [2]},
        {"other_ids": [9], "input_ids": [5, 6], "label": [2]},
        {"input_ids": [2**28, -1], "label": [2]},
        {"input_ids": [5, 6], "label": [0.5, 1.5]},
    ],
)
def test_a_record_of_another_layout_is_read_too(tmp_path, unusual):
    examples = stored(tmp_path, [{"input_ids": [7], "label": [1]}, unusual])
    tokens, labels = examples.read(np.array([1, 0]), labelled=True)
    assert lists(tokens) == [unusual["input_ids"], [7]]
    assert lists(labels) == [unusual["label"], [1]]


def test_a_host_with_no_example_in_its_rows_gets_a_blank_batch(tmp_path):
    layout = Layout(16, True, PAD, SEP, Multilabel(CLASSES, paired=True))
    examples = stored(tmp_path, [{"input_ids": [CLS, SEP, SEP], "label": [1]}])
    batch = layout.batch(examples, np.full((3, 2), -1, np.int32))
    assert (batch.rows.tokens == PAD).all() and (batch.examples == -1).all()
    assert not batch.rows.segments.any() and not batch.targets.any()


@pytest.mark.parametrize(("limit", "reads"), [(40, 1), (39, 3)])
def test_only_a_small_task_is_kept_in_memory(tmp_path, monkeypatch, limit, reads):
    monkeypatch.setattr(streams, "_PRELOADED_TOKENS", limit)
    examples = stored(tmp_path, [{"input_ids": [CLS, 7, 8, SEP], "label": [1]}] * 10)
    layout = Layout(8, False, PAD, SEP, Classification(CLASSES))
    with mock.patch.object(examples, "read", wraps=examples.read) as read:
        stream = streams.stream(examples, layout, (0,))
        assert not read.called
        for row in 5, 3, 1:
            stream.batch([row])
    assert read.call_count == reads


THREE = [{"input_ids": [CLS, 300 + number, SEP], "label": [number]} for number in range(3)]


def test_a_flipped_bit_in_any_byte_is_noticed_and_its_record_named(tmp_path):
    stored(tmp_path, THREE)
    whole = (tmp_path / "0.tfrecord").read_bytes()
    for place in range(len(whole)):
        examples, damaged = stored(tmp_path, THREE), bytearray(whole)
        damaged[place] ^= 1 << place % 8
        (tmp_path / "0.tfrecord").write_bytes(damaged)
        record = place // (len(whole) // 3)
        with pytest.raises(TlmError, match=rf"0\.tfrecord: record {record} is corrupt"):
            examples.read(np.array([2, 0, 1]), labelled=False)


@pytest.mark.parametrize("already_read", [False, True])
@pytest.mark.parametrize(("size", "record"), [(0, 0), (150, 2)])
def test_a_file_that_is_cut_short_is_named(tmp_path, already_read, size, record):
    examples = stored(tmp_path, THREE)
    if already_read:
        examples.read(np.arange(3), labelled=False)
    os.truncate(tmp_path / "0.tfrecord", size)
    with pytest.raises(TlmError, match=rf"0\.tfrecord: record {record} is truncated"):
        examples.read(np.arange(3), labelled=False)


@pytest.mark.parametrize("maps", [4, 1000])
def test_hundreds_of_files_are_read_and_none_is_left_open(tmp_path, monkeypatch, maps):
    monkeypatch.setattr(bulk_reading, "_MAPS", maps)
    examples = stored(tmp_path, [{"input_ids": [number]} for number in range(300)], a_file=1)
    numbers, before = np.random.default_rng(0).permutation(300), len(os.listdir("/dev/fd"))
    with in_bulk_only():
        tokens, _ = examples.read(numbers, labelled=False)
    assert tokens.values.tolist() == numbers.tolist()
    assert len(os.listdir("/dev/fd")) <= before


def test_even_steps_share_a_read_and_memory_does_not_grow_with_what_was_read(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_TOKENS_AT_ONCE", 8 * 2 * 128)
    examples = stored(tmp_path, [{"input_ids": [300] * 1000}] * 500, a_file=100)
    stream = streams.stream(examples, Layout(128, True, PAD, SEP), (0,))
    stream.batch([0, 1])
    with mock.patch.object(examples, "read", wraps=examples.read) as read:
        tracemalloc.start()
        for step in range(1, 1602):
            stream.batch([2 * step, 2 * step + 1])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert read.call_count == 1 + 1600 // 8
    assert peak < 1600 * 2 * 128 * 2  # the bytes of the tokens that were read
