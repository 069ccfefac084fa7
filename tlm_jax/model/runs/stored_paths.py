"""The paths in a RUN's `config.json`, which lead from the RUN and so do not describe a machine."""

import copy
import os
import re
from typing import Any

from tlm_jax.read import model_files
from tlm_jax.store import replacing, storage

_MODELS = ("init_from", "vocabulary.name")  # these may be names on the hub
_DATA = (
    "records",
    "index",
    "corpus.path",
    "task.path",
    "task.more",
    "selection.path",
    "selection.published",
)
_SCHEME = re.compile(r"\w+://|(demo|tfds|wikipedia):")
_WAY_UP = re.compile(r"^(\.\.?/)+")


def _real(path: str) -> str:
    """Follows the links above a path, and keeps its own name."""
    folder, name = os.path.split(storage.resolve(path))
    return os.path.join(os.path.realpath(folder), name)


def relative(key: str, path: str, folder: str) -> str:
    """Returns a value of that config key as it is stored in `folder`.

    A way that leads through the root would spell out the whole path, so only the name is kept. The
    exception is `records`, which are opened again.
    """
    is_path = key in _DATA or (key in _MODELS and not model_files.is_hub_id(path))
    if not (path and is_path) or _SCHEME.match(path):
        return path
    place = replacing.after_swap(_real(path))
    parent, name = os.path.split(place)
    if storage.is_remote(folder):
        return place if key == "records" else name
    folder = replacing.after_swap(os.path.realpath(folder))
    if key != "records" and os.path.commonpath([parent, folder]) == os.sep:
        return name
    return f"{os.path.relpath(parent, folder)}/{name}"


def in_config(config: dict[str, Any], run: str) -> dict[str, Any]:
    """Returns a nested config with each path as it is stored in `run`."""
    config = copy.deepcopy(config)
    for key in (*_MODELS, *_DATA):
        name, _, leaf = key.rpartition(".")
        section = config.get(name, {}) if name else config
        if isinstance(value := section.get(leaf), str):
            section[leaf] = relative(key, value, run)
        elif value:
            section[leaf] = [relative(key, path, run) for path in value]
    return config


def places(stored: str, run: str) -> list[str]:
    """Returns where a stored path may lead. Older runs hold it as the user typed it."""
    if not stored or storage.is_remote(stored) or storage.is_remote(run):
        return [stored]
    return [os.path.normpath(os.path.join(os.path.realpath(run), stored)), stored]


def stands_for(stored: str, given: str) -> bool:
    """Returns whether `given` ends as a stored path does, which holds after the RUN has moved."""
    ending = "/" + _WAY_UP.sub("", stored)
    return stored == given or _real(given).endswith(ending)
