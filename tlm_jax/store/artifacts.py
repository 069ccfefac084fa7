"""The life of an output folder: started, continued, finished, reused or refused.

`manifest.json` is written first, with the format version, the settings and a fingerprint of the
inputs. It is replaced last with the counts and the files' checksums, which marks the folder
finished. A folder that is overwritten stays as it is until its replacement is finished.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Any

from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.store import folders, locking, manifests, privacy, replacing, storage
from tlm_jax.store.folders import Folder as Folder
from tlm_jax.store.folders import differences as differences
from tlm_jax.store.manifests import Format as Format
from tlm_jax.store.manifests import kind_of as kind_of

MANIFEST = manifests.FILE


def peek(path: str, form: Format) -> Folder | None:
    """Returns the folder at `path`, finished or not, or None if it has no manifest."""
    if not manifests.exists(path):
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
        manifest["format_version"],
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
    """Verifies a folder before a command tells its user that it is already finished."""
    if folder := peek(storage.resolve(path), form):
        folder.verify(folder.checksums)


def listed(changes: list[str]) -> str:
    return "; ".join(changes[:8]) + (f"; and {len(changes) - 8} more" if len(changes) > 8 else "")


def mismatch(folder: Folder, changes: list[str], remedy: str = "") -> MismatchError:
    return MismatchError(
        f"The {folder.format.kind} folder {folder.path} was made from other inputs: "
        f"{listed(changes)}. {remedy}"
        "Choose another folder, or pass --overwrite to replace this one."
    )


def check_replaceable(path: str, form: Format) -> Folder | None:
    """Returns the folder at `path`, if any. Refuses one in which a user's file is in our way."""
    if storage.filesystem(path).isfile(path):
        raise TlmError(f"{path} is a file, where a folder for the {form.kind} is needed.")
    if stored := peek(path, form):
        stored.check_replaceable()
    elif owned := [name for name in storage.names(path) if folders.matches(name, form.owns)]:
        raise TlmError(
            f"{path} holds {owned[0]} but no {MANIFEST}, so it is not ours to replace. "
            "Choose another folder."
        )
    return stored


def own_files(path: str, form: Format) -> list[str]:
    """Returns the files that overwriting removes: none, unless the folder is of that kind."""
    stored = peek(path, form) if kind_of(path) == form.kind else None
    return [*stored.own_files(), MANIFEST] if stored else []


def check_spares(inputs: Iterable[str], path: storage.PathLike, form: Format) -> None:
    """Refuses to overwrite a folder if one of its own files is an input."""
    path = storage.resolve(path)
    replacing.check_spares(inputs, (f"{path}/{name}" for name in own_files(path, form)))


def _changes(stored: Folder, wanted: Folder) -> list[str]:
    return differences(stored.settings, wanted.settings) + differences(stored.inputs, wanted.inputs)


def _found(wanted: Folder) -> Folder | None:
    """Returns the folder that the same inputs have started, if any, and refuses any other."""
    stored = peek(wanted.path, wanted.format)
    if stored is None:
        return check_replaceable(wanted.path, wanted.format)
    if changes := _changes(stored, wanted):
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
) -> Folder:
    """Opens a folder as output: a new one, or the one that these inputs already started.

    The caller holds the folder's lock. `writing` takes it too.
    """
    wanted = _wanted(path, form, settings, inputs, recipe)
    return _found(wanted) or wanted.save()


def discard(draft: str) -> None:
    """Removes a draft. Its manifest goes first, so that what a kill leaves is never continued."""
    storage.remove(f"{draft}/{MANIFEST}")
    storage.remove(draft)


def _swapped_in(draft: Folder) -> Folder:
    path = os.path.dirname(draft.path)
    replacing.swap(path, own_files(path, draft.format), [*draft.checksums, MANIFEST], MANIFEST)
    return load(path, draft.format)


class _Draft(Folder):
    """A folder that replaces the one that it lies in, as soon as it is finished."""

    def finish(self, counts: dict[str, Any], listed: dict[str, str] | None = None) -> Folder:
        return _swapped_in(super().finish(counts, listed))


def _start_draft(wanted: Folder) -> Folder:
    """Continues the draft that the same inputs began, or else begins one."""
    wanted = dataclasses.replace(wanted, path=replacing.open_draft(wanted.path))
    try:
        begun = _found(wanted)
    except TlmError:
        begun = None
    if begun is None:
        discard(wanted.path)
        begun = wanted.save()
    return _swapped_in(begun) if begun.finished else _Draft(**vars(begun))


def _where_to_write(wanted: Folder) -> Folder:
    """A data step of a run's draft is not made again if the old run has it, from these inputs."""
    old_path = replacing.after_swap(wanted.path)
    if old_path == wanted.path:
        return wanted
    old = peek(old_path, wanted.format)
    if old and not _changes(old, wanted):
        discard(wanted.path)
        return dataclasses.replace(wanted, path=old_path)
    if os.path.islink(old_path):
        raise replacing.not_ours(old_path)
    check_replaceable(old_path, wanted.format)
    if not manifests.exists(wanted.path):
        discard(wanted.path)
    return wanted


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
    """Starts a folder under its lock. One that is refused or reused is not touched at all.

    Write below the `path` of the folder that is given, and go on with the one that its `finish`
    returns. With `overwrite`, the first is a draft, and the second is at `path`.
    """
    wanted = _wanted(path, form, settings, inputs, recipe)
    if overwrite:
        check_replaceable(wanted.path, form)
        with locking.exclusive(wanted.path):
            yield _start_draft(wanted)
        privacy.writes(wanted.path, form.owns)  # only now, or a failure would close the old one
        return
    wanted = _where_to_write(wanted)
    stored = _found(wanted)
    privacy.writes(wanted.path, form.owns)
    if stored and stored.finished:
        yield stored
        return
    with locking.exclusive(wanted.path):
        yield _found(wanted) or wanted.save()
