"""The config keys that each kind of data folder stands for, which it keeps when it is reused."""

from typing import Any

from tlm_jax.config import checking, settling
from tlm_jax.config.schema import Settings
from tlm_jax.jobs import preparation
from tlm_jax.read import selected
from tlm_jax.records import store
from tlm_jax.store import artifacts, storage
from tlm_jax.store.progress import log

_SELECTION_KEYS = ("method", "top_k", "queries", "overlap_words")


def _stored(folder: artifacts.Folder, key: str) -> Any:
    with storage.expecting_keys(f"{folder.path}/{artifacts.MANIFEST}"):
        return folder.settings[key]


def _continued(settings: Settings, values: dict[str, Any], folder: artifacts.Folder) -> Settings:
    """Takes the folder's rules under any recipe, since other rules may cut other splits."""
    rules = {"task.rules": folder.settings.get("reader_version", 1)}
    return settling.continued(settings, values | rules, folder.path, folder.recipe)


def argument(path: storage.PathLike, form: artifacts.Format, key: str, default: Any) -> Any:
    """Returns the value of an argument that is no config key, and that the user has left out."""
    folder = artifacts.peek(storage.resolve(path), form)
    value = _stored(folder, key) if folder else default
    if value != default:
        settling.tell_kept(str(path), {key: value})
    return value


def index(settings: Settings, path: storage.PathLike, *, append: bool = False) -> Settings:
    """Files that are appended may have a text column and an encoding of their own."""
    from tlm_jax.select.index import FORMAT  # Numba is slow to import

    folder = artifacts.peek(storage.resolve(path), FORMAT)
    if folder is None:
        return settings
    keys = ("max_words",) if append else ("max_words", "text_column", "encoding")
    values = {f"corpus.{key}": _stored(folder, key) for key in keys}
    if not append and "sheet" in folder.settings:
        values["corpus.sheet"] = folder.settings["sheet"]
    return settling.continued(settings, values, folder.path)


def selection(settings: Settings, path: storage.PathLike) -> Settings:
    folder = artifacts.peek(storage.resolve(path), selected.FORMAT)
    if folder is None:
        return settings
    values = {f"selection.{key}": _stored(folder, key) for key in _SELECTION_KEYS}
    if _stored(folder, "seed") is not None:
        values["seed"] = _stored(folder, "seed")
    return _continued(settings, values, folder)


def _vector_size(folder: artifacts.Folder) -> int:
    return folder.settings.get("vectors", {}).get("size", 0)


def records(settings: Settings, path: storage.PathLike) -> Settings:
    folder = artifacts.peek(storage.resolve(path), store.FORMAT)
    if folder is None:
        return settings
    size, _, origin = str(_stored(folder, "vocabulary")).partition(" ")
    values: dict[str, Any] = {"vocabulary.size": int(size)} if origin == "trained pieces" else {}
    if settings.init_from and "prompt" not in folder.settings:
        values["vocabulary.prompt"] = ""
    if "overlap_words" in folder.counts:
        values["selection.overlap_words"] = folder.counts["overlap_words"]
    if not settings.init_from:  # or they have no vectors, whatever the config says
        values["vectors.size"] = _vector_size(folder)
    if _vector_size(folder) and (settings.index or settings.corpus.path):
        values["vectors.selected_mb"] = folder.settings["vectors"].get("selected_mb", 0.0)
    return _continued(settings, values, folder)


def data_steps(settings: Settings, workdir: str) -> Settings:
    """Takes the settings of those data folders in `workdir` that the job is going to use."""
    if settings.records:
        return settings
    if preparation.reads_corpus(settings) and not settings.index:
        settings = index(settings, f"{workdir}/index")
    if preparation.must_select(settings):
        settings = selection(settings, f"{workdir}/selection")
    return records(settings, f"{workdir}/records")


def given_records(settings: Settings) -> Settings:
    """Lets a recipe's size of word vectors yield to that of the given RECORDS, which may be 0."""
    if not (settings.records and settings.uses_vectors) or "vectors.size" in settings.given:
        return settings
    folder = artifacts.peek(storage.resolve(settings.records), store.FORMAT)
    if folder is None or _vector_size(folder) == settings.vectors.size:
        return settings
    log.warning(f"The records {folder.path} were made with vectors.size={_vector_size(folder)}.")
    return checking.with_values(settings, {"vectors.size": _vector_size(folder)})
