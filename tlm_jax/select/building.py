"""Builds an INDEX, continues one, or adds files to one."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.read import sources, tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File, UnreadableFileError
from tlm_jax.select import index, indexing, shards
from tlm_jax.select.analyser import Analyser
from tlm_jax.select.indexing import CorpusPart, Indexer
from tlm_jax.store import (
    artifacts,
    checksums,
    locking,
    notes,
    privacy,
    progress,
    replacing,
    runners,
    storage,
)
from tlm_jax.store.progress import log

DEFAULT_SHARD_MB = 32.0
_MAX_PASSAGES = 2**32 - 1
_MEMORY_FOR_A_SHARD = 10  # times its text


def _is_empty(file: File, indexer: Indexer) -> bool:
    try:
        with tables.open_table(file, indexer.columns) as table:
            return not any(row.text for row in table.rows)
    except UnreadableFileError:  # the build reports it, and keeps its work
        return False
    except TlmError:
        if indexer.skip_bad_files:
            return False
        raise


def _check_readable(files: CorpusPart, indexer: Indexer) -> None:
    """Finds an empty corpus or a wrong column name before anything is written."""
    if all(_is_empty(file, indexer) for file in files):
        raise TlmError(f"The corpus is empty: there is no text in {next(iter(files)).path}.")


def _accept_mended_files(files: dict[str, str], indexer: Indexer) -> None:
    stored = artifacts.load(indexer.path, index.FORMAT, finished=False)
    before = stored.inputs.get("files", {})
    changed = [name for name in {*before, *files} if before.get(name) != files.get(name)]
    if changed and all(storage.exists(indexer.failure_note(name)) for name in changed):
        dataclasses.replace(stored, inputs={"files": files}).save()


def _index_parts(
    todo: Sequence[CorpusPart], indexer: Indexer, resources: runners.Resources
) -> None:
    if resources.runner:
        runners.run_on_beam("Index", indexer, todo, resources, indexer.folder)
        return
    write = functools.partial(indexer.write, analyser=indexer.analyser())
    items = (item for part in todo for item in indexer.read(part))
    workers = resources.workers(_MEMORY_FOR_A_SHARD * indexer.shard_bytes)
    passages = 0
    with progress.bar("index", sum(file.size for part in todo for file in part), "B") as bar:
        for result in indexer.record(runners.map_threads(write, items, workers)):
            if isinstance(result, indexing.EndOfPart):
                bar.update(sum(file.size for file in result.part))
            else:
                passages += result.passages
                bar.set_postfix_str(f"{passages:,} passages", refresh=False)
                bar.update(0)


def _checksums(folder: artifacts.Folder, shard_files: Sequence[str]) -> dict[str, str]:
    """Returns the files' checksums as they were written, so an append never hides damage."""

    def checksum(name: str) -> str:
        return folder.checksums.get(name) or notes.checksum(f"{folder.path}/{name}")

    names = [index.ANALYSER_FILE, *(f"shards/{name}" for name in shard_files)]
    return dict(zip(names, runners.map_threads(checksum, names, checksums.THREADS), strict=True))


