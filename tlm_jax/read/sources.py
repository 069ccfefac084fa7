"""Turns what a user typed (files, folders, globs, URLs, named data sets) into a list of files."""

import contextlib
import dataclasses
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from tlm_jax.errors import TlmError
from tlm_jax.read import datasets, demo, files, tables
from tlm_jax.read.files import File
from tlm_jax.store import artifacts, privacy, storage
from tlm_jax.store.progress import log

_HIDDEN = re.compile(r"(^|/)(\.|_SUCCESS|__MACOSX|~\$)")
_NOT_DATA = re.compile(r"readme|licen[cs]e|manifest|dataset_infos?|dataset_dict", re.IGNORECASE)
_MESSAGE_SUFFIX = re.compile(r"\.(eml|\d+|[0-9a-f]{8,})")  # mail is kept by its number or hash
# As fastText's users name files, and as CoNLL-2003 does.
_SPLIT_SUFFIXES = (".train", ".dev", ".val", ".valid", ".test", ".testa", ".testb")


@contextlib.contextmanager
def _reaching(source: str) -> Iterator[None]:
    try:
        yield
    except TlmError:
        raise
    except Exception as error:  # each remote store has its own family of errors
        raise TlmError(f"Cannot reach {source}: {error}") from error


def _listing(root: str, pattern: str = "") -> list[File]:
    """Lists the files below `root`. A pattern keeps those that match, or whose folder does."""
    system = storage.filesystem(root)
    entries = {}
    folders = [root]
    if pattern:
        entries = system.glob(f"{root}/{pattern}", detail=True)
        folders = [path for path, entry in entries.items() if entry["type"] == "directory"]
    for folder in folders:
        entries |= system.find(folder, detail=True)
    prefix = root.split("://")[-1].rstrip("/") + "/"
    local = not storage.is_remote(root)
    found = []
    for path, entry in sorted(entries.items()):
        name = path[len(prefix) :]
        if entry["type"] == "directory" or path.endswith("/") or _HIDDEN.search(name):
            continue
        if local and os.path.isdir(path):  # a link to a folder, which fsspec does not follow
            found += [File(f.path, f"{name}/{f.name}", f.size) for f in _listing(f"{path}/")]
        else:
            # Reading a broken link will name it, or skip it on request.
            size = os.path.getsize(path) if local and os.path.exists(path) else entry["size"]
            found.append(File(f"{root.rstrip('/')}/{name}", name, size))
    return found


def _without_outputs(listed: list[File]) -> list[File]:
    """Leaves out an INDEX or a RUN that a user keeps in a folder beside their data."""
    outputs = []
    for file in listed:
        if file.name.endswith(f"/{artifacts.MANIFEST}"):
            with contextlib.suppress(TlmError):  # another program's manifest need not be JSON
                if artifacts.kind_of(os.path.dirname(file.path)):
                    outputs.append(file.name.removesuffix(artifacts.MANIFEST))
    prefixes = tuple(outputs)
    beside = [file for file in listed if not file.name.startswith(prefixes)]
    return beside if any(map(_is_data, beside)) else listed


def _is_data(file: File) -> bool:
    stem, suffix = files.split_suffix(file.name)
    return (suffix in tables.SUFFIXES or not suffix) and not _NOT_DATA.fullmatch(stem)


def _messages(listed: Sequence[File], data: Sequence[File]) -> list[File]:
    """Returns the mail in a task's class folders, unless it has files that are surely data."""
    if any("/" not in file.name or files.split_suffix(file.name)[1] for file in data):
        return []
    below = (file for file in listed if "/" in file.name)
    mail = [file for file in below if _MESSAGE_SUFFIX.fullmatch(files.split_suffix(file.name)[1])]
    return mail if len(mail) > len(data) else []


def _find_paths(source: str, corpus: bool) -> list[File]:
    path = storage.resolve(source)
    is_pattern = glob.has_magic(path) and (storage.is_remote(path) or not os.path.exists(path))
    if is_pattern:
        parts = path.split("/")
        fixed = next(i for i, part in enumerate(parts) if glob.has_magic(part))
        listed = _listing("/".join(parts[:fixed]) or "/", "/".join(parts[fixed:]))
        if not listed:
            raise TlmError(f"No file matches {source}.")
    elif storage.is_folder(path):
        listed = _listing(path)
    elif storage.exists(path):
        return [File(path, os.path.basename(path), storage.size(path))]
    else:
        raise TlmError(f"{source} does not exist.")
    listed = _without_outputs(listed)
    data = [file for file in listed if _is_data(file)] or [
        file for file in listed if is_pattern or files.split_suffix(file.name)[1] in _SPLIT_SUFFIXES
    ]
    if not corpus:
        data = _messages(listed, data) or data
    if not data:
        raise TlmError(f"{source} holds no data files ({', '.join(tables.SUFFIXES)}).")
    if others := sorted({file.name for file in listed} - {file.name for file in data}):
        log.info(
            "%s: not data, by their names: %s (%d).", source, ", ".join(others[:3]), len(others)
        )
    return data


def find(source: str, *, corpus: bool = False) -> list[File]:
    """Returns the files that one source stands for, in a fixed order."""
    if source.startswith(demo.SCHEME):
        source = demo.extract(source)
    with _reaching(source):
        if source.startswith(datasets.TFDS):
            return datasets.find_tfds(source, corpus=corpus)
        if source.startswith(datasets.WIKIPEDIA):
            return datasets.find_wikipedia(source)
        found = _find_paths(source, corpus)
    for file in found:
        privacy.reads(file.path)
    return found


def identity(file: File) -> str:
    """Returns a text that changes when the file's content does, and not when the file moves."""
    if file.path.startswith(datasets.TFDS):
        return f"{datasets.tfds_version(file.path)}, {file.name}, {file.size} bytes"
    if files.is_pipe(file.path):
        raise TlmError(f"{file.path} is a pipe, but this input is read twice. Save it as a file.")
    rows = "" if file.max_rows is None else f", first {file.max_rows} rows"
    try:
        return f"{file.size} bytes, checksum {storage.checksum(file.path)}{rows}"
    except OSError:
        return f"{file.name}, unreadable"  # reading it will say why, or skip it on request


def find_corpus(sources: Sequence[str]) -> list[File]:
    """Returns the files of several sources, each once, under names that differ."""
    by_path = {file.path: file for source in sources for file in find(source, corpus=True)}
    taken: set[str] = set()
    return [renamed(file, taken) for file in by_path.values()]


def renamed(file: File, taken: set[str]) -> File:
    """Returns the file under a name that is not in `taken`, and adds that name to `taken`."""
    own = os.fsencode(file.name).decode(errors="backslashreplace")  # a manifest is UTF-8
    name = own
    copy = 1
    while name in taken:
        copy += 1
        name = f"{own} ({copy})"
    taken.add(name)
    return dataclasses.replace(file, name=name)


def group(found: Iterable[File], target_bytes: int) -> list[list[File]]:
    """Divides the files into runs of at most `target_bytes`. A larger file is a run of its own."""
    runs: list[list[File]] = []
    size = 0
    for file in found:
        if not runs or size + file.size > target_bytes:
            runs.append([])
            size = 0
        runs[-1].append(file)
        size += file.size
    return runs
