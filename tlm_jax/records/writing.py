"""Writes RECORDS: the selected text and the tasks as TFRecords of token ids."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import count_names
from tlm_jax.read import sources
from tlm_jax.read.files import File
from tlm_jax.read.selected import Selected
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.reading import Task, labels_of, reader_settings, training_texts
from tlm_jax.records import (
    casing,
    originals,
    prompts,
    store,
    stored_vocabulary,
    tfrecord,
    vocabulary,
    word_vectors,
    words,
)
from tlm_jax.records.vocabulary import TextOrPair, Vocabulary
from tlm_jax.records.word_cache import WordCache
from tlm_jax.records.word_vectors import WordVectors
from tlm_jax.store import artifacts, notes, progress, runners, storage
from tlm_jax.store.progress import log

FILE_CHARS = 32 << 20  # of text in one TFRecord file
_PART_BYTES = 32 << 20  # of stored selection for one worker
_BATCH_CHARS = 1 << 20
_DEV_CHARS = 1 << 18  # to measure the share of unknown tokens on
_SAMPLE_CHARS = 12 << 20  # of selected text, and of the tasks, to train a vocabulary on
_TAGGED_AT_ONCE = 1024  # texts
_OVERHEAD_CHARS = 16  # counted for each record, so that a file of empty texts ends too


class _Item(NamedTuple):
    """Holds what becomes one record: a text, and its features other than the tokens."""

    text: TextOrPair
    features: dict[str, Sequence[Any]]


class _Encoded(NamedTuple):
    """Holds framed records end to end, with each one's size in bytes and length in tokens."""

    data: bytes
    sizes: list[int]
    lengths: list[int]


class VectorSource(NamedTuple):
    """Names the vectors' `size` and their corpus's hash. `learn` counts them, when needed."""

    size: int
    corpus: str
    learn: Callable[[], tuple[Vocabulary, WordVectors]]
    selected_mb: float = 0.0


def _no_progress(count: int) -> None:
    """Stands in for a progress bar's `update`."""


def _runs(items: Iterable[_Item], chars: int) -> Iterator[Iterator[_Item]]:
    """Cuts a stream into runs of about `chars` characters."""
    seen = 0

    def run_number(item: _Item) -> int:
        nonlocal seen
        number = seen // chars
        texts = [item.text] if isinstance(item.text, str) else item.text
        seen += _OVERHEAD_CHARS + sum(map(len, texts))
        return number

    return (run for _, run in itertools.groupby(items, run_number))


def _encode(items: Sequence[_Item], tokens: WordCache) -> _Encoded:
    rows = tokens.encode([item.text for item in items])
    records = [
        tfrecord.frame(tfrecord.encode({"input_ids": row, **item.features}))
        for row, item in zip(rows, items, strict=True)
    ]
    return _Encoded(b"".join(records), list(map(len, records)), list(map(len, rows)))


def _write_files(
    prefix: str,
    items: Iterable[_Item],
    tokens: Vocabulary,
    advance: Callable[[int], Any] = _no_progress,
) -> None:
    """Writes `PREFIX-N.tfrecord` and its index, for each N that is not there yet."""
    encode = functools.partial(_encode, tokens=WordCache(tokens))
    for number, run in enumerate(_runs(items, FILE_CHARS)):
        path = f"{prefix}-{number:05d}.tfrecord"
        if notes.reusable(store.index_of(path), path):
            advance(sum(1 for _ in run))
            continue
        sizes: list[int] = []
        lengths: list[int] = []
        batches = map(list, _runs(run, _BATCH_CHARS))
        with notes.writing(path) as file:
            # Tokenizing takes every core, so a second thread is only there to frame records.
            for encoded in runners.map_threads(encode, batches, 2):
                file.write(encoded.data)
                sizes += encoded.sizes
                lengths += encoded.lengths
                advance(len(encoded.sizes))
        index = np.zeros(len(sizes), store.INDEX_ENTRY)
        index["offset"] = np.cumsum(sizes) - sizes
        index["size"] = sizes
        index["tokens"] = lengths
        notes.write_array(store.index_of(path), index)


def _write_part(
    part: tuple[int, Sequence[File]],
    out: str,
    selected: Selected,
    advance: Callable[[int], Any] = _no_progress,
) -> None:
    number, files = part
    items = (_Item(text, {}) for text in selected.texts(files))
    tokens = vocabulary.from_file(f"{out}/{vocabulary.FILE}")
    _write_files(f"{out}/external/part-{number:05d}", items, tokens, advance)


def _write_external(out: str, selected: Selected, resources: runners.Resources) -> None:
    parts = list(enumerate(sources.group(selected.files, _PART_BYTES)))
    write = functools.partial(_write_part, out=out, selected=selected)
    if resources.runner:
        runners.run_on_beam("Records", write, parts, resources, f"{out}/external")
        return
    with progress.bar("records", selected.passages, "passage") as bar:
        for part in parts:
            write(part, advance=bar.update)


