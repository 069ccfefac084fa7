"""Finds several labels in one cell, as in `billing;login`, in a task that names no separator."""

import collections
import shlex
from collections.abc import Collection, Mapping, Sequence

from tlm_jax.kinds.label_names import Label, as_number, count_names, folded
from tlm_jax.read.tasks import labels
from tlm_jax.read.tasks.rows import FileRows, error_at, labels_in
from tlm_jax.store.progress import excerpt, log

_PLAIN = "#;|"  # a name seldom has one. doccano's CSV has the first
_USUAL = _PLAIN + ","
# Names have these too, so it takes so many joined ones to raise a doubt.
_FEWEST_JOINED = {"/": 2, "+": 2, "&": 2, " ": 3}


def _parts(names: Collection[str], character: str) -> dict[str, list[str]]:
    """Returns the folded parts of each name that the character divides into several."""
    words = (name for name in names if character in name and as_number(name) is None)
    parts = {
        name: [folded(p.strip()) for p in name.split(character) if p.strip()] for name in words
    }
    return {name: each for name, each in parts.items() if len(each) > 1}


def _of_lone_labels(names: Collection[str], character: str) -> list[str]:
    """Returns the joined names whose parts are all labels alone too, if most are like that."""
    parts = _parts(names, character)
    alone = set(map(folded, names)) if parts else set()
    found = [name for name, each in parts.items() if alone.issuperset(each)]
    return found if len(found) > len(parts) / 2 else []


def _of_moving_parts(names: Collection[str], character: str) -> list[str]:
    """Returns the joined names whose parts change places, unlike `FOOD#PRICE`'s, if most do."""
    parts = _parts(names, character)
    places = {(part, place) for each in parts.values() for place, part in enumerate(each)}
    seen = collections.Counter(part for part, _ in places)
    found = [name for name, each in parts.items() if any(seen[part] > 1 for part in each)]
    return found if len(found) > len(parts) / 2 else []


def _of_numbers(counts: Mapping[str, int]) -> list[str]:
    """Returns a label such as `3,12`, if the commas seem to join classes and not start decimals."""
    alone = {name for name in counts if name.isdecimal()}
    joined = [name.split(",") for name in counts if "," in name]
    of_classes = [parts for parts in joined if alone.issuperset(parts)]
    if len(of_classes) <= 0.75 * len(joined) or all(parts[1:] == ["5"] for parts in joined):
        return []
    mostly_alone = sum(counts[name] for name in alone) > sum(counts.values()) / 2
    longest = max(of_classes, key=len)
    return [",".join(longest)] if mostly_alone or len(longest) > 2 else []


def _lone_names(parts: Sequence[FileRows]) -> collections.Counter[str]:
    """Counts the names that may be joined. A task with lists has none, as their items are whole."""
    cells = [label for label in labels_in(parts) if label]
    return count_names(cells if all(isinstance(label, str) for label in cells) else ())


def split(parts: Sequence[FileRows], classes: Collection[str], is_multilabel: bool) -> None:
    """Splits the labels where there is no doubt. `classes` are known to be whole names."""
    names = _lone_names(parts).keys()
    for character in _USUAL if is_multilabel else _PLAIN:
        if not _parts(names, character) or any(character in name for name in classes):
            continue
        is_plain = _of_lone_labels([*names, *classes], character)
        if is_plain or (is_multilabel and _of_moving_parts(names, character)):
            message = "Labels are split at '%s'. If it is in a name, pass --kind classification"
            log.info(message, character)
            sets: dict[Label, Label] = {
                name: tuple(sorted(set(labels.parse(name, character) or ()) - {""}))
                for name in names
            }
            for part in parts:
                part.replace(sets)
            return


def split_like(further: Sequence[FileRows], first: Sequence[FileRows]) -> None:
    """Splits the labels of further files, however they are joined, if the first have several."""
    given = labels_in(first)
    if all(isinstance(label, str) for label in given):
        return
    classes = set(map(folded, count_names(given)))

    def parted(label: Label) -> Label:
        if isinstance(label, str) and folded(label) not in classes:
            for character in _USUAL:
                if classes.intersection(_parts([label], character).get(label, ())):
                    return tuple(sorted(set(labels.parse(label, character) or ()) - {""}))
        return label

    for part in further:
        part.relabel(parted)


def check(parts: Sequence[FileRows]) -> None:
    """Refuses labels that may be joined, and may be whole names or numbers."""
    counts = _lone_names(parts)
    found = [(",", _of_numbers(counts))]
    found += [(c, _of_lone_labels(counts, c) or _of_moving_parts(counts, c)) for c in _USUAL]
    found += [(c, _of_lone_labels(counts, c)) for c in _FEWEST_JOINED]
    for character, names in found:
        if len(names) >= _FEWEST_JOINED.get(character, 1):
            is_number = as_number(names[0]) is not None
            whole = "a number, pass --kind regression or" if is_number else "one name, pass"
            raise error_at(
                parts,
                names[0],
                f"'{excerpt(names[0])}' looks like several labels. If it is, pass "
                f"--label_separator {shlex.quote(character)} (task.label_separator in a config). "
                f"If it is {whole} --kind classification",
            )
