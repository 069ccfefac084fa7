"""Finds again the splits of a stored folder that was made under the rules 1 or 2.

Its rows were dealt out by their rank within each class, so a file that grew moved most of them.
"""

import collections
import functools
import hashlib
from collections.abc import Collection, Hashable, Sequence

_HELD_OUT_EVERY = 10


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
        """Returns the number of gaps that the text would fill, and whether it is in train."""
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
    classes: Sequence[tuple[Hashable, ...]],
) -> list[str]:
    """Returns the split of each row: `train`, or one of `names`, which get a tenth each.

    Equal texts stay together, every stratum keeps a row in train, and the result does not
    depend on the order of the rows. Each of the rows' `classes` is in every split if it has texts
    enough.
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
            if position and (taken[name] + len(rows) / 2) * _HELD_OUT_EVERY <= seen:
                taken[name] += len(rows)
                for row in rows:
                    split[row] = name
    if classes:
        _share_out_rare_classes(split, shuffled, classes, ("train", *names))
    return split
