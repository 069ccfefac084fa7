"""Makes a SELECTION: by BM25, at random as a control, or from one with a larger K."""

import collections
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tlm_jax.config import schema
from tlm_jax.errors import NothingSelectedError, TlmError
from tlm_jax.read import model_files, selected
from tlm_jax.read.files import File
from tlm_jax.read.tasks.reading import Task, reader_settings, training_texts
from tlm_jax.select import overlap, query_batches, rake, search, union
from tlm_jax.select.index import Index
from tlm_jax.select.reference import Reference
from tlm_jax.select.union import HitUnion, KeptPassages
from tlm_jax.store import artifacts, progress, runners, storage
from tlm_jax.store.progress import log

ENGINES = ("tlm", "rank_bm25")
_EXAMPLES = 3


def _digest_texts(texts: Sequence[str]) -> str:
    parts = [storage.digest(texts[start : start + 1000]) for start in range(0, len(texts), 1000)]
    return f"{len(texts)} texts with hash {storage.digest(parts)}"


def _write_parts(path: str, parts: Iterable[KeptPassages], total: int) -> dict[str, Any]:
    counts: collections.Counter[str] = collections.Counter()
    sources: collections.Counter[str] = collections.Counter()
    files: dict[str, Any] = {}
    with progress.bar("select", total, "shard") as bar:
        for table, duplicates, leaks in parts:
            size = pc.sum(pc.binary_length(table["text"])).as_py() or 0
            counts.update(passages=len(table), text_bytes=size, duplicates=duplicates, leaks=leaks)
            sources.update(dict(x.values() for x in pc.value_counts(table["source"]).to_pylist()))
            if len(table):
                name = f"part-{len(files):05d}.parquet"
                with storage.writing(f"{path}/{name}") as file:
                    pq.write_table(
                        table,
                        file,
                        compression="zstd",
                        use_dictionary=["source"],
                        write_statistics=["rank"],
                        write_page_checksum=True,
                    )
                    files[name] = file.tell()
            bar.update()
    if not files:
        for name in ("work", artifacts.MANIFEST):  # so that other inputs may use this folder
            storage.remove(f"{path}/{name}")
        raise NothingSelectedError(
            "Nothing was selected: no passage shares a word with a training text, or all that do "
            "overlap dev or test. Check that the corpus is in the task's language."
        )
    return {**counts, "sources": dict(sources.most_common(100)), "files": files}