def _token_tags(
    task: Task, split: str, encoded: Sequence[Sequence[float]], tokens: Vocabulary
) -> Iterator[list[int]]:
    """Yields the labels of a task of entities. Its spans themselves are among the `originals`."""
    for start in range(0, len(encoded), _TAGGED_AT_ONCE):
        texts = [example.text for example in task.splits[split][start : start + _TAGGED_AT_ONCE]]
        found = words.tokenized(texts, tokens, task.scheme)
        yield from words.token_tags(found, encoded[start : start + _TAGGED_AT_ONCE], task.scheme)


def _write_task(out: str, task: Task, tokens: Vocabulary) -> dict[str, Any]:
    every_label = [e.label for part in task.splits.values() for e in part if e.label is not None]
    targets, unseen = task.scheme.encode(every_label)
    target_of = dict(zip(every_label, targets, strict=True))
    for split, examples in task.splits.items():
        leaks = task.in_train(split) if split != "train" else [False] * len(examples)
        items: list[_Item] = []
        encoded = [target_of[example.label] for example in examples if example.label is not None]
        if task.scheme.marks_spans and encoded:
            encoded = list(_token_tags(task, split, encoded, tokens))
        labels = iter(encoded)
        for (text, pair, label), in_train in zip(examples, leaks, strict=True):
            features: dict[str, Sequence[Any]] = {"in_train": [1]} if in_train else {}
            if label is not None:
                features["label"] = next(labels)
            items.append(_Item(text if pair is None else (text, pair), features))
        _write_files(f"{out}/tasks/{task.name}/{split}", items, tokens)
    originals.write(out, task)
    hashes = np.unique(known.hashes_of(example.texts for example in task.splits["train"]))
    notes.write_bytes(f"{out}/tasks/{task.name}/{known.HASHES_FILE}", hashes.tobytes())
    counts = count_names(example.label for example in task.splits["train"])
    sample = tokens.encode(_thinned((e.whole_text for e in task.splits["dev"]), _DEV_CHARS))
    return {
        "scheme": task.scheme.to_json(),
        "fingerprint": task.fingerprint,
        "columns": task.columns,
        "reading": task.reading,
        "unseen_labels": unseen,
        "class_counts": [counts[name] for name in task.scheme.labels],
        "examples": {split: len(examples) for split, examples in task.splits.items()},
        "unknown_share": float(np.mean(np.concatenate(sample) == tokens.unknown)),
    }


def _thinned(texts: Iterable[str], chars: int) -> list[str]:
    """Keeps every n-th text, for the least power of two that leaves at most `chars` of text."""
    kept = []
    size = 0
    stride = 1
    for number, text in enumerate(texts):
        if number % stride == 0:
            kept.append(text)
            size += len(text)
            if size > chars and len(kept) > 1:
                kept = kept[::2]
                stride *= 2
                size = sum(map(len, kept))
    return kept


def _rows_of_spans(tasks: Sequence[Task]) -> list[casing.Labelled]:
    """Returns the training rows of those tasks that mark spans."""
    rows = []
    for task in (task for task in tasks if task.scheme.marks_spans):
        train = task.splits["train"]
        labels = zip(train, task.scheme.encode(labels_of(train))[0], strict=True)
        rows += [(task.scheme, example.text, label) for example, label in labels]
    return rows


def _train_vocabulary(tasks: Sequence[Task], selected: Selected | None, size: int) -> Vocabulary:
    log.info("Training a vocabulary of %d pieces.", size)
    sample = _thinned(training_texts(tasks), _SAMPLE_CHARS)
    if selected:
        sample += _thinned(selected.texts(), _SAMPLE_CHARS)
    tokens = vocabulary.train(sample, size)
    return casing.cased(tokens, rows)[0] if (rows := _rows_of_spans(tasks)) else tokens


def _write_vectors(
    out: str, source: VectorSource, tasks: Sequence[Task], extend: bool
) -> Vocabulary:
    """Writes the word vectors, and returns their vocabulary.

    With `extend`, the vocabulary gains the characters that only the tasks have, and for spans case.
    """
    tokens, vectors = source.learn()
    texts = _thinned(training_texts(tasks), _SAMPLE_CHARS)
    if extend:
        tokens = vocabulary.with_characters(tokens, texts)
    if extend and (rows := _rows_of_spans(tasks)):
        vectors = vectors.padded(tokens.size)
        tokens, sources = casing.cased(tokens, rows)
        vectors = casing.vectors_for(tokens, sources, vectors)
    ids, _ = WordCache(tokens).pieces(pa.array(texts))
    vectors.with_tasks(np.bincount(ids, minlength=tokens.size)).save(out)
    return tokens


def _describe_file(path: str) -> dict[str, Any]:
    index = storage.read_array(store.index_of(path))
    return {
        "records": len(index),
        "tokens": int(index["tokens"].sum()),
        "bytes": int(index["size"].sum()),
        "checksum": storage.checksum(path),
        "index": storage.digest(index.tobytes()),
    }


