"""Reads selected text: a SELECTION, or plain files such as the `text,id,rank` CSVs of the paper."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.errors import TlmError
from tlm_jax.read import sources, tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File
from tlm_jax.store import artifacts, migrations, storage
from tlm_jax.store.progress import log

FORMAT = artifacts.Format(
    "selection",
    version=migrations.version_of("selection"),
    owns=("part-*.parquet", "work"),
    numbered=r"part-\d{5,}\.parquet|work/queries-\d+-\d+\.[\w.-]+",
    unlisted=("work",),
    counted=(
        *("passages", "text_bytes", "corpus_passages", "duplicates", "leaks"),
        *("queries", "queries_with_no_hit", "examples", "sources", "files"),
    ),
)
SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "source": pa.string(),
        "row": pa.int64(),
        "rank": pa.int32(),
        "score": pa.float32(),
    }
)
_SUMMARY = ("method", "top_k", "passages", "corpus_passages", "sources", "examples")


@dataclasses.dataclass(frozen=True)
class Selected:
    """Holds files of passages, of which those ranked below `top_k` count (all, if it is None).

    `leaks` numbers those of a file's passages that would count, but hold a dev or test text.
    """

    files: tuple[File, ...]
    fingerprint: str
    top_k: int | None
    passages: int | None  # if it is known without reading them
    summaries: tuple[dict[str, Any], ...] = ()  # of those paths that are SELECTION folders
    folders: dict[File, artifacts.Folder] = dataclasses.field(default_factory=dict)  # likewise
    leaks: dict[File, list[int]] = dataclasses.field(default_factory=dict)

    def _rows(self, file: File) -> Iterator[tuple[str, int | None]]:
        if file in self.folders:
            self.folders[file].verified(file.name)
        wanted = Columns(label="rank", labels="optional", section="corpus")
        with tables.open_table(file, wanted) as table:
            for line, text, _, rank in table.rows:
                try:
                    yield text, None if rank in (None, "") else int(float(rank))
                except (TypeError, ValueError, OverflowError):
                    raise TlmError(f"{file.path}, line {line}: the rank is not a number.") from None

    def _counting(self, file: File) -> Iterator[str]:
        for text, rank in self._rows(file):
            if text and (self.top_k is None or rank is None or rank < self.top_k):
                yield text

    def texts(self, files: Sequence[File] | None = None) -> Iterator[str]:
        for file in self.files if files is None else files:
            leaks = set(self.leaks.get(file, ()))
            yield from (text for n, text in enumerate(self._counting(file)) if n not in leaks)

    def guarded_against(self, file: File) -> str | None:
        """Returns the hash of the dev and test texts that a file is known not to hold, if any."""
        return self.folders[file].counts.get("guarded_against") if file in self.folders else None


def files_of(folder: artifacts.Folder) -> list[File]:
    found = []
    for name, size in folder.counts["files"].items():
        path = f"{folder.path}/{name}"
        if not storage.exists(path) or storage.size(path) != size:
            raise TlmError(f"{path} is missing or truncated. {FORMAT.remedy(folder.path)}")
        found.append(File(path, name, size))
    return found


def read_part(folder: artifacts.Folder, file: File) -> pa.Table:
    with storage.open_read(folder.verified(file.name)) as stream:
        try:
            return pq.ParquetFile(stream, page_checksum_verification=True).read(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            remedy = FORMAT.remedy(folder.path)
            raise TlmError(f"{file.path} is damaged ({error}). {remedy}") from error


def open_selected(paths: Sequence[str], top_k: int | None) -> Selected:
    """Opens selections. A `top_k` below a selection's own keeps only its better ranks."""
    identities: list[object] = []
    found = []
    summaries = []
    folders: dict[File, artifacts.Folder] = {}
    passages = 0
    whole = True  # whether every passage counts, so that their number is known
    for path in paths:
        if artifacts.kind_of(storage.resolve(path)) is None:
            its_files = sources.find(path, corpus=True)
            identities += map(sources.identity, its_files)
            whole = False
        else:
            folder = artifacts.load(path, FORMAT)
            its_files = files_of(folder)
            folders |= dict.fromkeys(its_files, folder)
            stored = folder.settings["top_k"]
            if top_k is not None and top_k > stored:
                log.warning("selection.top_k is %d, but %s holds the top %d.", top_k, path, stored)
            elif top_k is not None and top_k < stored:
                log.info("Taking the top %d of the %d in %s.", top_k, stored, path)
                whole = False
            identities.append(folder.fingerprint)
            passages += folder.counts["passages"]
            summaries.append({key: (folder.settings | folder.counts)[key] for key in _SUMMARY})
        found += its_files
    return Selected(
        files=tuple(found),
        fingerprint=storage.digest(identities),
        top_k=None if whole else top_k,
        passages=passages if whole else None,
        summaries=tuple(summaries),
        folders=folders,
    )
