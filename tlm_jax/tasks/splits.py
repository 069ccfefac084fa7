"""Which files make up each split, and the cutting of splits that are missing."""

import collections
import hashlib
import re
from collections.abc import Hashable, Sequence

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.readers import files
from tlm_jax.readers.files import File

SPLITS = ("train", "dev", "test")
HELD_OUT_EVERY = 10  # a split that is cut gets a tenth of the rows

_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "development", "val", "valid", "validation"},
    "test": {"test", "testing"},
}


def _split_of(file: File) -> str | None:
    for part in reversed(file.name.lower().split("/")):
        words = {re.sub("(data)?(set)?$", "", word) for word in re.split("[^a-z]+", part)}
        if found := [split for split in SPLITS if words & _WORDS[split]]:
            return found[0] if len(found) == 1 else None
    return None


def group_files(
    found: Sequence[File], source: str, *, need_train: bool = True
) -> dict[str, list[File]]:
    """The files of each split, known by their names. A lone file is the training split."""
    if len(found) == 1:
        return {"train": list(found)}
    groups = {split: [file for file in found if _split_of(file) == split] for split in SPLITS}
    if need_train and not groups["train"]:
        listed = ", ".join(file.name for file in found[:8])
        raise TlmError(
            f"{source} has no train file, only {listed}. Name the files train, dev and test, or "
            "give the path of one file to split."
        )
    for split, group in groups.items():
        # Numbered shards of one table are read in turn. Anything else might be a copy.
        shapes = {re.sub(r"\d+|(?<=-)[0-9a-f]{16}", "", f.name.lower()) for f in group}
        shards = all(re.search(r"[-_.]\d+", files.split_suffix(f.name)[0]) for f in group)
        if len(group) > 1 and (len(shapes) > 1 or not shards):
            listed = " and ".join(file.name for file in group[:4])
            raise TlmError(f"{source}: {listed} could each be the {split} split. Keep one there.")
    if unused := [file.name for file in found if _split_of(file) is None]:
        log.warning(
            "%s: not read, as their names do not say train, dev or test: %s (%d).",
            source,
            ", ".join(unused[:3]),
            len(unused),
        )
    return {split: group for split, group in groups.items() if group}


def cut(
    texts: Sequence[str], strata: Sequence[Hashable], names: Sequence[str], seed: int
) -> list[str]:
    """The split of each row: `train`, or one of `names`, which get a tenth each.

    Equal texts stay together, every stratum keeps a row in train, and the result does not
    depend on the order of the rows.
    """
    copies = collections.defaultdict(list)
    for row, text in enumerate(texts):
        copies[hashlib.sha256(f"{seed} {text}".encode()).digest()].append(row)
    by_stratum = collections.defaultdict(list)
    for _, rows in sorted(copies.items()):
        by_stratum[min(repr(strata[row]) for row in rows)].append(rows)
    split = ["train"] * len(texts)
    seen = 0
    taken = dict.fromkeys(names, 0)
    for _, groups in sorted(by_stratum.items()):
        for position, rows in enumerate(groups):
            seen += len(rows)
            name = min(taken, key=taken.__getitem__)
            if position and (taken[name] + len(rows) / 2) * HELD_OUT_EVERY <= seen:
                taken[name] += len(rows)
                for row in rows:
                    split[row] = name
    return split