def _describe_files(out: str, task_names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns the facts of every TFRecord file, by its path within the folder."""
    subfolders = ["external"] + [f"tasks/{name}" for name in task_names]
    names = [
        f"{subfolder}/{name}"
        for subfolder in subfolders
        for name in storage.names(f"{out}/{subfolder}")
        if name.endswith(".tfrecord")
    ]
    facts = runners.map_threads(_describe_file, (f"{out}/{name}" for name in names), 4)
    return dict(zip(names, facts, strict=True))


def write(
    tasks: Sequence[Task],
    selected: Selected | None,
    tokens: Vocabulary | int,
    out: storage.PathLike,
    resources: runners.Resources,
    *,
    overlap_words: int,
    vectors: VectorSource | None = None,
    recipe: str = "",
    overwrite: bool = False,
) -> artifacts.Folder:
    """Writes the records with a vocabulary, or with one of that size trained on their text.

    `overlap_words` is that of the guard which `selected` and the vectors' corpus have passed.
    """
    settings: dict[str, Any] = {
        "vocabulary": f"{tokens} trained pieces" if isinstance(tokens, int) else tokens.hash,
        "top_k": selected.top_k if selected else None,
    }
    settings |= reader_settings(tasks)
    if not isinstance(tokens, int) and (prompt := prompts.of(tokens)):
        settings["prompt"] = prompt
    if vectors:
        settings["vectors"] = {"size": vectors.size, "corpus": vectors.corpus}
        settings["vectors"] |= {"selected_mb": vectors.selected_mb} if vectors.selected_mb else {}
    fingerprints = {task.name: task.fingerprint for task in tasks}
    inputs = {
        "selection": selected.fingerprint if selected else None,
        "task": fingerprints if len(tasks) > 1 else tasks[0].fingerprint,
    }
    if selected and next(selected.texts(), None) is None:
        raise TlmError(f"The selection is empty: there is no text in {selected.files[0].path}.")
    with artifacts.writing(
        out, store.FORMAT, settings, inputs, recipe=recipe, overwrite=overwrite
    ) as folder:
        if folder.finished:
            if (stored := folder.counts.get("overlap_words", overlap_words)) != overlap_words:
                change = f"selection.overlap_words was {stored}, and is now {overlap_words}"
                raise artifacts.mismatch(folder, [change])
            log.info("The records %s are already finished.", folder.path)
            return folder
        counts = _fill(folder.path, tasks, selected, tokens, resources, vectors)
        leaks = sum(map(len, selected.leaks.values())) if selected else 0
        return folder.finish(counts | {"overlap_words": overlap_words, "leaks": leaks})


def _fill(
    out: str,
    tasks: Sequence[Task],
    selected: Selected | None,
    tokens: Vocabulary | int,
    resources: runners.Resources,
    vectors: VectorSource | None,
) -> dict[str, Any]:
    """Writes what the folder lacks, and returns its counts."""
    first_files = [vocabulary.FILE, word_vectors.FILE] if vectors else [vocabulary.FILE]
    if not notes.reusable(*(f"{out}/{name}" for name in first_files)):
        for name in (vocabulary.FILE, "external", "tasks"):  # a new vocabulary may have other ids
            storage.remove(f"{out}/{name}")
        if vectors:
            tokens = _write_vectors(out, vectors, tasks, extend=isinstance(tokens, int))
        elif isinstance(tokens, int):
            tokens = _train_vocabulary(tasks, selected, tokens)
        stored_vocabulary.save(tokens, out)
    tokens = vocabulary.from_file(f"{out}/{vocabulary.FILE}")
    described = {task.name: _write_task(out, task, tokens) for task in tasks}
    if selected:
        _write_external(out, selected, resources)
    files = _describe_files(out, described)
    external = [facts for name, facts in files.items() if name.startswith("external/")]
    counts = {
        "vocabulary": tokens.hash,
        "vocabulary_size": tokens.size,
        "external": {key: sum(f[key] for f in external) for key in ("records", "tokens")},
        "selections": selected.summaries if selected else (),
        "tasks": described,
        "files": files,
    }
    if vectors:
        checksum = storage.checksum(f"{out}/{word_vectors.FILE}")
        counts["vectors"] = {"size": vectors.size, "checksum": checksum}
    return counts


def summary(folder: artifacts.Folder) -> str:
    counts = folder.counts
    lines = [
        f"Records: {counts['external']['records']:,} selected passages "
        f"({counts['external']['tokens']:,} tokens), vocabulary of {counts['vocabulary_size']:,}."
    ]
    for name, task in counts["tasks"].items():
        sizes = ", ".join(f"{count:,} {split}" for split, count in task["examples"].items())
        lines.append(f"  {name}: {sizes}; {task['unknown_share']:.2%} of dev's tokens are unknown.")
    return "\n".join(lines)
