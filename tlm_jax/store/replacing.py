"""Replaces a folder's content with a new result, which is first made whole in a draft inside it.

The swap writes a journal, and removes the file by which the old result is opened. From then on it
only goes forward: if it is killed, the next command that opens the folder completes it.
"""

import os
import posixpath
import shutil
from collections.abc import Collection, Iterable, Sequence

from tlm_jax.errors import TlmError
from tlm_jax.store import checksums, locking, privacy, storage

DRAFT = privacy.DRAFT
LOCKS = (privacy.LOCK, locking.LEASE)
_JOURNAL = ".swap.json"


def draft_of(folder: str) -> str:
    return f"{folder}/{DRAFT}"


def after_swap(path: str) -> str:
    """Returns the path that a draft, or something in it, has once the draft is swapped in."""
    return f"{path}/".replace(f"/{DRAFT}/", "/").removesuffix("/")


def files_in(folder: str, names: Iterable[str]) -> list[str]:
    """Returns those names that are files, and the files below the rest. A link counts as a file."""
    found = []
    for name in names:
        path = f"{folder}/{name}"
        if os.path.islink(path) or not storage.is_folder(path):
            found.append(name)
        elif storage.is_remote(path):
            found += [f"{name}/{inner}" for inner in storage.files_below(path)]
        else:
            found += files_in(folder, (f"{name}/{inner}" for inner in sorted(os.listdir(path))))
    return found


def _parents(name: str) -> list[str]:
    """Returns `a` and `a/b` for `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def remove(folder: str, names: Collection[str]) -> None:
    """Removes those files, and the subfolders that this leaves with no file."""
    storage.remove_files([f"{folder}/{name}" for name in names])
    for parent in sorted({parent for name in names for parent in _parents(name)}):
        if storage.exists(f"{folder}/{parent}") and not files_in(folder, [parent]):
            storage.remove(f"{folder}/{parent}")


def not_ours(path: str) -> TlmError:
    return TlmError(
        f"{path} is in the way, and is not ours to replace: nothing says that tlm-jax wrote it as "
        "it is. Move it, or choose another folder."
    )


def _identity(path: str) -> object:
    """Returns a value that all the names of one file share, whatever links lead to it."""
    try:
        stat = os.stat(path)
    except OSError:  # as for a URL
        return path
    return stat.st_dev, stat.st_ino


def check_spares(inputs: Iterable[str], replaced: Iterable[str]) -> None:
    """Refuses to replace a file that the command reads."""
    by_identity = {_identity(path): path for path in replaced}
    for path in inputs if by_identity else ():
        if own := by_identity.get(_identity(path)):
            alias = "" if own == path else f", which is the same file as {own},"
            raise TlmError(
                f"The input {path}{alias} would be replaced by the result. Write the result "
                "elsewhere, or give a copy of the input."
            )


def _move(source: str, target: str) -> None:
    if storage.is_remote(source):
        storage.filesystem(source).cp_file(source, target)
        storage.remove_files([source])
    else:
        os.replace(source, target)


def _complete(folder: str, old: Sequence[str], new: Sequence[str]) -> None:
    """Removes `old` and moves `new` in. Each step may be repeated, as no name is in both."""
    draft = draft_of(folder)
    remove(folder, old)
    if not storage.is_remote(folder):
        for parent in sorted({parent for name in new for parent in _parents(name)}):
            if not os.path.isdir(f"{folder}/{parent}"):
                os.mkdir(f"{folder}/{parent}")
                shutil.copymode(f"{draft}/{parent}", f"{folder}/{parent}")
    for name in new:
        if storage.exists(f"{draft}/{name}"):
            _move(f"{draft}/{name}", f"{folder}/{name}")
    storage.remove(draft)


def swap(folder: str, old: Collection[str], new: Collection[str], key: str) -> None:
    """Puts the draft's files `new` in place of the folder's files `old`, and removes the draft.

    The caller holds the folder's lock. Nothing loads without the file named `key`, in the folder
    or in a subfolder, so those go first and come last.
    """
    parents = {parent for name in new for parent in _parents(name)}
    tops = {name.partition("/")[0] for name in new} & set(storage.names(folder))
    needed = parents | set(new)
    for name in sorted(set(files_in(folder, tops)) - set(old)):
        if name in needed or not set(_parents(name)).isdisjoint(new):
            raise not_ours(f"{folder}/{name}")

    def order(name: str) -> tuple[bool, bool, str]:
        return name == key, posixpath.basename(name) == key, name

    gone = sorted(set(old) - set(new), key=order, reverse=True)
    come = sorted(new, key=order)
    checksums.write_json(f"{draft_of(folder)}/{_JOURNAL}", {"old": gone, "new": come})
    storage.remove_files([f"{folder}/{n}" for n in reversed(come) if posixpath.basename(n) == key])
    _complete(folder, gone, come)


def _stopped_swap(folder: str) -> tuple[list[str], list[str]] | None:
    path = f"{draft_of(folder)}/{_JOURNAL}"
    if not storage.exists(path):
        return None
    journal = checksums.read_json(path, f"Delete {folder}, and make it again.")
    old, new = journal["old"], journal["new"]
    # A folder may come from anyone, and merely opening it must touch nothing outside it.
    for name in (*old, *new, *(f"{DRAFT}/{name}" for name in new)):
        ways = (f"{folder}/{parent}" for parent in _parents(name))
        if ".." in name.split("/") or any(map(os.path.islink, ways)):
            raise TlmError(f"{path} leads out of its folder, by {name}. Make {folder} again.")
    key = new[-1]
    is_under_way = storage.exists(f"{draft_of(folder)}/{key}")
    return (old, new) if is_under_way and not storage.exists(f"{folder}/{key}") else None


def recover(folder: str) -> bool:
    """Completes a swap that was killed, and returns whether there was one. It takes the lock."""
    if not _stopped_swap(folder):
        return False
    with locking.exclusive(folder):
        open_draft(folder)
    return True


def open_draft(folder: str) -> str:
    """Returns the draft's path, with no swap left half done. The caller holds the folder's lock."""
    draft = draft_of(folder)
    if stopped := _stopped_swap(folder):
        _complete(folder, *stopped)
    storage.remove(f"{draft}/{_JOURNAL}")
    return draft
