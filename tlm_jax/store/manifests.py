"""Reads a `manifest.json`, and refuses one that is damaged, foreign or too new."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.store import checksums, privacy, replacing, storage
from tlm_jax.store.checksums import DamageError

FILE = privacy.MANIFEST
_SECTIONS = ("settings", "inputs", "counts")


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of folder.

    Attributes:
        owns: the patterns of the files and subfolders that we write. The manifest has checksums.
        numbered: a regular expression for the paths that we give to the files in those subfolders,
            and to those that `owns` has a wildcard for. It tells them from a user's.
        later: those of `owns` that format 1 did not have.
        unlisted: those of `owns` that have checksums of their own, or do not last.
        spare: those of `owns` that a user can do without, if they are damaged.
        counted: what the counts hold in a finished manifest from before checksums. A dot goes one
            level down, `*` stands for every item, and `|` for "or".
    """

    kind: str
    version: int
    owns: tuple[str, ...]
    numbered: str = ".*"
    later: tuple[str, ...] = ()
    unlisted: tuple[str, ...] = ()
    spare: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()

    def remedy(self, folder: str) -> str:
        return f"Restore it from a copy, or delete {folder} and make the {self.kind} again."


def fingerprint(kind: str, settings: Mapping[str, Any], inputs: Mapping[str, Any]) -> str:
    return storage.digest([kind, settings, inputs])


def exists(folder: str) -> bool:
    """Returns whether the folder has a manifest, after completing a swap that was killed."""
    path = f"{folder}/{FILE}"
    return storage.exists(path) or (replacing.recover(folder) and storage.exists(path))


def kind_of(folder: str) -> str | None:
    """Returns the kind of that folder, if it is one of ours."""
    path = f"{folder}/{FILE}"
    if not exists(folder):
        return None
    try:
        manifest = storage.read_json(path)
    except TlmError as error:
        raise DamageError(f"{error} Restore it from a copy, or make its folder again.") from error
    if not isinstance(manifest, dict):
        return None
    if all(section in manifest for section in _SECTIONS):
        return str(manifest.get("kind") or "unknown")  # opening it will say what is wrong
    return manifest.get("kind") if "format_version" in manifest else None


def _has(value: Any, keys: list[str]) -> bool:
    if not keys:
        return True
    if keys[0] == "*" and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_has(item, keys[1:]) for item in items)
    return isinstance(value, dict) and keys[0] in value and _has(value[keys[0]], keys[1:])


def _fault_of_unsealed(manifest: dict[str, Any], form: Format) -> str:
    """Format 1 has no checksum, but a manifest's fingerprint and shape tell much."""
    for section in _SECTIONS:
        if not isinstance(manifest.get(section), dict):
            return f"it lacks {section}"
    found = fingerprint(form.kind, manifest["settings"], manifest["inputs"])
    if manifest.get("fingerprint", found) != found:
        return "its settings and inputs do not match its fingerprint"
    for wanted in form.counted if manifest["counts"] else ():
        if not any(_has(manifest["counts"], keys.split(".")) for keys in wanted.split("|")):
            return f"its counts lack {wanted.partition('|')[0]}"
    return ""


def read(folder: str, form: Format) -> dict[str, Any]:
    path = f"{folder}/{FILE}"
    remedy = form.remedy(folder)
    unsure = f"Restore it from a copy, or make the {form.kind} in another folder."  # may be foreign
    manifest = checksums.parse_json(path, storage.read_bytes(path), unsure)
    kind = manifest.get("kind")
    version = manifest.get("format_version")
    has_checksums = checksums.KEY in manifest or "checksums" in manifest
    is_changed = has_checksums and not checksums.is_sealed(manifest)
    if not isinstance(kind, str) or not isinstance(version, int):
        raise DamageError(f"{path} is damaged, or was not written by tlm-jax. {unsure}")
    if kind == form.kind and version > form.version:
        doubt = f" If no newer one wrote it, {path} is damaged. {remedy}" if is_changed else ""
        raise TlmError(
            f"{folder} has {kind} format {version}, newer than the {form.version} that this "
            f"tlm-jax reads. Upgrade tlm-jax.{doubt}"
        )
    if is_changed:
        raise DamageError(f"{path} {checksums.CHANGED}. {remedy}")
    if kind != form.kind:
        raise TlmError(f"{folder} is a folder of kind '{kind}', where '{form.kind}' is needed.")
    if not has_checksums and (fault := _fault_of_unsealed(manifest, form)):
        raise DamageError(f"{path} is damaged: {fault}. {remedy}")
    return manifest