def _query_report(
    index: Index, searched: Sequence[query_batches.QueryBatch], examples: int
) -> dict[str, Any]:
    texts = [text for batch in searched for text in batch.texts]
    copies = np.concatenate([batch.copies for batch in searched])
    best = np.concatenate([batch.best_hits() for batch in searched])
    found = np.flatnonzero(best)
    shown = found[:: max(1, len(found) // _EXAMPLES)][:examples]
    pairs = zip(shown.tolist(), search.passages_of(best[shown]).tolist(), strict=True)
    return {
        "queries": int(copies.sum()),
        "queries_with_no_hit": int(copies[best == 0].sum()),
        "examples": [
            {
                "query": progress.excerpt(texts[i], 300),
                "passage": progress.excerpt(index.text(n), 300),
            }
            for i, n in pairs
        ],
    }


def _local(path: str, scratch: str) -> str:
    if not storage.is_remote(path):
        return path
    copy = f"{scratch}/{os.path.basename(path)}"
    storage.filesystem(path).get_file(path, copy)
    return copy


def select(
    index: Index,
    tasks: Sequence[Task],
    options: schema.SelectionOptions,
    out: storage.PathLike,
    resources: runners.Resources,
    *,
    seed: int = 0,
    engine: str = "tlm",
    scoring: str = "lucene",
    recipe: str = "",
    overwrite: bool = False,
) -> artifacts.Folder:
    """Selects the union of each training text's top K. Dev and test only ever remove passages."""
    assert options.top_k
    k = options.top_k
    is_random = options.method == "random"
    texts = list(training_texts(tasks))
    held_out = overlap.held_out_texts(tasks, options.overlap_words)
    settings = {
        "method": options.method,
        "top_k": k,
        "queries": options.queries,
        "overlap_words": options.overlap_words,
        "engine": engine,
        "scoring": scoring,
        "seed": seed if is_random else None,
        **reader_settings(tasks),
    }
    inputs = {
        "index": index.fingerprint,
        "task (train)": _digest_texts(texts),
        "task (dev and test)": _digest_texts(held_out),
    }
    reference = Reference(index, resources.spare_bytes) if engine == "rank_bm25" else None
    with artifacts.writing(
        out, selected.FORMAT, settings, inputs, recipe=recipe, overwrite=overwrite
    ) as folder:
        work = f"{folder.path}/work"
        if folder.finished:
            log.info("The selection %s is already finished.", folder.path)
        else:
            if options.queries == "rake":
                texts = [rake.query(text) for text in texts]
            searched = query_batches.search_all(
                index, texts, k, work, resources, scoring, reference
            )
            with tempfile.TemporaryDirectory() as scratch:
                files = [_local(f"{batch.path}.hits.npy", scratch) for batch in searched]
                guard = overlap.for_index(index, held_out, options.overlap_words)
                hits = HitUnion(index, files, guard, resources)
                if is_random:
                    hits = union.random_control(hits, seed, scratch)
                counts = _write_parts(folder.path, hits.kept(), len(index.shards))
            counts["guarded_against"] = overlap.identity(held_out, options.overlap_words)
            corpus = {f"corpus_{key}": index.counts[key] for key in ("passages", "text_bytes")}
            report = _query_report(index, searched, 0 if is_random else _EXAMPLES)
            folder = folder.finish(counts | corpus | report)
        folder.remove_scratch()
    return folder


def narrow(
    source: storage.PathLike, k: int, out: storage.PathLike, *, overwrite: bool = False
) -> artifacts.Folder:
    """Keeps a selection's passages that rank below `k`, as a search with that K would."""
    wide = artifacts.load(source, selected.FORMAT)
    files = selected.files_of(wide)
    if k > wide.settings["top_k"]:
        raise TlmError(
            f"{wide.path} holds only the top {wide.settings['top_k']}. Search again for {k}."
        )
    if model_files.same_folder(storage.resolve(out), wide.path):
        raise TlmError("--out must differ from --selection.")
    settings = wide.settings | {"top_k": k}

    def better(file: File) -> KeptPassages:
        table = selected.read_part(wide, file)
        return KeptPassages(table.filter(pc.less(table["rank"], k)).combine_chunks(), 0, 0)

    with artifacts.writing(
        out, selected.FORMAT, settings, wide.inputs, overwrite=overwrite
    ) as folder:
        if folder.finished:
            folder.verify(folder.checksums)
            log.info("The selection %s is already finished.", folder.path)
            return folder
        counts = _write_parts(folder.path, map(better, files), len(files))
        # What the filters took out of the top K alone is no longer known.
        return folder.finish(wide.counts | counts | {"duplicates": None, "leaks": None})


def summary(folder: artifacts.Folder) -> str:
    counts = folder.counts
    settings = folder.settings
    passages = counts["passages"]
    sources = [f"{name} {n / passages:.0%}" for name, n in list(counts["sources"].items())[:5]]
    if len(counts["sources"]) > 5:
        sources.append("…")
    lines = [
        f"Selected {passages:,} passages ({counts['text_bytes'] / 1e6:,.1f} MB) by "
        f"{settings['method']} with K={settings['top_k']}: "
        f"{passages / counts['corpus_passages']:.1%} of the corpus.",
        f"Sources: {', '.join(sources)}",
        f"Queries: {counts['queries']:,}, of which {counts['queries_with_no_hit']:,} had no hit.",
    ]
    if counts["duplicates"] is not None:
        left_out = f"{counts['duplicates']:,} duplicate passages"
        if settings["overlap_words"]:
            left_out += f" and {counts['leaks']:,} that overlap dev or test"
        lines.append(f"Left out: {left_out}.")
    for example in counts["examples"]:
        for role, text in example.items():
            lines.append(f"  {role + ':':<9}{progress.excerpt(text, 88)}")
    return "\n".join(lines)
