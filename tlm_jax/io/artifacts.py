"""The life of an output folder: started, continued, finished, reused or refused.

`manifest.json` is written first, with the format version, the settings and a fingerprint of the
inputs. It is replaced last with the counts and the files' checksums, which marks the folder
finished.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.io import folders, locking, manifests, notes, privacy, storage
from tlm_jax.io.folders import Folder as Folder
from tlm_jax.io.folders import differences as differences
from tlm_jax.io.manifests import Format as Format
from tlm_jax.io.manifests import kind_of as kind_of

MANIFEST = manifests.FILE


def peek(path: str, form: Format) -> Folder | None:
    """The folder at `path`, finished or not, or None if it has no manifest."""
    if not storage.exists(f"{path}/{MANIFEST}"):
        return None
    generation = storage.generation(f"{path}/{MANIFEST}")  # first, so it is never the newer one
    manifest = manifests.read(path, form)
    return Folder(
        path,
        form,
        manifest["settings"],
        manifest["inputs"],
        manifest["counts"],
        manifest.get("recipe", ""),
        manifest.get("checksums", {}),
        generation,
    )


def load(path: storage.PathLike, form: Format, *, finished: bool = True) -> Folder:
    """Opens a folder as input."""
    path = storage.resolve(path)
    folder = peek(path, form)
    if folder is None:
        problem = f"has no {MANIFEST}" if storage.exists(path) else "does not exist"
        raise TlmError(f"The {form.kind} folder {path} {problem}.")
    if finished and not folder.finished:
        raise TlmError(
            f"The {form.kind} folder {path} is unfinished. Run the command that made it again."
        )
    return folder


def verify_if_finished(path: storage.PathLike, form: Format) -> None:
    """For a command that is about to tell its user that the folder is already finished."""
    if folder := peek(storage.resolve(path), form):
        folder.verify(folder.checksums)


def mismatch(folder: Folder, changes: list[str], remedy: str = "") -> MismatchError:
    shown = "; ".join(changes[:8])
    if len(changes) > 8:
        shown += f"; and {len(changes) - 8} more"
    return MismatchError(
        f"The {folder.format.kind} folder {folder.path} was made from other inputs: {shown}. "
        f"{remedy}Choose another folder, or pass --overwrite to replace this one."
    )


def replaceable(path: str, form: Format, stored: Folder | None) -> list[str]:
    """The names that a new start in `path` deletes. With no manifest, any is an error."""
    names = storage.names(path)
    owned = [name for name in names if folders.matches(name, form.owns)]
    if owned and not stored:
        raise TlmError(
            f"{path} holds {owned[0]} but no {MANIFEST}, so it is not ours to replace. "
            "Choose another folder."
        )
    their_notes = [f".{pattern}{notes.SUFFIX}" for pattern in form.owns]
    return owned + [name for name in names if folders.matches(name, their_notes)]


def _found(wanted: Folder, overwrite: bool) -> Folder | None:
    """The folder that is there already, if any. Refuses what `wanted` may not take over."""
    form = wanted.format
    if storage.filesystem(wanted.path).isfile(wanted.path):
        raise TlmError(f"{wanted.path} is a file, where a folder for the {form.kind} is needed.")
    stored = peek(wanted.path, form)
    if stored is None:
        replaceable(wanted.path, form, stored)
    elif not overwrite:
        changes = stored.changes(wanted.settings) + differences(stored.inputs, wanted.inputs)
        if changes:
            raise mismatch(stored, changes)
    return stored


def _wanted(
    path: storage.PathLike, form: Format, settings: Any, inputs: Any, recipe: str
) -> Folder:
    settings, inputs = folders.as_json([settings, inputs])
    return Folder(storage.resolve(path), form, settings, inputs, recipe=recipe)


def start(
    path: storage.PathLike,
    form: Format,
    settings: dict[str, Any],
    inputs: dict[str, Any],
    *,
    recipe: str = "",
    overwrite: bool = False,
) -> Folder:
    """Opens a folder as output: a new one, or the one that these inputs already started.

    The caller holds the folder's lock. `writing` takes it too.
    """
    wanted = _wanted(path, form, settings, inputs, recipe)
    stored = _found(wanted, overwrite)
    if stored and not overwrite:
        return stored
    owned = replaceable(wanted.path, form, stored)
    if stored:
        # If we are killed while deleting, no command may take what is left for its own work.
        state = {"state": "being overwritten"}
        stored = dataclasses.replace(stored, inputs=state, counts={}, checksums={}).save()
        wanted = dataclasses.replace(wanted, generation=stored.generation)
    for name in owned:
        storage.remove(f"{wanted.path}/{name}")
    return wanted.save()


@contextlib.contextmanager
def writing(
    path: storage.PathLike,
    form: Format,
    settings: dict[str, Any],
    inputs: dict[str, Any],
    *,
    recipe: str = "",
    overwrite: bool = False,
) -> Iterator[Folder]:
    """`start`, under the folder's lock. One that is refused or reused is not touched at all."""
    wanted = _wanted(path, form, settings, inputs, recipe)
    stored = _found(wanted, overwrite)
    privacy.writes(wanted.path, form.owns)
    if stored and stored.finished and not overwrite:
        yield stored
        return
    with locking.exclusive(wanted.path):
        yield start(path, form, settings, inputs, recipe=recipe, overwrite=overwrite)
