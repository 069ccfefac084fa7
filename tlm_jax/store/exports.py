"""Writes an export into a folder, which it may share with a user's files."""

from collections.abc import Callable, Collection, Iterable, Mapping

from tlm_jax.errors import TlmError
from tlm_jax.store import checksums, locking, privacy, replacing, storage

MANIFEST = "exported.json"
THRESHOLDS_FILE = "thresholds.json"  # of a multi-label model, in the order of its labels
_MODELS = ("model.onnx", "model.safetensors")
_VERSION = 1

# Gives the files in a folder that an export wrote before exports had a manifest.
Unlisted = Callable[[str], Collection[str]]


def _listed(folder: str) -> dict[str, str]:
    path = f"{folder}/{MANIFEST}"
    if not storage.exists(path):
        return {}
    manifest = checksums.read_json(path, "Move it, or export to another folder.")
    if manifest["format_version"] > _VERSION:
        raise TlmError(f"{path} has a newer format. Upgrade tlm-jax.")
    return manifest["checksums"]


def read(folder: str, names: Iterable[str]) -> dict[str, bytes]:
    """Returns the content of those files, verified if the export lists its checksums."""
    listed = _listed(folder)
    files = {}
    for name in {*names, *(listed.keys() & {THRESHOLDS_FILE})}:
        path = f"{folder}/{name}"
        if not storage.exists(path):
            raise checksums.DamageError(f"{path} {checksums.MISSING}. Was it only partly copied?")
        files[name] = storage.read_bytes(path)
        # People tune their thresholds, and rename their labels.
        if name in _MODELS and listed.get(name, "") not in ("", checksums.of_bytes(files[name])):
            raise checksums.DamageError(f"{path} {checksums.CHANGED}. Copy or export it again.")
    return files


def check(
    folder: str, names: Collection[str], unlisted: Unlisted, inputs: Iterable[str], overwrite: bool
) -> None:
    """Refuses to write those names over anything but an earlier export's files, as it left them."""
    replacing.recover(folder)
    listed = _listed(folder)
    taken = sorted(set(storage.names(folder)) & {*names, THRESHOLDS_FILE})
    replacing.check_spares(inputs, (f"{folder}/{name}" for name in taken))
    for name in taken:
        path = f"{folder}/{name}"
        if storage.is_folder(path) or not storage.exists(path):
            raise replacing.not_ours(path)
        if (
            checksums.problem(path, listed[name])
            if name in listed
            else name not in unlisted(folder)
        ):
            raise replacing.not_ours(path)
    if taken and (others := set(_MODELS) & set(storage.names(folder)) - set(names)):
        raise TlmError(
            f"{folder} holds {min(others)}, which needs the {taken[0]} that this export would "
            "replace. Choose another folder."
        )
    if taken and not overwrite:
        raise TlmError(f"{folder} already has {taken[0]}. Pass --overwrite to replace it.")


def write(folder: str, files: Mapping[str, bytes], key: str) -> None:
    """Writes to a folder that has passed `check`. Nothing loads without the file named `key`."""
    with locking.exclusive(folder):
        draft = replacing.open_draft(folder)
        storage.remove(draft)
        listed = _listed(folder)
        stale = [THRESHOLDS_FILE] if listed.pop(THRESHOLDS_FILE, None) else []
        listed |= {name: checksums.of_bytes(data) for name, data in files.items()}
        for name, data in files.items():
            storage.write_bytes(f"{draft}/{name}", data)
        checksums.write_json(
            f"{draft}/{MANIFEST}", {"format_version": _VERSION, "checksums": listed}
        )
        names = [*files, MANIFEST]
        replacing.swap(folder, [*names, *stale], names, key)
        storage.remove(f"{folder}/{privacy.LOCK}")  # the folder is to be shared
