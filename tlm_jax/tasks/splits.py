"""Which files make up each split, and the cutting of splits that are missing."""

import collections
import functools
import hashlib
import os
import re
from collections.abc import Collection, Hashable, Sequence

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.readers import files
from tlm_jax.readers.columns import plain
from tlm_jax.readers.files import File

SPLITS = ("train", "dev", "test")
HELD_OUT_EVERY = 10  # a split that is cut gets a tenth of the rows

_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "development", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
_MARK_OF_A_COPY = re.compile(r"\(\d+\)|copy|old|new|backup|bak|orig(inal)?|final|fixed|[_.-]v\d+")


def _splits_in(name: str) -> list[str]:
    words = {re.sub("(data)?(set)?$", "", word) for word in re.split("[^a-z]+", name.lower())}
    return [split for split in SPLITS if words & _WORDS[split]]


def named_by(name: str) -> str | None:
    """The split that the name of one file or folder says, if it says one."""
    found = _splits_in(name)
    return found[0] if len(found) == 1 else None


def split_of(file: File) -> str | None:
    """By its own name, or else by that of the nearest folder which says."""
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
    """As `dev.csv` and `dev.jsonl` may, or `dev.csv` and `dev (1).csv`."""
    stems = (os.path.dirname(file.name) + files.split_suffix(file.name)[0] for file in group)
    return len({plain(_MARK_OF_A_COPY.sub("", stem.lower())) for stem in stems}) < len(group)


def group_files(
    found: Sequence[File], source: str, *, need_train: bool = True
) -> dict[str, list[File]]:
    """The files of each split, known by their names. A lone file is the training split."""
    if len(found) == 1:
        return {"train": list(found)}
    groups = {split: [file for file in found if split_of(file) == split] for split in SPLITS}
    if need_train and not groups["train"]:
        listed = ", ".join(file.name for file in found[:8])
        raise TlmError(
            f"{source} has no train file, only {listed}. Name the files train, dev and test, or "
            "give the path of one file to split."
        )
    for split, group in groups.items():
        if len(group) < 2 or _are_shards(group):
            continue
        listed = " and ".join(file.name for file in group[:4])
        if split == "train" or _may_be_copies(group):
            raise TlmError(f"{source}: {listed} could each be the {split} split. Keep one there.")
        log.warning(
            "%s: %s are together the %s split. To score one alone, give it to `tlm evaluate`.",
            source,
            listed,
            split,
        )
    unread = [file for file in found if split_of(file) is None]
    warn_unread(source, unread, "their names do not say train, dev or test")
    return {split: group for split, group in groups.items() if group}


def _share_out_rare_classes(
    split: list[str],
    groups: Sequence[list[int]],
    classes: Sequence[Collection[Hashable]],
    parts: Sequence[str],
) -> None:
    """Moves a text into each part that lacks a class, if the class has a text for every part."""
    present = {
        (name, part) for names, part in set(zip(classes, split, strict=True)) for name in names
    }
    if len(present) == len({name for name, _ in present}) * len(parts):
        return
    texts_of = collections.defaultdict(list)
    held: collections.Counter[tuple[Hashable, str]] = collections.Counter()  # texts, not rows
    for rows in groups:
        names = {name for row in rows for name in classes[row]}
        for name in names:
            texts_of[name].append((rows, names))
            held[name, split[rows[0]]] += 1

    def can_spare(rows: list[int], names: set[Hashable]) -> bool:
        part = split[rows[0]]
        needed = (name for name in names if part == "train" or len(texts_of[name]) >= len(parts))
        return all(held[name, part] > 1 for name in needed)

    def merit(part: str, text: tuple[list[int], set[Hashable]]) -> tuple[int, bool]:
        """The gaps that it would fill, and then whether it comes from train."""
        rows, names = text
        return sum(not held[name, part] for name in names), split[rows[0]] == "train"

    for name in sorted(texts_of, key=lambda name: (len(texts_of[name]), repr(name))):
        for part in parts:
            if held[name, part] or len(texts_of[name]) < len(parts):
                continue
            spare = [text for text in texts_of[name] if can_spare(*text)]
            if spare:
                rows, names = max(spare, key=functools.partial(merit, part))
                held.subtract((each, split[rows[0]]) for each in names)
                held.update((each, part) for each in names)
                for row in rows:
                    split[row] = part


def cut(
    texts: Sequence[str],
    strata: Sequence[Hashable],
    names: Sequence[str],
    seed: int,
    classes: Sequence[tuple[Hashable, ...]] | None = None,
) -> list[str]:
    """The split of each row: `train`, or one of `names`, which get a tenth each.

    Equal texts stay together, every stratum keeps a row in train, and the result does not
    depend on the order of the rows. Each of the rows' `classes` is in every split if it has texts
    enough. They are the strata unless they are given, and `()` asks for no such care.
    """
    copies = collections.defaultdict(list)
    for row, text in enumerate(texts):
        copies[hashlib.sha256(f"{seed} {text}".encode()).digest()].append(row)
    shuffled = [copies[digest] for digest in sorted(copies)]
    stratum_names = list(map(repr, strata))
    by_stratum = collections.defaultdict(list)
    for rows in shuffled:
        by_stratum[min(map(stratum_names.__getitem__, rows))].append(rows)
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
    if classes is None:
        classes = [(stratum,) for stratum in strata]
    if classes:
        _share_out_rare_classes(split, shuffled, classes, ("train", *names))
    return split
