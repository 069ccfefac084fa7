"""Works out what a file's lists of labels are: sets of classes, vectors, or tags of tokens."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

from tlm_jax.kinds.label_names import Label, as_number, in_order, names_in
from tlm_jax.read import advice
from tlm_jax.read.delimited import FASTTEXT_PREFIX
from tlm_jax.read.tasks import labels
from tlm_jax.read.tasks.rows import FileRows
from tlm_jax.store.progress import excerpt, log

Names = tuple[str, ...]

_ON = {"1", "true"}
_BITS = {"0", "1", "false", "true"}
_UNKNOWN = {"-1", ""}
_TAG = re.compile(r"O|[BIESLU]-\S+")
_IN_BRACKETS = re.compile(r"\[[^][]+\]|\{[^{}]+\}")
_ROWS_SAMPLED = 200
_ENOUGH_ROWS = 10  # in fewer, lists may be alike by chance

_TENSOR = re.compile(r"((?:\w+\.)?(?:tensor|array)\(\[[^]]*\]), \w+=")
_BETWEEN = re.compile(r"[ ,;|]+")


def _repeats(names: Names) -> bool:
    filled = [name for name in names if name]
    return len(set(filled)) < len(filled)


def _has_token_tags(rows: FileRows, between: str) -> bool:
    """Returns whether the first rows have BIO tags, or a label for each word, with repeats."""
    sample = [
        (label if isinstance(label, tuple) else tuple(re.split(between, label)), len(text.split()))
        for label, text in zip(rows.labels[:_ROWS_SAMPLED], rows.texts, strict=False)
        if label
    ]
    repeating = [(names, words) for names, words in sample if _repeats(names)]
    names = {name for each, _ in sample for name in each}
    if repeating and all(map(_TAG.fullmatch, names)):
        return True
    lengths = {len(each) for each, _ in sample}
    if len(lengths) == 1 and names <= _BITS | _UNKNOWN:
        return False  # vectors, whatever the texts' lengths
    if sample and len(repeating) > len(sample) / 4:
        one_a_word = sum(len(each) == words for each, words in sample)
        # Tokens outnumber words where punctuation counts.
        nearly = sum(2 < words <= len(each) <= 2 * words for each, words in sample)
        return one_a_word > 0.9 * len(sample) or (len(lengths) > 3 and nearly > 0.9 * len(sample))
    return False


def _are_vectors(rows: FileRows, lists: Sequence[Names], expected: bool) -> bool:
    """Returns whether the lists are 0s and 1s of one length. `[0, 1]` alone may be two classes."""
    whole = [names for names in lists if "" not in names]
    if not all(set(names) <= _BITS | _UNKNOWN for names in lists):
        return False
    widths = collections.Counter(len(label) for label in rows.labels if isinstance(label, tuple))
    del widths[0]
    if len(widths) == 1:
        return expected or any(names != in_order(names) for names in whole)
    [(usual, count)] = widths.most_common(1)
    if (count > 0.9 * widths.total() and usual > 2) or sum(map(_repeats, lists)) > len(lists) / 2:
        odd = next(names for names in lists if len(names) != usual)
        raise rows.error(odd, f"the vector has {len(odd)} places, where others have {usual}.")
    return False


def _check_not_numbers_by_position(rows: FileRows, lists: Sequence[Names]) -> None:
    """Refuses vectors of scores, counts or probabilities, which would pass for classes."""
    if len({len(names) for names in lists}) > 1 or len(lists[0]) < 2:
        return
    values = {name: as_number(name) for name in {name for names in lists for name in names}}
    if None in values.values():
        return
    are_shares = all(0 <= (v or 0) <= 1 for v in values.values()) and not values.keys() <= _BITS
    if are_shares or sum(map(_repeats, lists)) > len(lists) / 2:
        odd = next((names for names in lists if not set(names) <= _BITS), lists[0])
        raise rows.error(
            odd,
            "the labels are vectors, and hold more than 0 and 1. Save each as 0s and 1s or as its "
            "classes. In JSON or Parquet, a path such as --label_column labels.0 reads one place.",
        )


def _sign_of_places(lists: Mapping[Names, int]) -> str:
    """Returns what shows that an item's place gives it its meaning, or nothing if nothing does.

    `lists` has the number of rows of each list.
    """
    names = {name for each in lists for name in each}
    is_even = len(set(map(len, lists))) == 1
    repeating = sum(count for each, count in lists.items() if _repeats(each))
    several = sum(count for each, count in lists.items() if len(each) > 1)
    if several < _ENOUGH_ROWS:
        return ""
    if (is_even or len(names) <= 3) and repeating > several / 2:
        return "mostly repeat a name"
    if not is_even:
        return ""
    values = [as_number(name) for name in names - {""}]
    if None in values:
        return "all hold the same two names" if len(names - {""}) == 2 == len(names) else ""
    filled = (tuple(filter(None, each)) for each in lists)
    if any(value and value % 1 for value in values) or any(x != in_order(x) for x in filled):
        return "are all as long, and hold numbers like counts or scores"
    return ""


def _check_are_sets(rows: FileRows, is_multilabel: bool) -> None:
    """Refuses vectors of other words or numbers, whose items nearly every row would have."""
    counts = collections.Counter(label for label in rows.labels if label)
    lists = {label: count for label, count in counts.items() if isinstance(label, tuple)}
    alone = {label for label in counts if isinstance(label, str)}
    if any(alone.intersection(each) for each in lists):
        lists |= {(name,): counts[name] for name in alone}
    if sign := _sign_of_places(lists):
        first = next(each for each in lists if len(each) > 1)
        doubt = f"the rows' labels, such as [{excerpt(', '.join(first), 60)}], {sign}"
        if not is_multilabel:
            raise rows.error(
                first,
                f"{doubt}, so they look like vectors. Save on and off as 1 and 0, or read one "
                "place, as --label_column labels.0 does. If each item is a class, pass --kind "
                "multilabel",
            )
        log.warning("%s: %s. Each item is taken for a class.", rows.path, doubt)


def _read_vectors(rows: FileRows, lists: Sequence[Names]) -> None:
    used = {name for names in lists for name in names}
    unknown = {""} if used == {"-1", "1"} else _UNKNOWN  # -1 is off where there is no 0

    def positions(label: Label) -> Label | None:
        if isinstance(label, str):
            return label
        if not label or unknown.intersection(label):
            return None
        return labels.one_or_several(str(i) for i, bit in enumerate(label) if bit in _ON)

    width = len(lists[0])
    if len(rows.class_names) != width:  # they then name the values, as `no` and `yes` do
        rows.class_names = ()
    message = "%s: the labels are vectors of 0 and 1, with a place for each of %d classes."
    log.info(message, rows.path, width)
    rows.relabel(positions)
    rows.marks_absence = True


def _as_set(label: Label) -> Label:
    if isinstance(label, tuple):
        return tuple(sorted(set(filter(None, label))))
    # Beside `[billing, login]`, `[billing]` is a list too.
    return (labels.name_of(label[1:-1]),) if _IN_BRACKETS.fullmatch(label) else label


def settle(rows: FileRows, *, expect_vectors: bool, is_multilabel: bool, version: int) -> bool:
    """Makes each label a name or a sorted set of names, and returns whether they were vectors."""
    if _has_token_tags(rows, r"[\s,;|]+" if version > 1 else r"\s+"):
        raise rows.error(rows.distinct_labels()[0], advice.TOKEN_LABELS)
    lists = [label for label in rows.distinct_labels() if label and isinstance(label, tuple)]
    if not lists:
        return False
    are_vectors = _are_vectors(rows, lists, expect_vectors)
    if are_vectors:
        _read_vectors(rows, lists)
    else:
        _check_not_numbers_by_position(rows, lists)
        if version > 1:
            _check_are_sets(rows, is_multilabel)
    rows.relabel(_as_set)
    return are_vectors


def name_classes(rows: FileRows, class_names: Names) -> None:
    """Puts each number's name in its place. -1 stands for no label."""
    name_of = {str(number): name for number, name in enumerate(class_names)}

    def named(label: Label) -> Label | None:
        numbers = [name for name in names_in(label) if name != "-1"]
        if label and not numbers:
            return None
        if unnamed := [number for number in numbers if number not in name_of]:
            raise rows.error(label, f"the file names {len(name_of)} classes, but has {unnamed[0]}.")
        names = sorted({name_of[number] for number in numbers})
        return names[0] if isinstance(label, str) else tuple(names)

    rows.relabel(named)


