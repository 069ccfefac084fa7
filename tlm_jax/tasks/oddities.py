"""Labels that were read as they are written, but are probably mistakes."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping

from tlm_jax.io.progress import excerpt, log
from tlm_jax.kinds.label_names import as_number, count_names, folded, names_in
from tlm_jax.tasks.reading import Task
from tlm_jax.tasks.rows import Place

_ODDITIES_SHOWN = 10
_SHORTEST_MISSPELT = 5  # `cat` and `car` are two words
_LONGEST_MISSPELT = 60


def _words(name: str) -> list[str]:
    """Without case, accents or the marks between words. `C` and `C++` still differ."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    letters = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", letters)
    return re.findall(r"[^\s_/.,;:'\"-]+(?:-$)?", letters)


def _with_a_letter_less(letters: str) -> Iterator[str]:
    return (letters[:i] + letters[i + 1 :] for i in range(len(letters)))


def _is_a_slip(common: str, rare: str, counts: Mapping[str, int]) -> bool:
    """Of two names that are the same but for a letter or so."""
    ours = _words(common)
    theirs = _words(rare)
    if re.findall(r"\d+", common) != re.findall(r"\d+", rare):
        return False
    if len(ours) == len(theirs) and any(
        a != b and min(len(a), len(b)) < 3 for a, b in zip(ours, theirs, strict=True)
    ):
        return False  # `plan a` and `plan b`
    a = "".join(ours)
    b = "".join(theirs)
    # Another letter often makes another word, as in `hiring` and `firing`.
    return len(a) != len(b) or sorted(a) == sorted(b) or 4 * counts[rare] <= counts[common]


def probably_one(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    """Pairs of names that differ by their punctuation or by a slip, the commoner first.

    Names meet under what is left of them without one letter, so no two are compared needlessly.
    """
    pairs = []
    by_letters: dict[str, str] = {}
    by_remainder: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        letters = "".join(_words(name))
        if not letters or as_number(name) is not None:
            continue
        twin = by_letters.setdefault(letters, name)
        if twin != name and re.findall(r"-?\d+", twin) == re.findall(r"-?\d+", name):
            pairs.append((twin, name))
        elif _SHORTEST_MISSPELT - 1 <= len(letters) <= _LONGEST_MISSPELT:
            keys = [letters]
            if len(letters) >= _SHORTEST_MISSPELT:
                keys += _with_a_letter_less(letters)
            met = dict.fromkeys(by_remainder.setdefault(key, name) for key in keys)
            slips = (other for other in met if other != name and _is_a_slip(other, name, counts))
            if other := next(slips, None):
                pairs.append((other, name))
    return pairs


def _first_places(task: Task, names: Collection[str]) -> dict[str, str]:
    """Where each label is first found, as the start of a message, if that is known."""
    first: dict[str, Place] = {}
    for split, places in task.places.items() if names else ():
        for example, place in zip(task.splits[split], places, strict=True):
            for name in names_in(example.label):
                if name in names:
                    first[name] = min(first.get(name, place), place)
    return {name: f"{first[name]}: " if name in first else "" for name in names}


def warn(task: Task) -> None:
    """Names the classes that are probably misspellings of others."""
    counts = count_names(example.label for part in task.splits.values() for example in part)
    pairs = probably_one(counts) if task.scheme.labels else []
    # Reading has already weighed whether those that fold alike are one.
    pairs = [(common, rare) for common, rare in pairs if folded(common) != folded(rare)]
    where = _first_places(task, {rare for _, rare in pairs[:_ODDITIES_SHOWN]})
    for common, rare in pairs[:_ODDITIES_SHOWN]:
        log.warning(
            "%s'%s' (%d rows) and '%s' (%d) are probably one label. They are kept apart, so "
            "correct the file if they are.",
            where[rare],
            excerpt(rare),
            counts[rare],
            excerpt(common),
            counts[common],
        )
    if len(pairs) > _ODDITIES_SHOWN:
        log.warning("So are %d more pairs of labels.", len(pairs) - _ODDITIES_SHOWN)
