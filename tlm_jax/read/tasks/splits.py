"""Works out from their names which files make up each split."""

import os
import re
from collections.abc import Sequence

from tlm_jax.errors import TlmError
from tlm_jax.read import files
from tlm_jax.read.columns import plain
from tlm_jax.read.files import File
from tlm_jax.store.progress import log

SPLITS = ("train", "dev", "test")

_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "development", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
_MARK_OF_A_COPY = re.compile(r"\(\d+\)|copy|old|new|backup|bak|orig(inal)?|final|fixed|[_.-]v\d+")


def _splits_in(name: str) -> list[str]:
    name = re.sub(r"\.testb$", ".test", re.sub(r"\.testa$", ".dev", name))  # CoNLL-2003's
    words = {re.sub("(data)?(set)?$", "", word) for word in re.split("[^a-z]+", name.lower())}
    return [split for split in SPLITS if words & _WORDS[split]]


def named_by(name: str) -> str | None:
    """Returns the split that the name of a file or a folder says, if it says exactly one."""
    found = _splits_in(name)
    return found[0] if len(found) == 1 else None


def split_of(file: File) -> str | None:
    """Returns the split that a file's name says, or else that of the nearest folder which says."""
    telling = (part for part in reversed(file.name.split("/")) if _splits_in(part))
    return named_by(next(telling, ""))


def warn_unread(source: str, unread: Sequence[File], reason: str) -> None:
    if unread:
        shown = ", ".join(file.name for file in unread[:3])
        log.warning("%s: not read, as %s: %s (%d).", source, reason, shown, len(unread))


def _are_shards(group: Sequence[File]) -> bool:
    shapes = {re.sub(r"\d+|(?<=-)[0-9a-f]{16}", "", file.name.lower()) for file in group}
    numbered = all(re.search(r"[-_.]\d+", files.split_suffix(file.name)[0]) for file in group)
    return len(shapes) == 1 and numbered


def _may_be_copies(group: Sequence[File]) -> bool:
    """Returns whether some may be copies, as `dev.csv`, `dev.jsonl` and `dev (1).csv` may be."""
    stems = (os.path.dirname(file.name) + files.split_suffix(file.name)[0] for file in group)
    return len({plain(_MARK_OF_A_COPY.sub("", stem.lower())) for stem in stems}) < len(group)


def group_files(
    found: Sequence[File], source: str, *, need_train: bool = True
) -> dict[str, list[File]]:
    """Returns the files of each split, known by their names. A lone file is the training split."""
    if len(found) == 1:
        return {"train": list(found)}
    groups = {split: [file for file in found if split_of(file) == split] for split in SPLITS}
    if need_train and not groups["train"]:
        listed = ", ".join(file.name for file in found[:8])
        raise TlmError(
            f"{source} has no train file, only {listed}. Name the files train, dev and test, or "
            "give the path of one file to split. `tlm fit` takes further files after that one."
        )
    for split, group in groups.items():
        if len(group) < 2 or _are_shards(group):
            continue
        listed = " and ".join(file.name for file in group[:4])
        if split == "train" or _may_be_copies(group):
            raise TlmError(
                f"{source}: {listed} could each be the {split} split. Keep one there. To add "
                "training rows, give their file to `tlm fit` after the folder."
            )
        log.warning(
            "%s: %s are together the %s split. To score one alone, give it to `tlm evaluate`.",
            source,
            listed,
            split,
        )
    unread = [file for file in found if split_of(file) is None]
    warn_unread(source, unread, "their names do not say train, dev or test")
    return {split: group for split, group in groups.items() if group}