def _bare_vectors(names: Sequence[str]) -> dict[Label, Label]:
    """Parses names like `1 0` if all are as long. Beside `1`, `0 1` may be two classes."""
    vectors: dict[Label, Label] = {}
    for name in names:
        items = _BETWEEN.split(name)
        if as_number(name) is not None and name != "-1":
            return {}
        if len(items) > 1 and all(as_number(item) is not None for item in items):
            vectors[name] = tuple(map(labels.switch, items))
    is_usual = len(vectors) > len(names) / 2 and len(set(map(len, vectors.values()))) == 1
    return vectors if is_usual else {}


def _lists_in_names(distinct: Sequence[Label]) -> dict[Label, Label]:
    """Maps each name that spells a list to that list."""
    names = [label for label in distinct if isinstance(label, str)]
    lists = _bare_vectors(names)
    for name in names:
        words = tuple(name.replace(",", " ").split())
        if tensor := _TENSOR.match(name):  # with its device or its gradient
            lists[name] = labels.parse(f"{tensor[1]})", "") or ()
        elif len(words) > 1 and all(word.startswith(FASTTEXT_PREFIX) for word in words):
            lists[name] = words
    return lists


def find_lists(rows: FileRows, classes: Collection[str], kind: str) -> None:
    """Rewrites the lists that only a whole file gives away. `classes` are known to be names."""
    if kind != "classification":
        known = set(classes)
        rows.replace(_lists_in_names([x for x in rows.distinct_labels() if x not in known]))
    rows.replace(labels.vectors_in_words(rows.distinct_labels()))
