"""The life of an output folder: started, continued, finished, reused or refused.

`manifest.json` is written first, with the format version, the settings and a fingerprint of the
inputs. It is replaced last with the counts, which marks the folder finished.
"""

import dataclasses
import fnmatch
import json
from collections.abc import Mapping
from typing import Any

from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.io import storage

MANIFEST = "manifest.json"


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of folder.

    Attributes:
        owns: the patterns of all that we may replace in it.
        implied: the settings that an older manifest lacks, as they were when it was written.
    """

    kind: str
    version: int
    owns: tuple[str, ...]
    implied: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Folder:
    """An output folder and its manifest. `counts` is empty until the folder is finished.

    `recipe` names the shipped config whose defaults it was made with, if it is known.
    """

    path: str
    format: Format
    settings: dict[str, Any]
    inputs: dict[str, Any]
    counts: dict[str, Any] = dataclasses.field(default_factory=dict)
    recipe: str = ""

    @property
    def finished(self) -> bool:
        return bool(self.counts)

    @property
    def fingerprint(self) -> str:
        return storage.digest([self.format.kind, self.settings, self.inputs])

    def changes(self, settings: dict[str, Any]) -> list[str]:
        """One phrase for each of `settings` that the folder was not made with."""
        return differences(_as_json({**self.format.implied, **self.settings}), settings)

    def save(self) -> "Folder":
        manifest = {
            "kind": self.format.kind,
            "format_version": self.format.version,
            "fingerprint": self.fingerprint,
            "finished": self.finished,
            "recipe": self.recipe,
            "settings": self.settings,
            "inputs": self.inputs,
            "counts": self.counts,
        }
        storage.write_json(f"{self.path}/{MANIFEST}", manifest)
        return self

    def finish(self, counts: dict[str, Any]) -> "Folder":
        storage.remove_drafts(self.path)
        return dataclasses.replace(self, counts=_as_json(counts)).save()


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def kind_of(path: str) -> str | None:
    """The kind of the folder at `path`, if it is one of ours."""
    if not storage.exists(f"{path}/{MANIFEST}"):
        return None
    manifest = storage.read_json(f"{path}/{MANIFEST}")
    ours = isinstance(manifest, dict) and "format_version" in manifest
    return manifest.get("kind") if ours else None


def peek(path: str, form: Format) -> Folder | None:
    """The folder at `path`, finished or not, or None if it has no manifest."""
    if not storage.exists(f"{path}/{MANIFEST}"):
        return None
    manifest = storage.read_json(f"{path}/{MANIFEST}")
    try:
        kind = manifest["kind"]
        version = int(manifest["format_version"])
        if kind != form.kind:
            raise TlmError(f"{path} is a folder of kind '{kind}', where '{form.kind}' is needed.")
        if version > form.version:
            raise TlmError(
                f"{path} has {kind} format {version}, newer than the {form.version} that this "
                "tlm-jax reads. Upgrade tlm-jax."
            )
        return Folder(
            path,
            form,
            manifest["settings"],
            manifest["inputs"],
            manifest["counts"],
            manifest.get("recipe", ""),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise TlmError(f"{path}/{MANIFEST} is damaged, or was not written by tlm-jax.") from error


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


def differences(stored: dict[str, Any], wanted: dict[str, Any], prefix: str = "") -> list[str]:
    """One phrase for each key whose value differs."""
    found = []
    for key in {**stored, **wanted}:
        old = stored.get(key)
        new = wanted.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            was = "absent" if old is None else old
            now = "absent" if new is None else new
            found.append(f"{prefix}{key} was {was}, and is now {now}")
    return found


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
    owned = [
        name
        for name in storage.names(path)
        if any(fnmatch.fnmatch(name, pattern) for pattern in form.owns)
    ]
    if owned and not stored:
        raise TlmError(
            f"{path} holds {owned[0]} but no {MANIFEST}, so it is not ours to replace. "
            "Choose another folder."
        )
    return owned


def start(
    path: storage.PathLike,
    form: Format,
    settings: dict[str, Any],
    inputs: dict[str, Any],
    *,
    recipe: str = "",
    overwrite: bool = False,
) -> Folder:
    """Opens a folder as output: a new one, or the one that these inputs already started."""
    wanted = Folder(
        storage.resolve(path), form, _as_json(settings), _as_json(inputs), recipe=recipe
    )
    if storage.filesystem(wanted.path).isfile(wanted.path):
        raise TlmError(f"{wanted.path} is a file, where a folder for the {form.kind} is needed.")
    stored = peek(wanted.path, form)
    if stored and not overwrite:
        changes = stored.changes(wanted.settings)
        changes += differences(stored.inputs, wanted.inputs)
        if changes:
            raise mismatch(stored, changes)
        return stored
    owned = replaceable(wanted.path, form, stored)
    if stored:
        # If we are killed while deleting, no command may take what is left for its own work.
        dataclasses.replace(stored, inputs={"state": "being overwritten"}, counts={}).save()
    for name in owned:
        storage.remove(f"{wanted.path}/{name}")
    return wanted.save()
