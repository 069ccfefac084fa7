"""A folder remembers its settings: the config keys that each kind of data folder stands for."""

from typing import Any

from tlm_jax.config.request import Request, tell_kept
from tlm_jax.io import artifacts, storage
from tlm_jax.readers import selected
from tlm_jax.records import store

_SELECTION_KEYS = ("method", "top_k", "queries", "overlap_words")


def _stored(folder: artifacts.Folder, key: str) -> Any:
    with storage.expecting_keys(f"{folder.path}/{artifacts.MANIFEST}"):
        return folder.settings[key]


def argument(path: storage.PathLike, form: artifacts.Format, key: str, default: Any) -> Any:
    """The value of an argument that is no config key, and that the user has left out."""
    folder = artifacts.peek(storage.resolve(path), form)
    value = _stored(folder, key) if folder else default
    if value != default:
        tell_kept(str(path), {key: value})
    return value


def index(request: Request, path: storage.PathLike, *, append: bool = False) -> Request:
    """Files that are appended may have a text column and an encoding of their own."""
    from tlm_jax.retrieval.index import FORMAT  # Numba is slow to import

    folder = artifacts.peek(storage.resolve(path), FORMAT)
    if folder is None:
        return request
    keys = ("max_words",) if append else ("max_words", "text_column", "encoding")
    values = {f"corpus.{key}": _stored(folder, key) for key in keys}
    if not append and "sheet" in folder.settings:
        values["corpus.sheet"] = folder.settings["sheet"]
    return request.with_defaults(values, folder.path)


def _with_its_reader(request: Request, folder: artifacts.Folder) -> Request:
    """Under any recipe, since another reader may cut the same file into other splits."""
    version = folder.settings.get("reader_version", 1)
    return request.with_defaults({"task.reader_version": version}, folder.path)


def selection(request: Request, path: storage.PathLike) -> Request:
    folder = artifacts.peek(storage.resolve(path), selected.FORMAT)
    if folder is None:
        return request
    request = _with_its_reader(request, folder)
    values = {f"selection.{key}": _stored(folder, key) for key in _SELECTION_KEYS}
    if _stored(folder, "seed") is not None:
        values["seed"] = _stored(folder, "seed")
    return request.remembering(values, folder.recipe or request.recipe, folder.path)


def _vector_size(folder: artifacts.Folder) -> dict[str, int]:
    return {"vectors.size": folder.settings.get("vectors", {}).get("size", 0)}


def records(request: Request, path: storage.PathLike) -> Request:
    folder = artifacts.peek(storage.resolve(path), store.FORMAT)
    if folder is None:
        return request
    request = _with_its_reader(request, folder)
    size, _, origin = str(_stored(folder, "vocabulary")).partition(" ")
    values = {"vocabulary.size": int(size)} if origin == "trained pieces" else {}
    if "overlap_words" in folder.counts:
        values["selection.overlap_words"] = folder.counts["overlap_words"]
    return request.remembering(values | _vector_size(folder), folder.recipe, folder.path)


def given_records(request: Request) -> Request:
    """A recipe with word vectors takes those that the given RECORDS have, or does without."""
    settings = request.settings
    if not (settings.records and settings.uses_vectors):
        return request
    folder = artifacts.peek(storage.resolve(settings.records), store.FORMAT)
    return request.with_defaults(_vector_size(folder), folder.path) if folder else request
