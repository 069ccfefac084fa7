"""Finds a model's files, whether it is named by a folder, a checkpoint or a Hugging Face id."""

import os
import re
from typing import NamedTuple

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.errors import TlmError
from tlm_jax.store import privacy, storage

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")  # with any revision
_CHECKPOINT = re.compile(rf"(.+)/checkpoints/({'|'.join(STAGE_NAMES)})(?:/(\d+))?")


class Location(NamedTuple):
    """Names a folder, with the stage and step if the path went on into a run's checkpoints."""

    folder: str
    stage: str | None = None
    step: int | None = None


def is_hub_id(source: str) -> bool:
    """Returns whether it is a Hugging Face id. `runs/demo` is a path if `runs` exists here."""
    return bool(_HUB_ID.fullmatch(source)) and not os.path.exists(source.split("/")[0])


def locate(source: str) -> Location:
    path = storage.resolve(source)
    match = _CHECKPOINT.fullmatch(path)
    if not match:
        return Location(path)
    folder, stage, step = match.groups()
    return Location(folder, stage, int(step) if step else None)


def contains(folder: str, path: str) -> bool:
    """Returns whether `path` is `folder` or lies in it, by whatever links either is named."""
    folder, path = (p if storage.is_remote(p) else os.path.realpath(p) for p in (folder, path))
    return f"{path}/".startswith(f"{folder}/")


def same_folder(one: str, other: str) -> bool:
    return contains(one, other) and contains(other, one)


def model_file(source: str, name: str) -> str | None:
    """Returns a local path of the model's file, fetched if need be, or None if it has none.

    The model's other files need not lie beside it: ask for each by name.
    """
    if not is_hub_id(source):
        folder = locate(source).folder
        if not storage.exists(folder):
            raise TlmError(f"{source} does not exist.")
        path = f"{folder}/{name}"
        if not storage.exists(path):
            return None
        return storage.local_copy(path)
    import huggingface_hub  # slow to import

    repository, _, pinned = source.partition("@")
    revision = pinned or None
    try:
        path = huggingface_hub.hf_hub_download(repository, name, revision=revision)
        return privacy.published(path)
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub's client raises those of its HTTP library too
        if isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError):
            # A mirror answers a bare 404. With no answer, the cache may know that there is none.
            response = getattr(error.__cause__, "response", None)
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if getattr(response, "status_code", None) == 404 or not isinstance(cached, str | None):
                return None
        reason = str(error).strip().split("\n")[0]
        raise TlmError(
            f"{source} is not a folder here, and the Hugging Face hub does not give it: {reason}"
        ) from error
