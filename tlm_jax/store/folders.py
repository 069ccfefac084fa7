"""An output folder: its manifest, and its files, which are verified as they are read."""

import dataclasses
import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from tlm_jax.store import checksums, manifests, notes, replacing, runners, storage
from tlm_jax.store.checksums import DamageError
from tlm_jax.store.manifests import Format

_BESIDE = re.compile(rf"(?<![^/])\.([^/]+)({re.escape(notes.SUFFIX)}|\.[0-9a-f]{{8}}\.unfinished)$")


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def differences(stored: dict[str, Any], wanted: dict[str, Any], prefix: str = "") -> list[str]:
    """Returns a phrase for each key whose value differs."""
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


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Returns whether a pattern fits the file, or the subfolder that it is in."""
    return any(fnmatch.fnmatch(name.partition("/")[0], pattern) for pattern in patterns)


def subject(name: str) -> str:
    """Returns the file that a note or a half-written file stands beside, or else `name` itself."""
    beside = _BESIDE.sub(r"\1", name)
    return name if beside == name else subject(beside)


def _is_named_as_ours(name: str, form: Format) -> bool:
    return name in form.owns or (
        matches(name, form.owns) and bool(re.fullmatch(form.numbered, name))
    )


def files_under_our_names(path: str, form: Format) -> list[str]:
    """Returns all that `form.owns` covers, whoever wrote it, with notes and half-written files."""
    names = (name for name in storage.names(path) if matches(subject(name), form.owns))
    return replacing.files_in(path, names)


@dataclasses.dataclass(frozen=True)
class Folder:
    """
    Attributes:
        counts: empty until the folder is finished.
        recipe: the shipped config whose defaults it was made with, if that is known.
        checksums: by each file's path in the folder. An unfinished folder has `notes` instead, and
            one of format 1 has neither.
        version: that of the format which it was written in, or 0 for today's.
        generation: in a bucket, that of the manifest that this stands for.
    """

    path: str
    format: Format
    settings: dict[str, Any]
    inputs: dict[str, Any]
    counts: dict[str, Any] = dataclasses.field(default_factory=dict)
    recipe: str = ""
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    version: int = dataclasses.field(default=0, compare=False)
    generation: int = 0

    @property
    def finished(self) -> bool:
        return bool(self.counts)

    @property
    def fingerprint(self) -> str:
        return manifests.fingerprint(self.format.kind, self.settings, self.inputs)

    def save(self) -> "Folder":
        """Go on with the folder that is returned. In a bucket, an outdated one cannot be saved."""
        manifest = {
            "kind": self.format.kind,
            "format_version": self.version or self.format.version,
            "fingerprint": self.fingerprint,
            "finished": self.finished,
            "recipe": self.recipe,
            "settings": self.settings,
            "inputs": self.inputs,
            "counts": self.counts,
            "checksums": self.checksums,
        }
        data = storage.json_bytes(checksums.sealed(manifest))
        generation = storage.replace(f"{self.path}/{manifests.FILE}", data, self.generation)
        return dataclasses.replace(self, generation=generation)

    def own_files(self) -> list[str]:
        """Returns the files that we wrote. Where the manifest lists none, their names must tell."""
        present = files_under_our_names(self.path, self.format)
        form = self.format
        noted = {subject(name) for name in present if subject(name) != name}

        def is_ours(name: str) -> bool:
            if matches(name, form.unlisted):
                return "/" in name and _is_named_as_ours(name, form)
            if name in self.checksums or name in noted:
                return True
            if self.checksums or (self.finished and matches(name, form.later)):
                return False
            return _is_named_as_ours(name, form) and not os.path.islink(f"{self.path}/{name}")

        return [name for name in present if is_ours(subject(name))]

    def check_replaceable(self) -> None:
        """Refuses a folder in which a user's file has the name of one of ours."""
        own = set(self.own_files())
        for name in files_under_our_names(self.path, self.format):
            if name not in own and "/" not in name and _is_named_as_ours(name, self.format):
                raise replacing.not_ours(f"{self.path}/{name}")

    def remove_scratch(self) -> None:
        """Removes what a finished data step needed only in order to be continued."""
        present = files_under_our_names(self.path, self.format)
        scratch = (name for name in present if "/" in name and name not in self.checksums)
        replacing.remove(
            self.path, [n for n in scratch if _is_named_as_ours(subject(n), self.format)]
        )

    def finish(self, counts: dict[str, Any], listed: dict[str, str] | None = None) -> "Folder":
        """Lists the checksum of every file that we wrote, unless they are given."""
        storage.remove_drafts(self.path)
        own = [name for name in self.own_files() if not matches(name, self.format.unlisted)]
        noted = {name for name in (*own, *storage.names(self.path)) if name.endswith(notes.SUFFIX)}
        if listed is None:
            listed = checksums.of_files(self.path, (name for name in own if name not in noted))
        finished = dataclasses.replace(self, counts=as_json(counts), checksums=listed, version=0)
        folder = finished.save()
        storage.remove_files([f"{self.path}/{name}" for name in noted])
        return folder

    def put(self, name: str, data: bytes) -> "Folder":
        """Writes a file with its checksum, whether or not the folder is finished."""
        path = f"{self.path}/{name}"
        if self.finished and not self.checksums:
            storage.write_bytes(path, data)
            return self
        notes.write_bytes(path, data)
        if not self.finished:
            return self
        listed = self.checksums | {name: checksums.of_bytes(data)}
        folder = dataclasses.replace(self, checksums=listed).save()
        storage.remove(notes.path_of(path))
        return folder

    def _error(self, name: str, problem: str, remedy: str) -> DamageError:
        if not remedy and problem != checksums.MISSING and matches(name, self.format.spare):
            remedy = "Restore it from a copy, or delete it to go on without it."
        remedy = remedy or self.format.remedy(self.path)
        return DamageError(f"{self.path}/{name} {problem}. {remedy}")

    def _check(self, name: str, measure: Callable[[], str], remedy: str) -> None:
        listed = self.checksums.get(name)
        if listed and measure() == listed:
            return
        noted = notes.read(f"{self.path}/{name}")
        if (listed or noted is not None) and measure() not in (noted or ()):
            raise self._error(name, checksums.CHANGED, remedy)

    def verified(self, name: str, remedy: str = "") -> str:
        """Returns a file's path, once it has been found to match its checksum, if it has one."""
        path = f"{self.path}/{name}"
        try:
            self._check(name, lambda: checksums.of_file(path), remedy)
        except FileNotFoundError:
            raise self._error(name, checksums.MISSING, remedy) from None
        return path

    def verify(self, names: Iterable[str]) -> None:
        for _ in runners.map_threads(self.verified, names, checksums.THREADS):
            pass

    def read(self, name: str, remedy: str = "") -> bytes:
        """Returns a file's content, verified."""
        try:
            data = storage.read_bytes(f"{self.path}/{name}")
        except FileNotFoundError:
            raise self._error(name, checksums.MISSING, remedy) from None
        self._check(name, lambda: checksums.of_bytes(data), remedy)
        return data

    def read_json(self, name: str, remedy: str = "") -> dict[str, Any]:
        data = self.read(name, remedy)
        return checksums.parse_json(
            f"{self.path}/{name}", data, remedy or self.format.remedy(self.path)
        )