def _add_files(
    folder: artifacts.Folder, files: CorpusPart, indexer: Indexer, resources: runners.Resources
) -> artifacts.Folder:
    """Indexes `files`, and only then replaces the manifest, so the index is never half changed."""
    if folder.finished or storage.exists(f"{folder.path}/{index.ANALYSER_FILE}"):
        index.load_analyser(folder)  # a damaged one is refused, as today's may find other terms
    else:
        folder.put(index.ANALYSER_FILE, Analyser.current().to_bytes())
    runs = sources.group(files, indexer.shard_bytes // 2)
    groups = [{file: files[file] for file in run} for run in runs]
    _index_parts([part for part in groups if not indexer.is_done(part)], indexer, resources)
    receipts = [storage.read_json(indexer.receipt(part)) for part in groups]
    listed = [*folder.counts.get("shards", []), *(s for r in receipts for s in r["shards"])]
    skipped = folder.counts.get("skipped", {}) | {
        k: v for r in receipts for k, v in r["skipped"].items()
    }
    counts: dict[str, Any] = {
        key: sum(shard[key] for shard in listed) for key in ("passages", "terms", "text_bytes")
    }
    if not counts["terms"]:
        raise TlmError("The corpus is empty: no file that could be read has a word in it.")
    if counts["passages"] > _MAX_PASSAGES:
        raise TlmError(f"An index holds at most {_MAX_PASSAGES:,} passages. Raise --max_words.")
    names = [*folder.counts.get("files", []), *(f.name for f in files if f.name not in skipped)]
    inputs = {"files": folder.inputs["files"] | {file.name: files[file] for file in files}}
    kept = [shard["name"] + suffix for shard in listed for suffix in shards.SUFFIXES]
    folder = dataclasses.replace(folder, inputs=inputs).finish(
        counts | {"files": names, "skipped": skipped, "shards": listed}, _checksums(folder, kept)
    )
    folder.remove_scratch()
    return folder


def _new_files(stored: artifacts.Folder, files: CorpusPart) -> CorpusPart:
    known = set(stored.inputs["files"].values())
    taken = set(stored.inputs["files"])
    for file in files:
        if file.name in stored.counts["files"] and files[file] not in known:
            log.warning(
                "The index has another %s, which stays beside this one. To replace it, build the "
                "index anew with --overwrite.",
                file.name,
            )
    return {sources.renamed(f, taken): files[f] for f in files if files[f] not in known}


def _append(files: CorpusPart, indexer: Indexer, resources: runners.Resources) -> artifacts.Folder:
    stored = artifacts.load(indexer.path, index.FORMAT)
    if stored.settings["max_words"] != indexer.max_words:
        raise TlmError(
            f"The passages of {stored.path} were cut to another length. To add to them, pass "
            f"--max_words {stored.settings['max_words']}."
        )
    if not (files := _new_files(stored, files)):
        log.info("Every file is already in the index %s.", stored.path)
        return stored
    _check_readable(files, indexer)
    return _add_files(stored, files, indexer, resources)


def build(
    corpus: schema.CorpusOptions,
    out: storage.PathLike,
    resources: runners.Resources,
    *,
    shard_mb: float = DEFAULT_SHARD_MB,
    append: bool = False,
    overwrite: bool = False,
) -> artifacts.Folder:
    """Indexes a corpus into `out`, doing only the work that is missing."""
    if append and overwrite:
        raise TlmError("--append and --overwrite contradict each other.")
    if not corpus.path:
        raise TlmError("No corpus is given.")
    if not 0 < shard_mb <= 1000:
        raise TlmError(f"shard_mb must be above 0 and at most 1000, not {shard_mb}.")
    found = sources.find_corpus(corpus.path)
    files = dict(zip(found, runners.map_threads(sources.identity, found, 8), strict=True))
    indexer = Indexer(
        storage.resolve(out),
        Columns(corpus.text_column, encoding=corpus.encoding, sheet=corpus.sheet, section="corpus"),
        corpus.max_words,
        min(int(shard_mb * 2**20), resources.spare_bytes // _MEMORY_FOR_A_SHARD),
        corpus.skip_bad_files,
    )
    settings = {key: getattr(corpus, key) for key in ("max_words", "text_column", "encoding")}
    settings |= {"sheet": corpus.sheet} if corpus.sheet else {}
    identities = {file.name: identity for file, identity in files.items()}
    stored = artifacts.peek(indexer.path, index.FORMAT)
    if append and stored and stored.finished:
        privacy.writes(indexer.path, index.FORMAT.owns)
        with locking.exclusive(indexer.path):  # the manifest is read again, once it is ours
            return _append(files, indexer, resources)
    if overwrite:
        artifacts.check_spares((file.path for file in files), out, index.FORMAT)
        draft = dataclasses.replace(indexer, path=replacing.draft_of(indexer.path))
        if storage.exists(f"{draft.path}/{artifacts.MANIFEST}"):
            with locking.exclusive(indexer.path), contextlib.suppress(checksums.DamageError):
                _accept_mended_files(identities, draft)
    elif stored and not stored.finished:
        with locking.exclusive(indexer.path):
            _accept_mended_files(identities, indexer)
    elif stored and stored.inputs["files"].items() < identities.items():
        changes = artifacts.differences(stored.inputs, {"files": identities})
        raise artifacts.mismatch(stored, changes, "build_index --append adds the new files. ")
    if overwrite or not stored:
        _check_readable(files, indexer)
    inputs = {"files": identities}
    with artifacts.writing(out, index.FORMAT, settings, inputs, overwrite=overwrite) as folder:
        if folder.finished:
            log.info("The index %s is already finished.", folder.path)
            return folder
        return _add_files(folder, files, dataclasses.replace(indexer, path=folder.path), resources)
