"""A folder remembers its settings: the config keys that each kind of data folder stands for."""

from tlm_jax.config.request import Request
from tlm_jax.io import artifacts, storage
from tlm_jax.readers import selected
from tlm_jax.records import store

_SELECTION_KEYS = ("method", "top_k", "queries", "overlap_words")


def index(request: Request, path: storage.PathLike, *, append: bool = False) -> Request:
    """Files that are appended may have a text column and an encoding of their own."""
    from tlm_jax.retrieval.index import FORMAT  # Numba is slow to import

    folder = artifacts.peek(storage.resolve(path), FORMAT)
    if folder is None:
        return request
    keys = ("max_words",) if append else ("max_words", "text_column", "encoding")
    values = {f"corpus.{key}": folder.settings[key] for key in keys}
    return request.with_defaults(values, folder.path)


def selection(request: Request, path: storage.PathLike) -> Request:
    folder = artifacts.peek(storage.resolve(path), selected.FORMAT)
    if folder is None:
        return request
    values = {f"selection.{key}": folder.settings[key] for key in _SELECTION_KEYS}
    if folder.settings["seed"] is not None:
        values["seed"] = folder.settings["seed"]
    return request.remembering(values, folder.recipe or request.recipe, folder.path)


def records(request: Request, path: storage.PathLike) -> Request:
    folder = artifacts.peek(storage.resolve(path), store.FORMAT)
    if folder is None:
        return request
    size, _, origin = folder.settings["vocabulary"].partition(" ")
    values = {"vocabulary.size": int(size)} if origin == "trained pieces" else {}
    return request.remembering(values, folder.recipe, folder.path)
